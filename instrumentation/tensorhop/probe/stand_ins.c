/* One stand-in for each function of the driver that functions.c lists. Kernel launches never pass through here. */
#include "probe.h"

#include <errno.h>

enum { SLOTS = 256 };

static struct slot {
  function real;
  const struct signature *signature;
  const char *name;
  int per_thread;
} slots[SLOTS];
static int slot_count;

/* The runtime, and every library that has one inside it, asks this way. */
static void answer_look_up(const u64 *arguments) {
  const char *name = (const char *)arguments[0];
  void **found = (void **)arguments[1], *ours = *found ? stand_in_at(*found) : NULL;
  int per_thread;
  if (ours) *found = ours;
  /* It is a function that the driver does not export, so its name does not tell which version it is. */
  else if (*found && signature_of(name, &per_thread)) *found = stand_in_for(*found, "cuMemcpy*, by an unknown address");
}

__attribute__((noinline)) static int follow(const struct slot *slot, const u64 *given) {
  static __thread int inside; /* so that what the driver does on behalf of a call is not counted again */
  enum shape shape = inside ? UNKNOWN : slot->signature->shape;
  int saved_errno = errno, outer = inside, result;
  if (shape == UNKNOWN && !outer) give_up(STATE_UNKNOWN_FUNCTION, slot->name);
  if (shape == CONTEXT_END) pending_let_go_of_contexts();
  if (shape == GRAPH_DESTROY) graphs_follow(shape, given); /* before another graph can get its address */
  errno = saved_errno;
  if (shape != UNKNOWN && shape <= GRAPH_LAUNCH) {
    inside = 1;
    result = copies_record(slot->signature, slot->per_thread, slot->real, given);
    inside = 0;
    return result;
  }
  result = slot->real(given[0], given[1], given[2], given[3], given[4], given[5], given[6], given[7], given[8]);
  saved_errno = errno;
  if (!result && slot->signature->shape == LOOK_UP) answer_look_up(given);
  if (!result && shape >= GRAPH_INSTANTIATE && shape < GRAPH_DESTROY) graphs_follow(shape, given);
  errno = saved_errno;
  return result;
}

static inline int is_wanted(const struct slot *slot) {
  enum shape shape = slot->signature->shape;
  if (shape == CONTEXT_END) return 1; /* Events can outlast the probe's giving up. */
  return GET(ring->state) == STATE_ON && (shape == UNKNOWN || shape > GRAPH_LAUNCH || GET(ring->recording));
}

#define STAND_IN(n)                                                                                                   \
  static int stand_in_##n(u64 a, u64 b, u64 c, u64 d, u64 e, u64 f, u64 g, u64 h, u64 i) {                            \
    if (!is_wanted(&slots[n])) return slots[n].real(a, b, c, d, e, f, g, h, i);                                       \
    return follow(&slots[n], (u64[ARGUMENTS]){a, b, c, d, e, f, g, h, i});                                            \
  }
#define ENTRY(n) stand_in_##n,
#define EIGHT(X, high) X(high##0) X(high##1) X(high##2) X(high##3) X(high##4) X(high##5) X(high##6) X(high##7)
#define SIXTY_FOUR(X, high)                                                                                           \
  EIGHT(X, high##0) EIGHT(X, high##1) EIGHT(X, high##2) EIGHT(X, high##3) EIGHT(X, high##4) EIGHT(X, high##5)         \
  EIGHT(X, high##6) EIGHT(X, high##7)
#define ALL(X) SIXTY_FOUR(X, 00) SIXTY_FOUR(X, 01) SIXTY_FOUR(X, 02) SIXTY_FOUR(X, 03) /* octal */
ALL(STAND_IN)
static const function stand_ins[SLOTS] = {ALL(ENTRY)};

void *stand_in_at(const void *real) {
  for (int i = 0, count = GET(slot_count); i < count; i++)
    if ((void *)slots[i].real == real || (void *)stand_ins[i] == real) return stand_ins[i];
  return NULL;
}

/* `name` must last. */
void *stand_in_for(void *real, const char *name) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&lock);
  void *ours = stand_in_at(real);
  if (!ours && slot_count < SLOTS) {
    struct slot *slot = &slots[slot_count];
    slot->real = real, slot->name = name, slot->signature = signature_of(name, &slot->per_thread);
    ours = stand_ins[slot_count];
    SET(slot_count, slot_count + 1);
  }
  pthread_mutex_unlock(&lock);
  if (!ours) give_up(STATE_FAILED, "the driver has more copy functions than there are stand-ins");
  return ours ?: real;
}
