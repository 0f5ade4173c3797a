/* Streams, events and captures, as far as a witness of copies can go wrong with them. All streams share one queue. */
#include "simulated.h"

#include <time.h>

enum { NOT_READY = 600, RELAXED = 2 };

struct event {
  uint64_t at_ns;
  int context;
};

/* Calls that would have ended a capture, or touched an event whose context has ended. */
EXPORT int simulated_violations;
EXPORT int simulated_events_recorded;
static uint64_t busy_until_ns;
static void *captured;
static int context = 1;
static __thread int capture_mode;

uint64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

void wait_until(uint64_t end_ns) {
  enum { SHORTEST_SLEEP_NS = 100000 };
  for (uint64_t now = now_ns(); now < end_ns; now = now_ns())
    if (end_ns - now > SHORTEST_SLEEP_NS) usleep((end_ns - now) / 1000);
}

uint64_t queue_free_ns(void) { return GET(busy_until_ns) > now_ns() ? GET(busy_until_ns) : now_ns(); }

/* Returns at once, as a launch does. */
EXPORT void simulated_kernel(uint64_t duration_ns) { SET(busy_until_ns, queue_free_ns() + duration_ns); }

EXPORT void simulated_capture(void *stream) { SET(captured, stream); }

bool is_captured(void *stream) { return stream && stream == GET(captured); }

static int checked(void *stream, const struct event *event) {
  int is_wrong = is_captured(stream) || (GET(captured) && capture_mode != RELAXED);
  if (is_wrong || (event && event->context != GET(context))) __atomic_add_fetch(&simulated_violations, 1, __ATOMIC_SEQ_CST);
  return SUCCESS;
}

EXPORT int cuStreamIsCapturing(void *stream, int *status) { return *status = is_captured(stream), SUCCESS; }
EXPORT int cuStreamQuery(void *stream) { return checked(stream, NULL), GET(busy_until_ns) > now_ns() ? NOT_READY : SUCCESS; }
EXPORT int cuStreamSynchronize(void *stream) { return wait_until(GET(busy_until_ns)), SUCCESS; }

EXPORT int cuThreadExchangeStreamCaptureMode(int *mode) {
  int before = capture_mode;
  return capture_mode = *mode, *mode = before, SUCCESS;
}

EXPORT int cuCtxGetCurrent(void **current) { return *current = device_has_context() ? &context : NULL, SUCCESS; }
EXPORT int cuCtxGetDevice(int *device) { return *device = 0, SUCCESS; }
/* The next context has the same address. */
EXPORT int cuDevicePrimaryCtxReset_v2(int device) { return __atomic_add_fetch(&context, 1, __ATOMIC_SEQ_CST), SUCCESS; }

EXPORT int cuEventCreate(struct event **event, unsigned flags) {
  *(*event = malloc(sizeof **event)) = (struct event){0, GET(context)};
  return checked(NULL, NULL);
}

EXPORT int cuEventDestroy_v2(struct event *event) { return checked(NULL, event), free(event), SUCCESS; }

EXPORT int cuEventRecord(struct event *event, void *stream) {
  __atomic_add_fetch(&simulated_events_recorded, 1, __ATOMIC_SEQ_CST);
  return event->at_ns = queue_free_ns(), checked(stream, event);
}

EXPORT int cuEventQuery(struct event *event) { return checked(NULL, event), event->at_ns > now_ns() ? NOT_READY : SUCCESS; }

EXPORT int cuEventElapsedTime(float *ms, struct event *begin, struct event *end) {
  *ms = (int64_t)(end->at_ns - begin->at_ns) / 1e6;
  return checked(NULL, begin), checked(NULL, end);
}
