/* Requests as their callers make them: the frontends, a program that embeds Triton, and models that call others. */
#include "tap.h"

enum { CALLBACKS = 16 };

/* The request that this thread is putting together. */
static __thread struct building {
  void *request, *allocator, *user;
  u64 model, began_ns;
  struct context context;
  int from_frontend, by_callback, has_id, names_outputs;
} building;

/* A request that Triton refuses has no trace to ask for its id, and may have been deleted by then. */
static __thread char given_id[TEXT_BYTES + 1];

static text id_of(const struct building *built) { return built->has_id ? given_id : NULL; }

/* An odd address, so that a request is never mistaken for a response or a user's pointer that takes its place. */
static const void *key_of(const void *request) { return (const char *)request + 1; }

/* A request that never got a trace has no id of Triton's. */
static void refuse(u64 model, error failure) {
  static u64 refusals;
  u64 now = now_ns(), id = (u64)1 << 63 | ADD(refusals, 1);
  struct node *node = node_begin(id, model, NULL, NO_MODEL, FROM_FRONTEND | TURNED_AWAY, now);
  text request_id = id_of(&building);
  building = (struct building){0};
  if (!node) return;
  log_began(node, 0, 0, request_id);
  node_fail_with(node, failure, 0);
  node_reached(node, ANSWERED | RELEASED);
  node_drop(node);
}

/* The frontends ask this first, so it is where a request for an unknown model ends. */
EXPORT error TRITONSERVER_ServerModelTransactionProperties(void *server, text name, int64_t version, u32 *flags,
                                                           void **reserved) {
  error failure = SERVER(ServerModelTransactionProperties)(server, name, version, flags, reserved);
  if (!is_on() || !is_in_frontend(__builtin_return_address(0))) return failure;
  building = (struct building){.model = model_number(name, !failure), .from_frontend = 1};
  if (failure) refuse(building.model, failure);
  return failure;
}

/* The generate endpoints ask this first, and so does a client that only wants to know. */
EXPORT error TRITONSERVER_ServerModelMetadata(void *server, text name, int64_t version, void **metadata) {
  error failure = SERVER(ServerModelMetadata)(server, name, version, metadata);
  if (!is_on() || !is_serving_a_post() || !is_in_frontend(__builtin_return_address(0))) return failure;
  building = (struct building){.model = model_number(name, !failure), .from_frontend = 1};
  if (failure) refuse(building.model, failure);
  return failure;
}

EXPORT error TRITONSERVER_InferenceRequestNew(void **request, void *server, text name, int64_t version) {
  building = (struct building){0};
  error failure = SERVER(InferenceRequestNew)(request, server, name, version);
  if (!is_on()) return failure;
  building.from_frontend = is_in_frontend(__builtin_return_address(0));
  building.model = model_number(name, !failure);
  if (building.from_frontend) building.began_ns = now_ns(); /* It parses the request's body next. */
  if (!failure) building.request = *request;
  else if (building.from_frontend) refuse(building.model, failure);
  return failure;
}

EXPORT error TRITONSERVER_InferenceRequestSetId(void *request, text id) {
  if (request && request == building.request && id) {
    size_t bytes = strnlen(id, TEXT_BYTES);
    memcpy(given_id, id, bytes);
    given_id[bytes] = 0, building.has_id = 1;
  }
  return SERVER(InferenceRequestSetId)(request, id);
}

/* Triton takes a request that names no output for one that names all. */
EXPORT error TRITONSERVER_InferenceRequestAddRequestedOutput(void *request, text name) {
  if (request == building.request) building.names_outputs = 1;
  return SERVER(InferenceRequestAddRequestedOutput)(request, name);
}

/* A model that never asks whether it was cancelled answers as usual, so only this shows that nobody got the answer. */
EXPORT error TRITONSERVER_InferenceRequestCancel(void *request) {
  struct node *node = bound_node(key_of(request));
  if (node) node_cancel(node);
  node_drop(node);
  return SERVER(InferenceRequestCancel)(request);
}

EXPORT error TRITONSERVER_InferenceRequestDelete(void *request) {
  node_drop(unbind_pointer(key_of(request)));
  return SERVER(InferenceRequestDelete)(request);
}

