/* Stands in for the functions that Triton looks up in each backend's library. */
#include "tap.h"

#include <dlfcn.h>

enum { LIBRARIES = 256, MAX_BATCH = 2048 };

typedef error (*instance_fn)(void *instance);
typedef error (*execute_fn)(void *instance, void **requests, u32 count);

static struct library {
  void *handle;
  instance_fn initialize, finalize;
  execute_fn execute;
} libraries[LIBRARIES];

static error initialize(struct library *library, void *handle) {
  struct awaited_lead lead = {0};
  instance_open(handle, &lead);
  instance_fn own = GET(library->initialize);
  error failure = own ? own(handle) : NULL;
  instance_opened(&lead);
  return failure;
}

static error finalize(struct library *library, void *handle) {
  instance_fn own = GET(library->finalize);
  instance_close(handle);
  return own ? own(handle) : NULL;
}

/* The size of the first axis, which counts a request's items if its model batches. */
static u64 items_of(void *request) {
  void *input;
  const int64_t *shape;
  u32 rank = 0;
  int known = succeeded(BACKEND(RequestInputByIndex)(request, 0, &input)) &&
              succeeded(BACKEND(InputProperties)(input, NULL, NULL, &shape, &rank, NULL, NULL));
  return known && rank && shape[0] > 0 ? shape[0] : 1;
}

static void log_requested(struct node *node, void *request, u64 now) {
  u32 count = 0;
  text name;
  succeeded(BACKEND(RequestOutputCount)(request, &count));
  for (u32 i = 0; i < count && i < MAX_OUTPUTS; i++)
    if (succeeded(BACKEND(RequestOutputName)(request, i, &name))) log_write(node, REQUESTED, now, NULL, 0, name);
}

static int is_for_mixin(struct node *node) { return node && (node->weight || HAS(root_of(node), FOR_MIXIN)); }

/* A batch's requests get a context all together or not at all, so a mixin need look only at the first. */
static int gets_context(struct instance *instance, struct node **nodes, u32 count) {
  int led = GET(instance->led), is_wanted = led && instance_needs_names(instance, count);
  for (u32 i = 0; led && i < count && i < MAX_BATCH; i++) is_wanted |= is_for_mixin(nodes[i]);
  if (led == LED_STREAMING && !is_wanted && nodes[0]) SET(instance->unnamed, nodes[0]->id);
  return is_wanted && nodes[0];
}

static void begin_execution(struct instance *instance, struct node *node, void *request, u32 index, u32 count,
                            u64 all_items, int has_context, u64 now) {
  u64 led = GET(instance->led), flags = EXECUTED;
  if (has_context) flags |= HAS_CONTEXT | (is_for_mixin(node) ? MIXIN_RECORDS : 0);
  int again = MARK(node, flags) & EXECUTED;
  SET(node->active_ns, now);
  instance_take(instance, node);
  if (!again) {
    SET(node->started_ns, now);
    count_sequence(node, request);
    if (HAS(node, STEP)) log_inputs(node, request, node->arrived_ns);
    if (node->weight) log_requested(node, request, now);
  }
  if (ADD(node->executions, 1) >= MAX_OUTPUTS) return;
  log_write(node, EXECUTION, now,
            WORDS(pthread_self(), count, index, count > 1 ? items_of(request) : 1, all_items, instance->kind,
                  instance->device, GET(instance->idle_since_ns), led != 0, HAS(node, MIXIN_RECORDS) != 0),
            instance->name);
}

