/* Measures every CUDA copy of a process with CUPTI, without synchronising the GPU.
 *
 * Nothing here waits for the GIL, calls into CUDA, or blocks for longer than one of its own short locks.
 */
#include "cupti.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define BUFFER_BYTES (64 * 1024)
#define MAX_BUFFERS 256
#define FLUSH_US 50000
#define MAX_CALLBACK_ID 2048
#define MAX_BATCH 1024 /* so that one record cannot overrun the ring */
#define DAY_NS 86400000000000ull

static struct cupti cupti;
static struct ring *ring;
static void *subscriber;
static uint32_t a_watched_callback;
static uint8_t *buffers[MAX_BUFFERS];
static pthread_t flusher;
static pthread_mutex_t switch_lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t owner;
static int running, refused;
static char *python_path;

static int is_running(void) { return __atomic_load_n(&running, __ATOMIC_ACQUIRE); }

int in_stub(void) { return strstr(program_invocation_short_name, "triton_python_backend_stub") != NULL; }

static int swap_buffer(uint8_t *old, uint8_t *new) {
  for (int i = 0; i < MAX_BUFFERS; i++)
    if (__sync_bool_compare_and_swap(&buffers[i], old, new)) return 1;
  return 0;
}

/* With no buffer, CUPTI drops records and counts them. */
static void give_buffer(uint8_t **buffer, size_t *size, size_t *max_records) {
  *buffer = calloc(1, BUFFER_BYTES);
  if (*buffer && !swap_buffer(NULL, *buffer)) {
    free(*buffer);
    *buffer = NULL;
  }
  *size = *buffer ? BUFFER_BYTES : 0;
  *max_records = 0;
}

static uint8_t direction_of(uint8_t kind) {
  if (kind == KIND_HTOD || kind == KIND_HTOA) return H2D;
  if (kind == KIND_DTOH || kind == KIND_ATOH) return D2H;
  return kind == KIND_PTOP ? P2P : D2D;
}

/* On WSL, CUPTI's clock is CLOCK_MONOTONIC_RAW. Elsewhere a record is never a day older than Unix time says. */
static uint64_t offset_to_unix_time(uint64_t timestamp) {
  uint64_t now = now_ns();
  struct timespec raw;
  if (timestamp + DAY_NS > now || clock_gettime(CLOCK_MONOTONIC_RAW, &raw)) return 0;
  uint64_t raw_ns = raw.tv_sec * 1000000000ull + raw.tv_nsec;
  return timestamp < raw_ns + DAY_NS ? now - raw_ns : 0;
}

/* CUPTI gives only the totals of the copies that the driver merged, so each gets an equal share. */
static void append_shares(struct copy rest, uint64_t count) {
  if (count > rest.bytes) count = rest.bytes;
  for (count = count < MAX_BATCH ? count : MAX_BATCH; count > 1; count--) {
    struct copy share = rest;
    share.bytes = rest.bytes / count;
    share.end_ns = rest.start_ns + (rest.end_ns - rest.start_ns) / count;
    ring_append(&share);
    rest.bytes -= share.bytes;
    rest.start_ns = share.end_ns;
  }
  ring_append(&rest);
}

static void keep_record(const struct activity *record) {
  int peer = record->kind == ACTIVITY_PEER_MEMCPY;
  if (!peer && record->kind != ACTIVITY_MEMCPY) return;
  uint64_t offset = offset_to_unix_time(record->start);
  struct copy copy = {
      .start_ns = record->start + offset,
      .end_ns = record->end + offset,
      .bytes = record->bytes,
      .direction = direction_of(record->copy_kind),
      .pinned = record->source_kind == MEMORY_PINNED || record->target_kind == MEMORY_PINNED,
      .from_gpu = peer ? record->peer.source_device : record->device,
      .to_gpu = peer ? record->peer.target_device : record->device,
  };
  int batch, wanted = calls_take(peer ? record->peer.correlation : record->correlation, &copy, &batch);
  if (!wanted || record->copy_kind == KIND_HTOH) return;
  if (record->start && record->end >= record->start)
    append_shares(copy, batch && !peer ? ((const struct batch_activity *)record)->copy_count : 1);
  else
    __atomic_add_fetch(&ring->lost, 1, __ATOMIC_RELAXED);
}

static void take_buffer(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t valid) {
  struct activity *record = NULL;
  size_t dropped = 0;
  (void)size;
  /* An earlier profiler's buffer can come back to us, and is not ours to free. */
  if (!buffer || !swap_buffer(buffer, NULL)) return;
  if (getpid() == owner) {
    while (cupti.ActivityGetNextRecord(buffer, valid, &record) == 0) keep_record(record);
    if (cupti.ActivityGetNumDroppedRecords(context, stream, &dropped) == 0)
      __atomic_add_fetch(&ring->lost, dropped, __ATOMIC_RELAXED);
  }
  free(buffer);
}