/* A frontend that reads an error while it has a request half built is about to send that error to its client. */
EXPORT text TRITONSERVER_ErrorMessage(error failure) {
  text message = SERVER(ErrorMessage)(failure);
  if (building.from_frontend && is_in_frontend(__builtin_return_address(0))) refuse(building.model, failure);
  return message;
}

EXPORT error TRITONSERVER_InferenceRequestSetStringParameter(void *request, text key, text value) {
  struct context context;
  if (building.from_frontend || !context_read(key, value, &context))
    return SERVER(InferenceRequestSetStringParameter)(request, key, value);
  if (request == building.request) building.context = context;
  return NULL;
}

static u32 log_delivered(struct node *node, void *response, u64 now) {
  u32 count = 0;
  succeeded(SERVER(InferenceResponseOutputCount)(response, &count));
  /* Where a backend made them, they were seen there. */
  for (u32 i = 0; i < count && !HAS(node, EXECUTED) && ADD(node->outputs, 1) < MAX_OUTPUTS; i++) {
    text name;
    const int64_t *shape;
    const void *address;
    void *user;
    int dtype, memory;
    int64_t device;
    u64 rank;
    size_t bytes;
    if (!succeeded(SERVER(InferenceResponseOutput)(response, i, &name, &dtype, &shape, &rank, &address, &bytes, &memory,
                                                   &device, &user)))
      continue;
    u64 output = log_tensor(node, OUTPUT, now, WORDS(dtype, (uintptr_t)response), name, shape, rank);
    log_write(node, BUFFER, now,
              WORDS(output, (uintptr_t)address, bytes, memory, device, is_in_client_region(address), memory, device),
              NULL);
    if (i + 1 == count && node->weight) look_at_outputs(node, response, count);
    if (i + 1 == count) log_write(node, RESPONSE, now, WORDS((uintptr_t)response), NULL);
  }
  return count;
}

/* The header says that the response owns its error, but Triton makes a new one each time. Asking twice tells. */
static int note_failure(struct node *node, void *response) {
  error failure = SERVER(InferenceResponseError)(response);
  if (!failure) return 0;
  node_fail_with(node, failure, 0);
  error again = SERVER(InferenceResponseError)(response);
  if (again != failure) succeeded(failure), succeeded(again);
  return 1;
}

/* The response that this thread's caller is being given. */
static __thread struct delivery {
  struct node *node;
  void *response;
  u64 at_ns;
  u32 flags;
  int has_outputs;
} delivery;

static void end_delivery(void) {
  struct delivery ended = delivery;
  delivery.node = NULL;
  if (ended.node) node_responded(ended.node, ended.has_outputs, ended.flags, ended.at_ns);
  node_drop(ended.node);
}

/* A frontend deletes a response once it has encoded it, and before it wakes the thread that sends it. */
EXPORT error TRITONSERVER_InferenceResponseDelete(void *response) {
  if (delivery.node && delivery.response == response) {
    SET(delivery.node->encode_ns, now_ns() - delivery.at_ns);
    end_delivery();
  }
  return SERVER(InferenceResponseDelete)(response);
}

static void on_response(void *response, u32 flags, void *user) {
  struct node *node = flags & RESPONSE_FINAL ? unbind_pointer(user) : bound_node(user);
  if (!node) return;
  u64 now = now_ns();
  int has_outputs = response && !note_failure(node, response) && log_delivered(node, response, now);
  if (has_outputs && !HAS(node, EXECUTED | HAS_STEPS)) MARK(node, CACHED);
  end_delivery();
  delivery = (struct delivery){node, response, now, flags, has_outputs};
  if (!has_outputs || !(flags & RESPONSE_FINAL) || !HAS(node, FROM_FRONTEND)) end_delivery();
}

/* As with traces, the user's pointer stays, and the stand-in says whose function to call. */
static response_fn callbacks[CALLBACKS];
#define CALLBACK(n)                                                                                                   \
  static void callback_##n(void *response, u32 flags, void *user) {                                                   \
    on_response(response, flags, user);                                                                               \
    GET(callbacks[n])(response, flags, user);                                                                         \
    end_delivery();                                                                                                   \
  }