static error execute(struct library *library, void *handle, void **requests, u32 count) {
  struct instance *instance = instance_of(handle), *outer = executing_instance;
  if (!instance || !count) return GET(library->execute)(handle, requests, count);
  /* Held until the end, so that their trees say until when this thread was theirs. */
  u32 held = count < MAX_BATCH ? count : MAX_BATCH;
  struct node *nodes[held];
  u64 now = now_ns(), all_items = count == 1;
  for (u32 i = 0; count > 1 && i < count; i++) all_items += items_of(requests[i]);
  for (u32 i = 0; i < held; i++) nodes[i] = node_of_request(requests[i]);
  int has_context = gets_context(instance, nodes, count);
  for (u32 i = 0; i < count; i++) {
    struct node *node = i < held ? nodes[i] : node_of_request(requests[i]);
    if (node) begin_execution(instance, node, requests[i], i, count, all_items, has_context, now);
    if (i >= held) node_drop(node);
  }
  SET(instance->batch_size, count);
  SET(instance->executing, nodes[0] ? nodes[0]->id : 0);
  executing_instance = instance;
  occupancy_change(instance, EXECUTING, now);
  error failure = GET(library->execute)(handle, requests, count);
  executing_instance = outer;
  SET(instance->executing, 0);
  SET(instance->idle_since_ns, now = now_ns());
  occupancy_change(instance, -EXECUTING, now);
  while (held--) {
    struct node *node = nodes[held];
    if (!node) continue;
    if (GET(node->executions) <= MAX_OUTPUTS) log_write(node, RETURNED, now, WORDS(pthread_self()), NULL);
    /* Triton then answers them itself, which only a caller's callback shows. */
    if (failure && !HAS(node, BY_CALLBACK)) {
      node_fail_with(node, failure, 0);
      node_responded(node, 0, RESPONSE_FINAL, now);
    }
    node_drop(node);
  }
  return failure;
}

/* Nothing in their arguments leads to the library, so each library has stand-ins of its own. */
#define STAND_INS(n)                                                                                                  \
  static error initialize_##n(void *handle) { return initialize(&libraries[n], handle); }                             \
  static error finalize_##n(void *handle) { return finalize(&libraries[n], handle); }                                 \
  static error execute_##n(void *handle, void **requests, u32 count) {                                                \
    return execute(&libraries[n], handle, requests, count);                                                           \
  }
#define ENTRY(n) {NULL, initialize_##n, finalize_##n, execute_##n},
#define SIXTY_FOUR(X, high)                                                                                           \
  EIGHT(X, high##0) EIGHT(X, high##1) EIGHT(X, high##2) EIGHT(X, high##3) EIGHT(X, high##4) EIGHT(X, high##5)         \
  EIGHT(X, high##6) EIGHT(X, high##7)
#define ALL(X) SIXTY_FOUR(X, 00) SIXTY_FOUR(X, 01) SIXTY_FOUR(X, 02) SIXTY_FOUR(X, 03) /* octal */
ALL(STAND_INS)
static const struct library stand_ins[LIBRARIES] = {ALL(ENTRY)};

__attribute__((noinline)) static void *stand_in(void *handle, text name, text function) {
  void *own = dlsym(handle, name);
  int is_execute = !strcmp(function, "Execute"), is_initialize = !strcmp(function, "Initialize");
  if (is_execute ? !own : !is_initialize && strcmp(function, "Finalize")) return own;
  for (int i = 0; i < LIBRARIES; i++) {
    void *known = NULL;
    if (!SWAP(libraries[i].handle, known, handle) && known != handle) continue;
    dlerror(); /* Triton takes an error to mean that there is no such function. */
    if (is_execute) return SET(libraries[i].execute, own), stand_ins[i].execute;
    if (is_initialize) return SET(libraries[i].initialize, own), stand_ins[i].initialize;
    return SET(libraries[i].finalize, own), stand_ins[i].finalize;
  }
  if (is_on()) turn_off("The server has loaded more than 256 backend libraries", "");
  return dlsym(handle, name);
}

/* Takes the place of dlsym in Triton's core. */
void *backend_symbol(void *handle, text name) {
  static const char prefix[] = "TRITONBACKEND_ModelInstance";
  return strncmp(name, prefix, strlen(prefix)) ? dlsym(handle, name) : stand_in(handle, name, name + strlen(prefix));
}
