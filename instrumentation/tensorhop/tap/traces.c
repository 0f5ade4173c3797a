/* Triton's trace objects, which follow a request into ensembles. A request has room for one, so a user's is shared. */
#include "tap.h"

enum { TRACERS = 8, OWN_TRACES = 4 * NODES };

__thread struct submission *submitting;

/* The ids of traces that only we asked for. */
static u64 own_ids[OWN_TRACES];

static u64 id_of(void *trace) {
  u64 id = 0;
  succeeded(SERVER(InferenceTraceId)(trace, &id));
  return id;
}

static void on_start(void *trace, u64 at_ns) {
  struct submission *own = submitting && submitting->trace == trace && !submitting->began ? submitting : NULL;
  struct node *node = own ? own->node : NULL;
  text model = "", request_id = "";
  int64_t version = 0;
  if (!own) {
    u64 parent_id = 0;
    succeeded(SERVER(InferenceTraceParentId)(trace, &parent_id));
    struct node *parent = node_find(parent_id);
    succeeded(SERVER(InferenceTraceModelName)(trace, &model));
    if (parent) node = node_begin(id_of(trace), model_number(model, 1), parent, parent->model, STEP, at_ns);
    else if (parent_id) ADD(shared->untracked, 1);
    node_drop(parent);
  }
  if (!node) return;
  succeeded(SERVER(InferenceTraceModelVersion)(trace, &version));
  succeeded(SERVER(InferenceTraceRequestId)(trace, &request_id));
  log_began(node, version, own ? own->call_id : 0, request_id);
  if (!own) return node_drop(node);
  own->began = 1;
  log_inputs(node, own->request, node->arrived_ns);
}

/* A step that no backend ran was an ensemble, came from the cache, or was refused. Only its ensemble's error says why. */
static void explain_unexecuted(struct node *node, int had_end) {
  if (HAS(node, HAS_STEPS)) return;
  if (had_end && node->thread == (u64)pthread_self()) MARK(node, CACHED);
  else node_fail(node, "Triton ended the request before it ran.", had_end ? 0 : TURNED_AWAY);
}

static void on_end(void *trace, int had_end) {
  struct node *node = node_find(id_of(trace));
  if (node && !HAS(node, RELEASED)) {
    int unexecuted = !HAS(node, EXECUTED | BY_CALLBACK);
    if (unexecuted) explain_unexecuted(node, had_end);
    int no_response_to_see = unexecuted || HAS(node, UNSEEN_RESPONSES | BY_CALLBACK) == UNSEEN_RESPONSES;
    node_reached(node, RELEASED | (no_response_to_see ? ANSWERED : 0));
  }
  node_drop(node);
}

static void on_activity(void *trace, int activity, u64 at_ns) {
  if (activity == REQUEST_START && is_on()) return on_start(trace, at_ns);
  if (activity == REQUEST_END) return on_end(trace, 1);
  struct node *node = activity == INPUT_END || activity == OUTPUT_START ? node_find(id_of(trace)) : NULL;
  if (node && activity == INPUT_END) SET(node->input_end_ns, at_ns);
  if (node && activity == OUTPUT_START) SET(node->output_start_ns, at_ns);
  node_drop(node);
}

static void own_activity(void *trace, int activity, u64 at_ns, void *user) {
  (void)user;
  if (activity == REQUEST_START) slot_claim(own_ids, OWN_TRACES, id_of(trace));
  on_activity(trace, activity, at_ns);
}

static void own_release(void *trace, void *user) {
  (void)user;
  slot_free(own_ids, slot_find(own_ids, OWN_TRACES, id_of(trace)));
  if (submitting && submitting->trace == trace) submitting->trace_released = 1;
  on_end(trace, 0);
  succeeded(SERVER(InferenceTraceDelete)(trace));
}

void *own_trace(void) {
  void *trace = NULL;
  error failure = SERVER(InferenceTraceNew)(&trace, LEVEL_TIMESTAMPS, 0, own_activity, own_release, NULL);
  return succeeded(failure) ? trace : NULL;
}

/* Children inherit a trace's functions and its user pointer, so a user's functions are told apart by which of
 * these stands in for them, and the pointer stays the user's. */
static struct tracer {
  u64 state; /* 0: free; 1: being filled; 2: ready */
  activity_fn activity;
  release_fn release;
} tracers[TRACERS];
static u64 unwatched_traces;

#define TRACER(n)                                                                                                     \
  static void activity_##n(void *trace, int activity, u64 at_ns, void *user) {                                        \
    on_activity(trace, activity, at_ns);                                                                              \
    if (tracers[n].activity) tracers[n].activity(trace, activity, at_ns, user);                                       \
  }                                                                                                                   \
  static void release_##n(void *trace, void *user) {                                                                  \
    on_end(trace, 0);                                                                                                 \
    tracers[n].release(trace, user);                                                                                  \
  }
EIGHT(TRACER, 0)
#define TRACER_ENTRY(n) {.activity = activity_##n, .release = release_##n},
static const struct tracer stand_ins[TRACERS] = {EIGHT(TRACER_ENTRY, 0)};

static void share(int *level, activity_fn *activity, release_fn *release) {
  activity_fn wanted = *level & (LEVEL_TIMESTAMPS | LEVEL_DEPRECATED) ? *activity : NULL;
  if (!is_on()) return;
  for (int i = 0; i < TRACERS && *release; i++) {
    struct tracer *tracer = &tracers[i];
    u64 state = 0;
    if (SWAP(tracer->state, state, 1)) {
      tracer->activity = wanted, tracer->release = *release;
      SET(tracer->state, state = 2);
    }
    if (state == 2 && tracer->activity == wanted && tracer->release == *release) {
      *level |= LEVEL_TIMESTAMPS, *activity = stand_ins[i].activity, *release = stand_ins[i].release;
      return;
    }
  }
  SET(unwatched_traces, 1);
}

/* Which trace it was is not kept, so after one that could not be shared none is trusted. */
int users_traces_are_shared(void) { return !GET(unwatched_traces); }

EXPORT error TRITONSERVER_InferenceTraceNew(void **trace, int level, u64 parent_id, activity_fn activity,
                                            release_fn release, void *user) {
  share(&level, &activity, &release);
  return SERVER(InferenceTraceNew)(trace, level, parent_id, activity, release, user);
}

EXPORT error TRITONSERVER_InferenceTraceTensorNew(void **trace, int level, u64 parent_id, activity_fn activity,
                                                  void *tensor_activity, release_fn release, void *user) {
  share(&level, &activity, &release);
  return SERVER(InferenceTraceTensorNew)(trace, level, parent_id, activity, tensor_activity, release, user);
}

/* A model must not find a trace where it would have found none. */
EXPORT error TRITONBACKEND_RequestTrace(void *request, void **trace) {
  error failure = BACKEND(RequestTrace)(request, trace);
  if (!failure && was_on() && *trace && slot_find(own_ids, OWN_TRACES, id_of(*trace)) >= 0) *trace = NULL;
  return failure;
}

u64 trace_id_of_request(void *request) {
  void *trace = NULL;
  return was_on() && succeeded(BACKEND(RequestTrace)(request, &trace)) && trace ? id_of(trace) : 0;
}

struct node *node_of_request(void *request) { return node_find(trace_id_of_request(request)); }