static int begins_with(const char *text, const char *start) { return !strncmp(text, start, strlen(start)); }

static int is_copy(const char *function) { return begins_with(function, "cuMemcpy"); }

static int launches_graph(const char *function) { return begins_with(function, "cuGraphLaunch"); }

static int begins_capture(const char *function) {
  return begins_with(function, "cuStreamBeginCapture") || begins_with(function, "cuStreamBeginRecapture");
}

static int ends_capture(const char *function) { return begins_with(function, "cuStreamEndCapture"); }

/* A copy that is captured into a graph is not made, and so has no record. A capture that has failed ends too. */
static void follow_capture(const char *function, int result) {
  if (begins_capture(function) && !result) calls_capture_began();
  if (ends_capture(function) && (!result || result == CUDA_CAPTURE_INVALIDATED || result == CUDA_CAPTURE_UNJOINED))
    calls_capture_ended();
}

static void copy_call_entered(const struct api_call *call) {
  enum treatment treatment = timing_treatment(call->function, call->context);
  /* An ignored call is held only so that its record can be told from others. */
  if (treatment != IGNORED || timing_is_on())
    calls_enter(call->correlation, call->function, call->parameters, treatment);
}

static void copy_call_returned(const struct api_call *call, int result) {
  struct copy copy = {.pinned = UNKNOWN_MEMORY};
  uint32_t device;
  if (!calls_exit(call->correlation, call->function, call->parameters, result, &copy)) return;
  if (cupti.GetDeviceId(call->context, &device) == 0) {
    copy.direction = timing_named_direction(call->function);
    copy.from_gpu = copy.to_gpu = device;
    ring_append(&copy);
  } else {
    timing_missed_a_copy();
  }
  calls_settle(call->correlation);
}

static void on_call(void *user, int domain, uint32_t id, const struct api_call *call) {
  (void)user, (void)id;
  if (domain != DOMAIN_DRIVER || !is_running()) return;
  int saved_errno = errno, entering = call->site == SITE_ENTER, result = !entering && call->result ? *call->result : 0;
  if (is_copy(call->function) && entering)
    copy_call_entered(call);
  else if (is_copy(call->function))
    copy_call_returned(call, result);
  else if (launches_graph(call->function))
    timing_missed_a_copy();
  else if (!entering)
    follow_capture(call->function, result);
  errno = saved_errno;
}

static int still_subscribed(void) {
  uint32_t enabled = 0;
  return cupti.GetCallbackState(&enabled, subscriber, DOMAIN_DRIVER, a_watched_callback) == 0 && enabled;
}

static int start_timing(void) {
  int result;
  if (!(result = cupti.ActivityRegisterCallbacks(give_buffer, take_buffer)) &&
      !(result = cupti.ActivityEnable(ACTIVITY_MEMCPY)) && !(result = cupti.ActivityEnable(ACTIVITY_PEER_MEMCPY)))
    timing_began();
  return result;
}

static void give_up(enum state why) {
  __atomic_store_n(&running, 0, __ATOMIC_RELEASE);
  ring->state = why;
}

static void *flush_until_stopped(void *unused) {
  uint64_t written = 0;
  unsigned unanswered = 0, rounds_unanswered = 0;
  while (usleep(FLUSH_US), is_running()) {
    uint64_t now = now_ns();
    unsigned before = unanswered;
    /* CUPTI gives no error when another profiler takes over: calls go on, and their records stop. */
    if (!still_subscribed() || rounds_unanswered >= 3) {
      give_up(STATE_DISPLACED);
      break;
    }
    /* CUPTI sets up each context for this, which a graph's capture must not meet. */
    if (timing_is_due() && !calls_are_being_captured() && (ring->error = start_timing())) {
      give_up(STATE_FAILED);
      break;
    }
    if (timing_is_on()) cupti.ActivityFlushAll(0);
    uint64_t settled = calls_oldest_pending(now, &unanswered);
    if (timing_take_missed()) {
      ring->on_since_ns = now_ns();
      /* Only a mixin goes by that time. */
      if (!ring->claimed) __atomic_add_fetch(&ring->lost, 1, __ATOMIC_RELAXED);
    }
    if (ring->written != written) rounds_unanswered = 0;
    else if (unanswered != before) rounds_unanswered++;
    /* A call without a record means that spans around it may lack a copy. */
    __atomic_add_fetch(&ring->lost, unanswered - before, __ATOMIC_RELAXED);
    written = ring->written;
    __atomic_store_n(&ring->settled_ns, settled, __ATOMIC_RELEASE);
  }
  return unused;
}

