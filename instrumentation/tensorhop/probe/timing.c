/* When CUPTI begins to time copies on the device, and what becomes of each copy until then.
 *
 * Timing adds up to a microsecond to every kernel launch, and turning it off again does not take that back. Hearing of
 * the calls that ask for copies costs far less, and tells their direction, size and line. timing.py says who waits.
 */
#include "probe.h"

#include <string.h>

#define GET(flag) __atomic_load_n(&(flag), __ATOMIC_SEQ_CST)
#define RAISE(flag) __atomic_store_n(&(flag), 1, __ATOMIC_SEQ_CST)

/* Set by the mixin while no recorded request is open. */
EXPORT int tensorhop_probe_resting;
static int on, due, deferred, missed;
static const void *only_context;

EXPORT void tensorhop_probe_defer_timing(void) { RAISE(deferred); }

EXPORT void tensorhop_probe_want_timing(void) { RAISE(due); }

/* A stub's imports can start CUDA before its mixin has a say. If none ever has, its first copy ends the wait. */
int timing_can_wait(int injected_into_stub) { return !GET(due) && (injected_into_stub || GET(deferred)); }

int timing_is_due(void) { return GET(due) && !GET(on); }

int timing_is_on(void) { return GET(on); }

void timing_began(void) { RAISE(on); }

/* Or may have: only CUPTI's records tell what a graph copies. */
void timing_missed_a_copy(void) {
  if (GET(on) || GET(tensorhop_probe_resting)) return;
  RAISE(missed);
  RAISE(due);
}

int timing_take_missed(void) { return GET(on) ? __atomic_exchange_n(&missed, 0, __ATOMIC_SEQ_CST) : GET(missed); }

/* -1 where the function's name leaves it open. */
int timing_named_direction(const char *function) {
  const char *variant = function + strlen("cuMemcpy");
  if (!strncmp(variant, "DtoD", 4)) return D2D;
  return !strncmp(variant, "HtoD", 4) ? H2D : !strncmp(variant, "DtoH", 4) ? D2H : -1;
}

/* With two contexts, a call no longer tells which GPUs its addresses are on. */
static int is_only_context(const void *context) {
  const void *known = NULL;
  return __atomic_compare_exchange_n(&only_context, &known, context, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST) ||
         known == context;
}

enum treatment timing_treatment(const char *function, const void *context) {
  int resting = GET(tensorhop_probe_resting);
  if (GET(on)) return resting ? IGNORED : TIMED;
  int on_one_gpu = is_only_context(context);
  if (!on_one_gpu || !GET(deferred)) RAISE(due);
  if (resting) return IGNORED;
  if (on_one_gpu && timing_named_direction(function) >= 0 && !calls_are_being_captured()) return UNTIMED;
  timing_missed_a_copy();
  return IGNORED;
}
