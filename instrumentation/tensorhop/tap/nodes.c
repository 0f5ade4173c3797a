/* A request's life. It ends when it has been both answered and released, which come in either order. */
#include "tap.h"

#define ABANDONED_NS (300 * 1000000000ull)
#define STUCK_NS (20 * 1000000000ull)

struct node *node_begin(u64 id, u64 model, struct node *parent, u64 caller, u64 flags, u64 now) {
  int slot = slot_claim(shared->node_ids, NODES, id);
  if (slot < 0) return ADD(shared->untracked, 1), NULL;
  struct node *node = &shared->nodes[slot];
  /* All but `holds`, which a thread with a stale id may be looking at. */
  memset(&node->id, 0, sizeof *node - offsetof(struct node, id));
  node->id = id, node->flags = flags, node->model = model, node->caller = caller;
  node->arrived_ns = node->active_ns = now, node->thread = pthread_self();
  node->parent = parent ? (u64)(parent - shared->nodes) : (u64)slot;
  node->root = parent ? parent->root : (u64)slot;
  node->weight = parent ? parent->weight : flags & TURNED_AWAY ? 0 : draw_weight(model);
  if (parent) {
    ADD(parent->holds, 1);
    SET(parent->active_ns, now);
    if (flags & STEP) MARK(parent, HAS_STEPS);
  }
  if (!parent && node->weight) probe_count_sampled(1);
  if (flags & CALLED) count_call(caller, model);
  occupancy_begin(node, parent);
  SET(node->holds, 2); /* its own, until it ends, and the caller's */
  return node;
}

static struct node *hold(struct node *node) {
  u64 holds = GET(node->holds);
  while (holds && !SWAP(node->holds, holds, holds + 1)) continue;
  return holds ? node : NULL;
}

struct node *node_find(u64 id) {
  int slot = id && was_on() ? slot_find(shared->node_ids, NODES, id) : -1;
  struct node *node = slot < 0 ? NULL : hold(&shared->nodes[slot]);
  if (node && node->id != id) return node_drop(node), NULL;
  return node;
}

static struct node *parent_of(struct node *node) {
  struct node *parent = &shared->nodes[node->parent];
  return parent == node ? NULL : parent;
}

void node_drop(struct node *node) {
  while (node && ADD(node->holds, -1) == 1) {
    struct node *parent = parent_of(node);
    if (!parent && !HAS(node, REPORTED)) log_report(node);
    if (!parent && node->weight) probe_count_sampled(-1);
    slot_free(shared->node_ids, node - shared->nodes);
    node = parent;
  }
}

void node_keep(struct node *node, u64 more_flags) { MARK(root_of(node), KEEP | more_flags); }

/* Nothing shows the responses of an ensemble that is itself a step, so it fails and ends with its own steps. */
static struct node *unseen_ensemble_of(struct node *node) {
  struct node *parent = HAS(node, STEP) ? parent_of(node) : NULL;
  return parent && !HAS(parent, BY_CALLBACK) ? parent : NULL;
}

/* Nobody reads an error that follows a cancellation, so the cancellation says how the request ends. An ensemble's
 * cancellation is its steps' too. */
static u64 outcome_of_error(struct node *node) {
  for (; node; node = HAS(node, STEP) ? parent_of(node) : NULL)
    if (HAS(node, CANCELLED)) return HAS(node, CANCELLED | FAILED);
  return FAILED;
}

static void settle(struct node *node, u64 flags, text message) {
  u64 before = MARK(node, flags);
  if (flags & ~before & FAILED) log_write(node, FAILURE, now_ns(), NULL, 0, message);
  if (flags & FAILED) node_keep(node, 0);
}

void node_fail(struct node *node, text message, u64 more_flags) {
  for (; node; node = unseen_ensemble_of(node), more_flags = 0)
    settle(node, outcome_of_error(node) | more_flags, message);
}

