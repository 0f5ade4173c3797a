/* Responses as backends make them, which for a step of an ensemble is the only place to see them. */
#include "tap.h"

/* An output gets its buffer right after it is made, on the same thread. */
static __thread struct {
  void *output;
  u64 node_id, position;
} latest;

static void bind_to(struct node *node, void *pointer, u64 flags_if_lost) {
  if (node && !bind_pointer(pointer, node)) MARK(node, flags_if_lost | (HAS(node, BY_CALLBACK) ? 0 : UNSEEN_RESPONSES));
  node_drop(node);
}

EXPORT error TRITONBACKEND_ResponseFactoryNew(void **factory, void *request) {
  error failure = BACKEND(ResponseFactoryNew)(factory, request);
  struct node *node = failure ? NULL : node_of_request(request);
  if (node) ADD(node->factories, 1);
  if (node) bind_to(node, *factory, LOST_FACTORY);
  return failure;
}

EXPORT error TRITONBACKEND_ResponseFactoryDelete(void *factory) {
  struct node *node = unbind_pointer(factory);
  if (node) ADD(node->factories, -1);
  node_drop(node);
  return BACKEND(ResponseFactoryDelete)(factory);
}

EXPORT error TRITONBACKEND_ResponseNew(void **response, void *request) {
  error failure = BACKEND(ResponseNew)(response, request);
  if (!failure) bind_to(node_of_request(request), *response, 0);
  return failure;
}

EXPORT error TRITONBACKEND_ResponseNewFromFactory(void **response, void *factory) {
  struct node *node = bound_node(factory);
  pthread_mutex_t *gate = was_on() ? gate_enter(node) : NULL;
  error failure = BACKEND(ResponseNewFromFactory)(response, factory);
  gate_leave(gate);
  if (failure) node_drop(node);
  else bind_to(node, *response, 0);
  return failure;
}

EXPORT error TRITONBACKEND_ResponseDelete(void *response) {
  node_drop(unbind_pointer(response));
  return BACKEND(ResponseDelete)(response);
}

EXPORT error TRITONBACKEND_ResponseOutput(void *response, void **output, text name, int dtype, const int64_t *shape,
                                          u32 rank) {
  error failure = BACKEND(ResponseOutput)(response, output, name, dtype, shape, rank);
  struct node *node = failure ? NULL : bound_node(response);
  latest.output = NULL;
  if (node && ADD(node->outputs, 1) < MAX_OUTPUTS) {
    latest.position = log_tensor(node, OUTPUT, now_ns(), WORDS(dtype, (uintptr_t)response), name, shape, rank);
    latest.output = *output, latest.node_id = node->id;
  }
  node_drop(node);
  return failure;
}

EXPORT error TRITONBACKEND_OutputBuffer(void *output, void **buffer, u64 bytes, int *memory, int64_t *device) {
  if (!output || output != latest.output) return BACKEND(OutputBuffer)(output, buffer, bytes, memory, device);
  int wanted = *memory;
  int64_t wanted_device = *device;
  error failure = BACKEND(OutputBuffer)(output, buffer, bytes, memory, device);
  struct node *node = failure ? NULL : node_find(latest.node_id);
  latest.output = NULL;
  if (!node) return failure;
  log_write(node, BUFFER, now_ns(),
            WORDS(latest.position, (uintptr_t)*buffer, bytes, *memory, *device, is_in_client_region(*buffer), wanted,
                  wanted_device),
            NULL);
  if (bytes && wanted == MEMORY_GPU && *memory != MEMORY_GPU && HAS(node, STEP)) node_keep(node, 0);
  node_drop(node);
  return NULL;
}

EXPORT error TRITONBACKEND_ResponseSend(void *response, u32 flags, error failure) {
  struct node *node = unbind_pointer(response);
  if (node) {
    u64 now = now_ns();
    u32 outputs = 0;
    if (!failure) succeeded(SERVER(InferenceResponseOutputCount)(response, &outputs));
    if (node->weight) look_at_outputs(node, response, outputs);
    if (outputs && GET(node->outputs) <= MAX_OUTPUTS) log_write(node, RESPONSE, now, WORDS((uintptr_t)response), NULL);
    if (failure) node_fail_with(node, failure, 0);
    if (!HAS(node, BY_CALLBACK)) node_responded(node, outputs, flags, now);
  }
  node_drop(node);
  return BACKEND(ResponseSend)(response, flags, failure);
}

EXPORT error TRITONBACKEND_ResponseFactorySendFlags(void *factory, u32 flags) {
  struct node *node = bound_node(factory);
  if (node && !HAS(node, BY_CALLBACK)) node_responded(node, 0, flags, now_ns());
  node_drop(node);
  return BACKEND(ResponseFactorySendFlags)(factory, flags);
}
