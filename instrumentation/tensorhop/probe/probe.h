/* What the probe's source files share.
 *
 * Nothing here waits for the GIL or the GPU, and whether the driver gets a call, and what it answers, never depends on us.
 */
#ifndef TENSORHOP_PROBE_H
#define TENSORHOP_PROBE_H

#include "ring.h"

#include "cuda.h"

#include <pthread.h>
#include <string.h>

#pragma GCC visibility push(hidden)

#define EXPORT __attribute__((visibility("default")))
#define GET(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define SET(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)

/* states.py puts these into words. */
enum state { STATE_IDLE, STATE_ON, STATE_LATE, STATE_SHARED_DRIVER, STATE_UNKNOWN_FUNCTION, STATE_FAILED };
enum direction { H2D, D2H, D2D, P2P, H2H };
enum memory { PAGEABLE, PINNED };

/* No function that we stand in for has more, and each is a number or a pointer. So one signature serves them all. */
enum { ARGUMENTS = 9 };
typedef int (*function)(u64, u64, u64, u64, u64, u64, u64, u64, u64);

/* attach.c */
extern struct driver driver;
extern struct ring *ring;
void give_up(enum state why, const char *detail);
u64 now_ns(void);

/* functions.c */
enum shape {
  UNKNOWN,
  /* These copy. */
  LINEAR,
  SQUARE,
  CUBE,
  BATCH,
  BATCH_OF_CUBES,
  GRAPH_LAUNCH,
  /* These are followed in every request, since a recorded one may depend on them. */
  GRAPH_INSTANTIATE,
  GRAPH_UPDATE,
  GRAPH_SET_COPY,
  GRAPH_SET_ENABLED,
  GRAPH_SET_OTHER,
  GRAPH_DESTROY,
  CONTEXT_END,
  LOOK_UP,
};
struct side {
  unsigned type; /* MEMORY_UNIFIED where only its address tells */
  u64 address;
};
struct signature {
  const char *name;
  enum shape shape;
  int8_t stream; /* which argument it is; -1 for a function that has none, and returns when its copy is complete */
  /* Of a linear copy: the types of its two sides, and which arguments hold them and the size. */
  int8_t target_type, source_type, target, source, bytes;
};
/* NULL for a function that is none of our business. */
const struct signature *signature_of(const char *name, int *per_thread);

/* stand_ins.c: `real` itself if there is no room, after giving up */
void *stand_in_for(void *real, const char *name);
/* NULL if there is none. */
void *stand_in_at(const void *real);

/* symbols.c */
int symbols_are_the_drivers_own(void *library);
int symbols_redirect(void *library);
void symbols_swap_kept_addresses(void);

/* copies.c */
struct transfer {
  struct side target, source;
  u64 bytes;
};
struct transfer transfer_of_cube(const struct memcpy_3d *cube);
int copies_record(const struct signature *signature, int per_thread, function real, const u64 *arguments);

/* graphs.c */
void graphs_follow(enum shape shape, const u64 *arguments);
/* Returns whether all of the graph's copies are known. */
int graphs_list(u64 executable, void (*take)(struct transfer, void *), void *context);

/* pending.c: a call is pending from its start until its copies are in the ring */
struct pending;
struct pending *pending_begin(u64 *start_ns);
/* Each returns whether its event is in the stream. */
int pending_time_from(struct pending *pending, void *stream);
int pending_time_until(struct pending *pending, void *stream);
/* With a `copy`, both events are in the stream, and it goes into the ring when they have happened. */
void pending_end(struct pending *pending, const struct copy *copy, int is_complete);
void pending_let_go_of_contexts(void);

/* frames.c: 0 when it is not known */
uint16_t frames_stack_number(void);

/* fingerprint.c */
EXPORT u64 tensorhop_probe_fingerprint(u64 address, u64 bytes);

#pragma GCC visibility pop
#endif