EIGHT(CALLBACK, 00) EIGHT(CALLBACK, 01)
#define CALLBACK_ENTRY(n) callback_##n,
static const response_fn stand_ins[CALLBACKS] = {EIGHT(CALLBACK_ENTRY, 00) EIGHT(CALLBACK_ENTRY, 01)};

EXPORT error TRITONSERVER_InferenceRequestSetResponseCallback(void *request, void *allocator, void *allocator_user,
                                                              response_fn callback, void *user) {
  if (request == building.request) building.allocator = allocator, building.user = user, building.by_callback = 0;
  for (int i = 0; i < CALLBACKS && callback && request == building.request && !building.by_callback; i++) {
    response_fn known = NULL;
    building.by_callback = SWAP(callbacks[i], known, callback) || known == callback;
    if (building.by_callback) callback = stand_ins[i];
  }
  return SERVER(InferenceRequestSetResponseCallback)(request, allocator, allocator_user, callback, user);
}

/* The best witness first: the user's own trace, the mixin, and then the instance that is calling. */
static struct node *find_caller(const struct building *built, void *trace, u64 *caller, u64 *flags) {
  struct instance *instance = instance_of_allocator(built->allocator) ?: executing_instance;
  u64 parent_id = 0;
  if (built->from_frontend) return NULL;
  succeeded(SERVER(InferenceTraceParentId)(trace, &parent_id));
  /* A BLS request that is executed again can name a request that has ended. */
  struct node *parent = node_find(built->context.parent_id);
  if (parent && built->context.recorded && !parent->weight) node_keep(parent, FOR_MIXIN);
  if (parent && instance && parent->id != GET(instance->executing)) SET(instance->tells_apart, 1);
  if (!parent) parent = node_find(parent_id);
  if (!parent && instance) parent = instance_caller(instance, flags);
  if (parent || instance) *caller = parent ? parent->model : instance->model, *flags |= CALLED;
  return parent;
}

static struct node *begin(const struct building *built, void *trace) {
  u64 id = 0, caller = NO_MODEL, flags = built->from_frontend ? FROM_FRONTEND : 0;
  if (built->names_outputs) flags |= NAMES_OUTPUTS;
  succeeded(SERVER(InferenceTraceId)(trace, &id));
  struct node *parent = find_caller(built, trace, &caller, &flags);
  struct node *node = node_begin(id, built->model, parent, caller, flags, now_ns());
  node_drop(parent);
  if (node && built->began_ns) node->parse_ns = node->arrived_ns - built->began_ns;
  if (node) bind_pointer(key_of(built->request), node);
  if (!node || !built->by_callback) return node;
  /* Requests that share a user pointer cannot be told apart by it. */
  struct node *other = unbind_pointer(built->user);
  if (other && !HAS(other, ANSWERED)) __atomic_fetch_and(&other->flags, ~(u64)BY_CALLBACK, __ATOMIC_ACQ_REL);
  else if (bind_pointer(built->user, node)) MARK(node, BY_CALLBACK);
  node_drop(other);
  return node;
}

EXPORT error TRITONSERVER_ServerInferAsync(void *server, void *request, void *users_trace) {
  struct building built = building;
  building = (struct building){0};
  if (!is_on()) return SERVER(ServerInferAsync)(server, request, users_trace);
  /* Only on the thread that made a request is its model known before Triton has taken it. */
  int can_follow = built.request == request && (!users_trace || users_traces_are_shared());
  void *trace = can_follow ? users_trace ?: own_trace() : NULL;
  if (!trace) return ADD(shared->untracked, 1), SERVER(ServerInferAsync)(server, request, users_trace);

  struct submission submission = {request, trace, begin(&built, trace), built.context.call_id, 0, 0};
  struct submission *outer = submitting;
  struct node *node = submission.node;
  submitting = &submission;
  error failure = SERVER(ServerInferAsync)(server, request, trace);
  submitting = outer;
  /* Triton takes the trace only from a request that has passed its checks. */
  if (failure && !users_trace && !submission.trace_released) succeeded(SERVER(InferenceTraceDelete)(trace));
  if (failure && node) {
    node_drop(unbind_pointer(built.user));
    if (!submission.began) log_began(node, 0, submission.call_id, id_of(&built));
    node_fail_with(node, failure, TURNED_AWAY);
    node_reached(node, ANSWERED | RELEASED);
  }
  node_drop(node);
  return failure;
}
