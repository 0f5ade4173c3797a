/* What tap/sampling.c needs around it, so that a test can send it requests by a clock of its own. */
#include "../../instrumentation/tensorhop/tap/tap.h"

#include <stdlib.h>

struct shared *shared;

void begin(u64 copies_in_stub) {
  shared = calloc(1, sizeof *shared);
  shared->copies[0] = copies_in_stub;
  sampling_start(SAMPLE_AUTO);
}

/* How many requests this one stands for, or 0 if it is not sampled. */
u64 request(u64 now_ns, u64 spans) {
  u64 weight = draw_weight(0, now_ns);
  while (spans--) note_cost(&shared->nodes[0]);
  return weight / WEIGHT_ONE;
}
