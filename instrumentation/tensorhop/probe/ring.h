/* The probe's file in memory, which the collector finds among this process's open files. ring.py mirrors the layout.
 *
 * It holds a ring of copies, whose writer never waits for its reader, and after that the descriptions of their stacks.
 */
#ifndef TENSORHOP_RING_H
#define TENSORHOP_RING_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <stddef.h>
#include <stdint.h>

#define RING_MAGIC 0x35524854u /* "THR5"; the digit is the layout's version, since the reader may be of another release */
enum { RING_COPIES = 8192 };

struct copy {
  uint64_t call_start_ns, call_end_ns; /* the driver call, on the host's clock */
  uint64_t start_ns, end_ns;           /* the transfer itself; 0 when it was not timed */
  uint64_t bytes, source, target, thread, fingerprint;
  uint8_t direction, pinned;
  uint16_t from_gpu, to_gpu;
  uint16_t stack; /* 0 when unknown */
};

enum owner { OWNER_NONE, OWNER_MIXIN, OWNER_TAP };

struct ring {
  uint32_t magic, pid;
  uint32_t state;            /* why copies are or are not coming */
  uint32_t owner;            /* who says when to record; without one, the collector does */
  uint64_t recording;        /* not 0 while a recorded request is open */
  uint64_t written;          /* copies ever appended; the newest RING_COPIES are held */
  uint64_t lost;             /* copies that never reached the ring */
  uint64_t pending_since_ns; /* the start of the oldest call whose copies are still to come, or 0 */
  uint64_t on_since_ns;
  uint64_t described;         /* bytes of descriptions */
  uint64_t read, overwritten; /* the collector's, kept here for the one that replaces it */
  char detail[96];            /* of the state */
  struct copy copies[RING_COPIES];
};

/* Once in a process. NULL if there is no memory. */
struct ring *ring_open(void);
void ring_append(const struct copy *copy);
/* One thread at a time. Returns whether there was room. */
int ring_describe(const void *description, size_t bytes);

#endif
