/* Calls another model from inside Execute, through the server's own API, and waits for it. */
#include "native.h"

struct call {
  pthread_mutex_t lock;
  pthread_cond_t changed;
  bool released, answered;
  Response *last;
};

static Error *allocate(Allocator *allocator, const char *name, size_t bytes, Memory wanted, int64_t wanted_device,
                       void *user, void **data, void **data_user, Memory *got, int64_t *got_device) {
  struct buffer buffer = buffer_new(wanted, wanted_device, bytes);
  *data = buffer.data;
  *data_user = NULL;
  *got = buffer.memory;
  *got_device = buffer.device;
  return NULL;
}

static Error *deallocate(Allocator *allocator, void *data, void *user, size_t bytes, Memory memory, int64_t device) {
  buffer_free(NULL, (struct buffer){data, bytes, memory, device, OWN});
  return NULL;
}

Allocator *call_allocator(void) {
  Allocator *allocator;
  MUST(TRITONSERVER_ResponseAllocatorNew(&allocator, allocate, deallocate, NULL));
  return allocator;
}

static void on_release(Request *request, uint32_t flags, void *user) {
  struct call *call = user;
  if (!(flags & RELEASE_ALL)) return;
  MUST(TRITONSERVER_InferenceRequestDelete(request));
  pthread_mutex_lock(&call->lock);
  call->released = true;
  pthread_cond_signal(&call->changed);
  pthread_mutex_unlock(&call->lock);
}

static void on_response(Response *response, uint32_t flags, void *user) {
  struct call *call = user;
  pthread_mutex_lock(&call->lock);
  if (response && call->last) MUST(TRITONSERVER_InferenceResponseDelete(call->last));
  if (response) call->last = response;
  call->answered = flags & FINAL;
  pthread_cond_signal(&call->changed);
  pthread_mutex_unlock(&call->lock);
}

static Error *start(struct call *call, struct instance *instance, struct item *item, struct buffer data) {
  Request *request;
  Trace *parent = NULL, *trace = NULL;
  Error *error = TRITONSERVER_InferenceRequestNew(&request, instance->server, item->settings.call, -1);
  if (error) return error;
  MUST(TRITONSERVER_InferenceRequestSetReleaseCallback(request, on_release, call));
  if (item->settings.pass_trace && succeeded(TRITONBACKEND_RequestTrace(item->request, &parent)) && parent)
    MUST(TRITONSERVER_InferenceTraceSpawnChildTrace(parent, &trace));
  MUST(TRITONSERVER_InferenceRequestAddInput(request, "X", TYPE_FP32, item->shape, item->rank));
  MUST(TRITONSERVER_InferenceRequestAppendInputData(request, "X", data.data, data.bytes, data.memory, data.device));
  MUST(TRITONSERVER_InferenceRequestAddRequestedOutput(request, "Y"));
  MUST(TRITONSERVER_InferenceRequestSetResponseCallback(request, instance->allocator, NULL, on_response, call));
  error = TRITONSERVER_ServerInferAsync(instance->server, request, trace);
  if (error) MUST(TRITONSERVER_InferenceRequestDelete(request));
  return error;
}

static Error *read_answer(Response *response, struct buffer into) {
  struct buffer answer = {0};
  const char *name;
  const int64_t *shape;
  const void *data;
  void *user;
  uint64_t rank;
  int dtype;
  Error *error = TRITONSERVER_InferenceResponseError(response);
  /* That error belongs to the response. */
  if (error) return TRITONSERVER_ErrorNew(TRITONSERVER_ErrorCode(error), TRITONSERVER_ErrorMessage(error));
  error = TRITONSERVER_InferenceResponseOutput(response, 0, &name, &dtype, &shape, &rank, &data, &answer.bytes,
                                               &answer.memory, &answer.device, &user);
  if (error) return error;
  if (answer.bytes != into.bytes) return TRITONSERVER_ErrorNew(ERROR_INVALID_ARG, "native: Y has another size");
  answer.data = (char *)data;
  buffer_copy(into, answer);
  return NULL;
}

/* Replaces `data` with the Y of the callee's last response. */
Error *call_model(struct instance *instance, struct item *item, struct buffer data) {
  struct call call = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
  Error *error = start(&call, instance, item, data);
  pthread_mutex_lock(&call.lock);
  while (!error && !(call.released && call.answered)) pthread_cond_wait(&call.changed, &call.lock);
  pthread_mutex_unlock(&call.lock);
  pthread_cond_destroy(&call.changed);
  pthread_mutex_destroy(&call.lock);
  if (!call.last) return error;
  error = read_answer(call.last, data);
  MUST(TRITONSERVER_InferenceResponseDelete(call.last));
  return error;
}
