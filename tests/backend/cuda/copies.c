/* Makes a copy, and tells both witnesses of it: the oracle's log and the mock CUPTI. */
#include "simulated.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <time.h>

/* tests/support/simulated_gpu.py reads these. */
struct record {
  uint64_t pid, direction, bytes, source, target, time_ns, thread;
  float first;
  uint32_t pinned;
};

static int oracle;
static void (*tell_cupti)(int kind, uint64_t target, uint64_t source, uint64_t bytes, int device, int pinned);

static void find_witnesses(void) {
  char *log = device_file("copies"), *mock = device_file("libcupti.so.13");
  void *cupti = dlopen(mock, RTLD_NOW);
  tell_cupti = cupti ? dlsym(cupti, "mock_copy_on") : NULL;
  oracle = open(log, O_WRONLY | O_APPEND | O_CLOEXEC);
  if (!tell_cupti || oracle < 0) {
    fprintf(stderr, "simulated GPU: cannot open %s or %s\n", log, mock);
    abort();
  }
  free(log);
  free(mock);
}

static uint64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

/* The mock says that a transfer takes a nanosecond for each byte, and none may seem to outlast its synchronisation. */
static void wait_for_transfer(uint64_t bytes) {
  enum { SHORTEST_SLEEP_NS = 100000 };
  for (uint64_t now = now_ns(), end = now + bytes; now < end; now = now_ns())
    if (end - now > SHORTEST_SLEEP_NS) usleep((end - now) / 1000);
}

static void report(struct record record) {
  static const int cupti_kinds[] = {[H2D] = 1, [D2H] = 2, [D2D] = 8};
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_witnesses);
  /* A single append, so that the records of different processes never mix. */
  if (write(oracle, &record, sizeof record) != sizeof record) abort();
  tell_cupti(cupti_kinds[record.direction], record.target, record.source, record.bytes, 0, record.pinned);
}

int copy(void *target, const void *source, uint64_t bytes, enum direction direction) {
  device_enter();
  if (!bytes) return SUCCESS;
  struct allocation to = memory_at(target), from = memory_at(source);
  enum direction actual = on_device(from) ? (on_device(to) ? D2D : D2H) : (on_device(to) ? H2D : H2H);
  char *written = memory_data(to, target, bytes), *read = memory_data(from, source, bytes);
  if (!written || !read || (direction != BY_ADDRESS && direction != actual)) return INVALID_VALUE;

  struct record record = {
      .pid = getpid(),
      .direction = actual,
      .bytes = bytes,
      .source = (uintptr_t)source,
      .target = (uintptr_t)target,
      .time_ns = now_ns(),
      .thread = (uintptr_t)pthread_self(),
      .pinned = from.kind == PINNED || to.kind == PINNED,
  };
  memcpy(&record.first, read, bytes < sizeof record.first ? bytes : sizeof record.first);
  /* Before the report, in which the probe fingerprints what a download wrote. */
  memmove(written, read, bytes);
  if (actual == H2H) return SUCCESS;
  report(record);
  wait_for_transfer(bytes);
  return SUCCESS;
}
