/* Driver calls that asked for a copy, held until CUPTI delivers the copy's record. */
#include "probe.h"

#include <pthread.h>
#include <string.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#define SLOTS 8192
#define SEARCH 16
#define SCALAR_BYTES 16
/* Some calls never give a record (host to host, or captured into a graph), and must not hold everything up. */
#define PATIENCE_NS 2000000000ull

static struct call {
  uint32_t correlation;
  uint16_t stack;
  uint8_t pending, batch, maybe_captured, treatment;
  uint64_t start_ns, end_ns, source, target, thread, fingerprint;
} calls[SLOTS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned pending_count, open_captures;
static int hashing = 1;

uint64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

/* A hash of 16 samples of a host buffer, or 0. It tells which tensor an upload was, even through a staging buffer.
 * Its second bit says that the samples differ, so that an equal hash is no accident, as it can be for zeros.
 * The kernel does the reading, so a bad address is an error and not a crash. */
uint64_t tensorhop_probe_fingerprint(uint64_t address, uint64_t bytes) {
  enum { SAMPLES = 16, WIDTH = 32 };
  uint8_t sample[SAMPLES * WIDTH];
  int whole = bytes <= sizeof sample;
  struct iovec into = {sample, whole ? bytes : sizeof sample}, from[SAMPLES] = {{(void *)address, bytes}};
  for (int i = 0; !whole && i < SAMPLES; i++)
    from[i] = (struct iovec){(void *)(address + (bytes - WIDTH) / (SAMPLES - 1) * i), WIDTH};
  if (process_vm_readv(getpid(), &into, 1, from, whole ? 1 : SAMPLES, 0) != (ssize_t)into.iov_len) return 0;
  uint64_t hash = 0xcbf29ce484222325ull ^ bytes;
  for (size_t i = 0; i < into.iov_len; i++) hash = (hash ^ sample[i]) * 0x100000001b3ull;
  size_t samples = into.iov_len / WIDTH, differing = 0;
  for (size_t i = 1; i < samples; i++) differing += memcmp(sample + i * WIDTH, sample + (i - 1) * WIDTH, WIDTH) != 0;
  return (hash & ~3ull) | (differing && 2 * differing >= samples ? 3 : 1);
}

static struct call *find(uint32_t correlation) {
  for (unsigned i = 0; i < SEARCH; i++) {
    struct call *call = &calls[(correlation + i) % SLOTS];
    if (call->start_ns && call->correlation == correlation) return call;
  }
  return NULL;
}

static void settle(struct call *call) {
  pending_count -= call->pending;
  call->pending = 0;
}

/* Whether the parameters begin with target, source and size. */
static int is_linear(const char *variant) {
  return !*variant || *variant == '_' || !strncmp(variant, "Async", 5) || !strncmp(variant, "HtoD", 4) ||
         !strncmp(variant, "DtoH", 4) || !strncmp(variant, "DtoD", 4);
}

void calls_need_no_hashes(void) { hashing = 0; }

void calls_capture_began(void) {
  pthread_mutex_lock(&lock);
  open_captures++;
  pthread_mutex_unlock(&lock);
}

/* It may have begun before the probe did. */
void calls_capture_ended(void) {
  pthread_mutex_lock(&lock);
  open_captures -= open_captures > 0;
  pthread_mutex_unlock(&lock);
}

int calls_are_being_captured(void) {
  pthread_mutex_lock(&lock);
  int open = open_captures > 0;
  pthread_mutex_unlock(&lock);
  return open;
}

void calls_enter(uint32_t correlation, const char *function, const void *parameters, enum treatment treatment) {
  struct call call = {.correlation = correlation, .pending = 1, .treatment = treatment, .thread = pthread_self()};
  const char *variant = function + strlen("cuMemcpy");
  if (parameters && is_linear(variant)) {
    const uint64_t *words = parameters;
    if (!words[2]) return;
    call.target = words[0];
    call.source = words[1];
    if (treatment != IGNORED && hashing && !strncmp(variant, "HtoD", 4))
      call.fingerprint = tensorhop_probe_fingerprint(words[1], words[2]);
  }
  call.batch = strstr(variant, "Batch") != NULL;
  if (treatment != IGNORED) call.stack = frames_stack_number();
  pthread_mutex_lock(&lock);
  /* Only CUDA knows which streams have joined a capture, and a callback must not ask it. */
  call.maybe_captured = open_captures && strstr(variant, "Async");
  call.start_ns = now_ns();
  struct call *slot = &calls[correlation % SLOTS];
  for (unsigned i = 1; i < SEARCH && slot->pending; i++) slot = &calls[(correlation + i) % SLOTS];
  settle(slot);
  *slot = call;
  pending_count++;
  pthread_mutex_unlock(&lock);
}

static void describe(const struct call *call, struct copy *copy) {
  copy->call_start_ns = call->start_ns;
  copy->call_end_ns = call->end_ns;
  copy->source = call->source;
  copy->target = call->target;
  copy->thread = call->thread;
  copy->fingerprint = call->fingerprint;
  copy->stack = call->stack;
}

static int is_timed(uint32_t correlation) {
  pthread_mutex_lock(&lock);
  struct call *call = find(correlation);
  int timed = call && call->treatment == TIMED;
  pthread_mutex_unlock(&lock);
  return timed;
}

int calls_exit(uint32_t correlation, const char *function, const void *parameters, int failed, struct copy *copy) {
  const uint64_t *words = parameters;
  uint64_t end_ns = now_ns(), fingerprint = 0;
  /* A download to pageable memory is complete by now. One to pinned memory may not be, and its hash is not used. */
  int downloaded = !failed && words && !strncmp(function, "cuMemcpyDtoH", 12);
  if (hashing && downloaded && words[2] > SCALAR_BYTES && is_timed(correlation))
    fingerprint = tensorhop_probe_fingerprint(words[0], words[2]);
  pthread_mutex_lock(&lock);
  struct call *call = find(correlation);
  int untimed = call && !failed && words && call->treatment == UNTIMED;
  if (call) call->end_ns = end_ns;
  if (call && fingerprint) call->fingerprint = fingerprint;
  if (call && failed) settle(call);
  if (untimed) describe(call, copy), copy->bytes = words[2];
  pthread_mutex_unlock(&lock);
  return untimed;
}

void calls_settle(uint32_t correlation) {
  pthread_mutex_lock(&lock);
  struct call *call = find(correlation);
  if (call) settle(call);
  pthread_mutex_unlock(&lock);
}

/* The call stays in its slot afterwards, since one call can give several records. */
int calls_take(uint32_t correlation, struct copy *copy, int *batch) {
  pthread_mutex_lock(&lock);
  struct call *call = find(correlation);
  int wanted = !call || call->treatment == TIMED;
  *batch = call && call->batch;
  if (call) describe(call, copy);
  if (call && call->treatment != UNTIMED) settle(call);
  pthread_mutex_unlock(&lock);
  return wanted;
}

uint64_t calls_oldest_pending(uint64_t now, unsigned *expired) {
  uint64_t oldest = now;
  pthread_mutex_lock(&lock);
  for (struct call *call = calls; pending_count && call < calls + SLOTS; call++) {
    if (!call->pending) continue;
    if (call->end_ns && call->end_ns + PATIENCE_NS < now) {
      settle(call);
      *expired += !call->maybe_captured && call->treatment != IGNORED;
    } else if (call->start_ns < oldest && call->treatment != IGNORED) {
      oldest = call->start_ns;
    }
  }
  pthread_mutex_unlock(&lock);
  return oldest;
}
