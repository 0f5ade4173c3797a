/* A bounded buffer of records of one kind, whose writer never waits for its reader. reader.py mirrors the layout.
 *
 * It is no library of its own: each library that writes a ring is compiled with writer.c.
 */
#ifndef TENSORHOP_RING_H
#define TENSORHOP_RING_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <limits.h>
#include <pthread.h>
#include <stdint.h>

struct ring_kind {
  const char *suffix; /* a shared ring is the file PID.suffix */
  uint32_t magic;     /* changes with the record's layout, since the reader may be of another release */
  uint32_t capacity, record_bytes;
};

struct ring {
  uint32_t magic;
  uint32_t state, error; /* why records are or are not coming, in the kind's own numbers */
  uint32_t pid;
  uint64_t written;    /* records ever appended; the newest `capacity` are held */
  uint64_t lost;       /* records that never reached the ring */
  uint64_t settled_ns; /* all that began before this time has been appended */
  uint64_t on_since_ns;
  uint64_t read, claimed; /* the readers' own: their cursor, and whether the process reads its ring itself */
  uint64_t usual_records; /* of a recorded request, as a process that reads its own ring counts them */
  unsigned char records[];
};

/* The writing process's own side of a ring. Begin with RING_WRITER. */
struct ring_writer {
  const struct ring_kind *kind;
  pthread_mutex_t lock;
  struct ring *ring;
  char path[PATH_MAX + 64];
};
#define RING_WRITER(its_kind) {.kind = (its_kind), .lock = PTHREAD_MUTEX_INITIALIZER}

/* A shared ring is a file in the server's folder, where that can be made. NULL if there is no memory. */
struct ring *ring_open(struct ring_writer *writer, int shared);
void ring_append(struct ring_writer *writer, const void *record);
void ring_unlink(struct ring_writer *writer);
int in_stub(void);
int make_server_folder(char *folder, size_t size);

#endif