static int watch_copy_calls(void) {
  int result = 0;
  for (uint32_t id = 1; id < MAX_CALLBACK_ID && !result; id++) {
    const char *name = NULL;
    if (cupti.GetCallbackName(DOMAIN_DRIVER, id, &name) || !name) continue;
    if (begins_capture(name) || ends_capture(name) || launches_graph(name))
      cupti.EnableCallback(1, subscriber, DOMAIN_DRIVER, id);
    if (!is_copy(name)) continue;
    result = cupti.EnableCallback(1, subscriber, DOMAIN_DRIVER, id);
    a_watched_callback = id;
  }
  return result;
}

static int start_flusher(void) {
  /* The host's signals must go to the host's threads. */
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  int error = pthread_create(&flusher, NULL, flush_until_stopped, NULL);
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  return error;
}

static int stop_flusher(void) {
  struct timespec deadline = {time(NULL) + 2, 0};
  if (!__atomic_exchange_n(&running, 0, __ATOMIC_ACQ_REL)) return 0;
  pthread_timedjoin_np(flusher, NULL, &deadline);
  ring->state = STATE_STOPPED;
  return 1;
}

static void release_cupti(void) {
  cupti.ActivityDisable(ACTIVITY_MEMCPY);
  cupti.ActivityDisable(ACTIVITY_PEER_MEMCPY);
  cupti.ActivityFlushAll(FLUSH_FORCED); /* or the next client would be handed our buffers */
  cupti.Unsubscribe(subscriber);
}

/* Registered after CUPTI's own handler, so it runs first: a flush during CUPTI's teardown would crash. */
static void at_exit(void) {
  if (getpid() != owner) return;
  stop_flusher();
}

static void in_forked_child(void) { running = 0; }

static enum state start(int injected) {
  if (injected && !switches_allow_probe()) return STATE_STOPPED;
  if (!cupti_load(&cupti, python_path)) return STATE_NO_CUPTI;
  int result = ring->error = cupti.Subscribe(&subscriber, on_call, NULL);
  if (result) return result == ERROR_MULTIPLE_SUBSCRIBERS ? STATE_TAKEN : STATE_FAILED;
  if (injected && !in_stub()) calls_need_no_hashes(); /* Only a mixin has tensors to compare them with. */
  running = 1;
  if ((result = watch_copy_calls()) || (!timing_can_wait(injected && in_stub()) && (result = start_timing())) ||
      start_flusher()) {
    running = 0;
    release_cupti();
    ring->error = result;
    return STATE_FAILED;
  }
  ring->on_since_ns = now_ns();
  return STATE_ON;
}

static struct ring *start_once(int injected) {
  pthread_mutex_lock(&switch_lock);
  if (!ring && !refused && (ring = ring_open())) {
    owner = getpid();
    ring->state = start(injected);
    pthread_atfork(NULL, NULL, in_forked_child);
    atexit(at_exit);
  }
  pthread_mutex_unlock(&switch_lock);
  return ring;
}

/* Where this process's own packages are: sys.path, joined by colons. */
EXPORT void tensorhop_probe_suggest(const char *path) {
  pthread_mutex_lock(&switch_lock);
  char *earlier = __atomic_exchange_n(&python_path, strdup(path), __ATOMIC_RELAXED);
  pthread_mutex_unlock(&switch_lock);
  free(earlier);
}

EXPORT struct ring *tensorhop_probe_start(void) { return start_once(0); }

EXPORT struct ring *tensorhop_probe_ring(void) { return ring && ring->state != STATE_IDLE ? ring : NULL; }

/* Leaves CUPTI to other profilers, for good. */
EXPORT void tensorhop_probe_stop(void) {
  pthread_mutex_lock(&switch_lock);
  refused = 1;
  if (stop_flusher()) release_cupti();
  pthread_mutex_unlock(&switch_lock);
}

static void start_with_path(const char *path) {
  tensorhop_probe_suggest(path);
  start_once(1);
}

/* The CUDA driver calls this in every process that inherits CUDA_INJECTION64_PATH. Only Triton's own are watched. */
EXPORT int InitializeInjection(void) {
  /* A stub stays undecided, since its model's config may still ask for the probe. tritonserver's ring tells why. */
  if (!switches_allow_tensorhop() || (in_stub() && !switches_allow_probe())) return 1;
  int needs_path = in_stub() && !__atomic_load_n(&python_path, __ATOMIC_RELAXED) && !cupti_open_settled();
  if (needs_path && python_path_soon(start_with_path)) return 1;
  if (in_stub() || strstr(program_invocation_short_name, "tritonserver")) start_once(1);
  return 1;
}
