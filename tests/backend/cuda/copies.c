/* Makes a copy, and writes it into the oracle's log. */
#include "simulated.h"

#include <fcntl.h>

/* tests/support/simulated_gpu.py reads these. */
struct record {
  uint64_t pid, direction, bytes, source, target, time_ns, thread;
  float first;
  uint32_t pinned;
};

static int oracle;

static void open_oracle(void) {
  char *log = device_file("copies");
  if ((oracle = open(log, O_WRONLY | O_APPEND | O_CLOEXEC)) < 0) perror(log), abort();
  free(log);
}

static void report(struct record record) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, open_oracle);
  /* A single append, so that the records of different processes never mix. */
  if (write(oracle, &record, sizeof record) != sizeof record) abort();
}

/* Puts data on the device with no copy, as a kernel would. */
EXPORT void simulated_fill(void *target, const void *source, uint64_t bytes) {
  memcpy(memory_data(memory_at(target), target, bytes), source, bytes);
}

/* A transfer takes a nanosecond for each byte. */
int copy(void *target, const void *source, uint64_t bytes, enum direction direction, void *stream) {
  device_enter();
  if (!bytes || is_captured(stream)) return SUCCESS;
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
  memmove(written, read, bytes);
  if (actual == H2H) return SUCCESS;
  report(record);
  /* Only behind a kernel does a copy that need not wait return early, since nothing else here ever synchronises. */
  uint64_t start_ns = queue_free_ns();
  if (start_ns > now_ns() && record.pinned) simulated_kernel(bytes);
  else wait_until(start_ns + bytes);
  return SUCCESS;
}
