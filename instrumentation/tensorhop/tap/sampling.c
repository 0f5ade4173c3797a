/* Which of each model's clients' requests are sampled. Threads may race here, which changes the rate but not what a
 * weight means. */
#include "tap.h"

#define SECOND_NS 1000000000ull
enum { AUTO_PER_SECOND = 50 }; /* as spans/sampling.py */
/* CPU time. What recording takes in the stubs and the relay together, and how much of that a second may hold. */
enum { SPAN_US = 250, OUTPUT_US = 25, COPY_US = 50, BUDGET_US = 10000 };
/* The budget applies once the mean over about this many seconds exceeds it, so a short test is recorded in full.
 * Only seconds with requests count, or traffic that comes in bursts would pay in full for each. */
enum { MEMORY_S = 30 };

static struct traffic {
  u64 sample, has_own_sample;
  u64 second_start_ns, seen, halvings, draws;
  u64 busy_halvings;          /* of the last second that no pause followed */
  u64 cost_us, usual_cost_us; /* of recording every request: in this second so far, and in a usual one */
} traffic[MODELS];
static u64 default_sample;

void sampling_start(u64 sample) { default_sample = sample; }

void set_sample(u64 model, u64 sample) {
  SET(traffic[model].sample, sample);
  SET(traffic[model].has_own_sample, sample != default_sample);
}

void note_cost(struct node *node) {
  u64 outputs = GET(node->outputs), cost_us = SPAN_US + COPY_US * GET(shared->copies[node->model]);
  ADD(traffic[root_of(node)->model].cost_us, cost_us + OUTPUT_US * (outputs < MAX_OUTPUTS ? outputs : MAX_OUTPUTS));
}

static double take(u64 *count) { return __atomic_exchange_n(count, 0, __ATOMIC_ACQ_REL); }

static u64 halvings_after(struct traffic *own, u64 elapsed_ns) {
  double cost_us = take(&own->cost_us), usual_us = GET(own->usual_cost_us), seconds = (double)elapsed_ns / SECOND_NS;
  usual_us += (cost_us - usual_us) / (1 + MEMORY_S);
  SET(own->usual_cost_us, (u64)usual_us);
  double requests = take(&own->seen) / seconds;
  cost_us /= seconds;
  u64 halvings = 0;
  /* However much a request costs, one a second is recorded. */
  for (; requests > 1.2 * AUTO_PER_SECOND || (usual_us > BUDGET_US && cost_us > BUDGET_US && requests >= 2); halvings++)
    requests /= 2, cost_us /= 2;
  return halvings;
}

static u64 auto_weight(struct traffic *own, u64 now) {
  u64 start = GET(own->second_start_ns), halvings = GET(own->halvings);
  if (now > start + SECOND_NS && SWAP(own->second_start_ns, start, now)) {
    SET(own->halvings, halvings = halvings_after(own, now - start));
    if (now < start + 2 * SECOND_NS) SET(own->busy_halvings, halvings);
  }
  /* After a pause a few requests are recorded, and a burst goes on at the rate of the last one. */
  if (halvings < GET(own->busy_halvings) && GET(own->cost_us) > BUDGET_US && GET(own->usual_cost_us) > BUDGET_US)
    SET(own->halvings, halvings = GET(own->busy_halvings));
  if (ADD(own->seen, 1) >= (u64)2 * AUTO_PER_SECOND << halvings) SET(own->halvings, ++halvings);
  return (u64)WEIGHT_ONE << halvings;
}

u64 draw_weight(u64 model, u64 now) {
  u64 weight = GET(traffic[model].has_own_sample) ? GET(traffic[model].sample) : default_sample;
  if (weight == SAMPLE_AUTO) weight = auto_weight(&traffic[model], now);
  /* SplitMix64 */
  u64 drawn = shared->salt + model + ADD(traffic[model].draws, 1) * 0x9E3779B97F4A7C15ull;
  drawn = (drawn ^ drawn >> 30) * 0xBF58476D1CE4E5B9ull;
  drawn = (drawn ^ drawn >> 27) * 0x94D049BB133111EBull;
  return weight && (drawn ^ drawn >> 31) % weight < WEIGHT_ONE ? weight : 0;
}
