/* A backend's release of a request, which must not overlap the making of a response to it.
 *
 * Releasing clears the trace in the request's response factory, and a new response copies it, neither under a lock.
 * Without a trace that is harmless. With one, the overlap frees the trace twice, and the tap gives every request one.
 */
#include "tap.h"

#include <time.h>

/* Far longer than either takes. A callback that runs inside one may wait for the other, and must not wait for good. */
enum { LONGEST_WAIT_S = 2 };

/* The last is for all that the tables had no room for. */
static pthread_mutex_t gates[NODES + 1];

pthread_mutex_t *gate_enter(struct node *node) {
  pthread_mutex_t *gate = &gates[node ? node - shared->nodes : NODES];
  struct timespec deadline;
  if (!pthread_mutex_trylock(gate)) return gate;
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec += LONGEST_WAIT_S;
  return pthread_mutex_timedlock(gate, &deadline) ? NULL : gate;
}

void gate_leave(pthread_mutex_t *gate) {
  if (gate) pthread_mutex_unlock(gate);
}

EXPORT error TRITONBACKEND_RequestRelease(void *request, u32 flags) {
  u64 id = trace_id_of_request(request);
  if (!id) return BACKEND(RequestRelease)(request, flags);
  struct node *node = node_find(id);
  pthread_mutex_t *own = node && GET(node->factories) ? gate_enter(node) : NULL;
  pthread_mutex_t *common = !node || HAS(node, LOST_FACTORY) ? gate_enter(NULL) : NULL;
  error failure = BACKEND(RequestRelease)(request, flags);
  gate_leave(common);
  gate_leave(own);
  node_drop(node);
  return failure;
}
