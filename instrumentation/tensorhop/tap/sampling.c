/* Draws which of a model's clients' requests are sampled. The collector says how many, in collector/tap_sampling.py. */
#include "tap.h"

enum { SAMPLE_AUTO = 1, SAMPLE_NONE = 2 }; /* Any other setting is a weight. */

u64 draw_weight(u64 model) {
  u64 weight = GET(shared->own_samples[model]) ?: GET(shared->sample) ?: WEIGHT_ONE;
  u64 number = ADD(shared->draws[model], 1);
  if (weight == SAMPLE_NONE) return 0;
  if (weight == SAMPLE_AUTO)
    weight = (u64)WEIGHT_ONE << (number < GET(shared->all_until[model]) ? 0 : GET(shared->halvings[model]));
  /* SplitMix64 */
  u64 drawn = shared->salt + model + number * 0x9E3779B97F4A7C15ull;
  drawn = (drawn ^ drawn >> 30) * 0xBF58476D1CE4E5B9ull;
  drawn = (drawn ^ drawn >> 27) * 0x94D049BB133111EBull;
  return (drawn ^ drawn >> 31) % weight < WEIGHT_ONE ? weight : 0;
}