void node_fail_with(struct node *node, error failure, u64 more_flags) {
  node_fail(node, SERVER(ErrorMessage)(failure), more_flags);
}

/* A client that stops a stream has had what it wanted. wire.py has the same message. */
void node_cancel(struct node *node) {
  if (HAS(node, ANSWERED | FAILED | CANCELLED)) return;
  settle(node, GET(node->responses) ? CANCELLED : CANCELLED | FAILED, "The client gave up before any response.");
}

static void raise_to(u64 *place, u64 value) {
  u64 known = GET(*place);
  while (known < value && !SWAP(*place, known, value)) continue;
}

void node_responded(struct node *node, int has_outputs, u32 flags, u64 now) {
  u64 none = 0;
  if (HAS(node, ANSWERED)) return;
  if (has_outputs) {
    SWAP(node->first_response_ns, none, now);
    if (ADD(node->responses, 1) || !(flags & RESPONSE_FINAL)) MARK(node, STREAMED);
  }
  for (struct node *up = node; up; up = parent_of(up)) raise_to(&up->active_ns, now);
  if (!(flags & RESPONSE_FINAL)) return;
  for (struct node *up = node; up; up = unseen_ensemble_of(up)) raise_to(&up->ended_ns, now);
  node_reached(node, ANSWERED);
}

/* Triton never releases an ensemble that fails while another of its steps is under way, so its error is its end. */
void node_reached(struct node *node, u64 stage) {
  const u64 both = ANSWERED | RELEASED;
  if (stage & ANSWERED && HAS(node, FAILED | CANCELLED) && HAS(node, HAS_STEPS)) stage |= RELEASED;
  u64 before = MARK(node, stage), none = 0;
  if (stage & ~before & ANSWERED) {
    SWAP(node->ended_ns, none, now_ns());
    instance_let_go(node);
    occupancy_end(node);
    struct node *ensemble = HAS(node, FAILED | CANCELLED) ? unseen_ensemble_of(node) : NULL;
    if (ensemble) node_reached(ensemble, ANSWERED);
  }
  if ((before & both) == both || ((before | stage) & both) != both) return;
  none = 0;
  SWAP(node->ended_ns, none, now_ns());
  if (count_request(node)) node_keep(node, 0);
  log_write(node, ENDED, GET(node->ended_ns),
            WORDS(GET(node->flags), GET(node->responses), GET(node->first_response_ns), GET(node->input_end_ns),
                  GET(node->output_start_ns), GET(node->outputs), node->parse_ns, GET(node->encode_ns)),
            NULL);
  node_drop(node);
}

/* A callee that hangs must not hide why its caller failed. The trace of a client that gave up is worth the wait. */
static void report_if_held_up(struct node *node) {
  if (parent_of(node) || HAS(node, ANSWERED | RELEASED | FAILED | CANCELLED | REPORTED) != (ANSWERED | RELEASED | FAILED))
    return;
  if (GET(node->ended_ns) + STUCK_NS > now_ns() || GET(node->active_ns) + STUCK_NS > now_ns()) return;
  MARK(node, REPORTED);
  log_report(node);
}

/* Once a backend has let go of a request and of its factories, nothing can answer it. It stays open for a while,
 * since its client is waiting, but must not stay for good. */
void end_abandoned_nodes(void) {
  for (int slot = 0, end = slots_in_use(NODES); slot < end; slot++) {
    struct node *node = GET(shared->node_ids[slot]) ? hold(&shared->nodes[slot]) : NULL;
    if (node && HAS(node, RELEASED | ANSWERED) == RELEASED && !GET(node->factories) &&
        GET(node->active_ns) + ABANDONED_NS < now_ns()) {
      node_fail(node, "The model let go of the request without a final response.", UNSEEN_RESPONSES);
      node_reached(node, ANSWERED);
    }
    if (node) report_if_held_up(node);
    node_drop(node);
  }
}
