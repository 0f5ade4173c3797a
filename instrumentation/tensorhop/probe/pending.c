/* Calls whose copies are not in the ring yet, and the events that time them. A thread of ours reads those events later. */
#include "probe.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_PENDING = 1024, LOOK_EVERY_US = 20000, EMPTY_LOOKS = 50, CONTEXTS = 16 };
/* The GPU's clock and the host's drift apart, by up to some tens of microseconds in this time. */
#define ANCHOR_NS 1000000000ull

struct event {
  void *handle, *context;
};

struct pending {
  struct pending *older, *newer; /* or with `newer` alone, among those that are free */
  u64 start_ns, generation;
  struct event begin, end;
  struct copy copy;
  int awaits_events, is_complete;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
/* Held by whoever uses events that are not its own call's, and taken before `lock`. Calls never wait for it. */
static pthread_mutex_t reading = PTHREAD_MUTEX_INITIALIZER;
static struct pending all[MAX_PENDING], *oldest, *newest, *free_ones;
static int used, awaiting, has_reader, is_exiting;
static pid_t owner;
static u64 generation; /* rises when a context may have ended, and its events with it */
/* For each context, an event whose time on the host's clock is known, at least as a lower bound. */
static struct anchor {
  struct event event;
  u64 at_ns;
} anchors[CONTEXTS];

struct pending *pending_begin(u64 *start_ns) {
  pthread_mutex_lock(&lock);
  struct pending *pending = free_ones ?: used < MAX_PENDING ? &all[used++] : NULL;
  if (pending) {
    free_ones = pending->newer;
    /* Said before the time is taken, so that a reader who finds nothing pending can trust its own clock. */
    if (!oldest) SET(ring->pending_since_ns, 1);
    *start_ns = pending->start_ns = now_ns();
    pending->older = newest, pending->newer = NULL, pending->awaits_events = 0;
    if (pending->generation != generation) pending->begin = pending->end = (struct event){0};
    pending->generation = generation;
    *(newest ? &newest->newer : &oldest) = pending;
    newest = pending;
    SET(ring->pending_since_ns, oldest->start_ns);
  }
  pthread_mutex_unlock(&lock);
  return pending;
}

/* With `lock` held. */
static void release(struct pending *pending) {
  *(pending->older ? &pending->older->newer : &oldest) = pending->newer;
  *(pending->newer ? &pending->newer->older : &newest) = pending->older;
  pending->newer = free_ones, free_ones = pending;
  awaiting -= pending->awaits_events, pending->awaits_events = 0;
  SET(ring->pending_since_ns, oldest ? oldest->start_ns : 0);
}

static void destroy(struct event *event) {
  if (event->handle) driver.cuEventDestroy_v2(event->handle);
  *event = (struct event){0};
}

static int record(struct event *event, void *stream) {
  void *context = NULL;
  if (driver.cuCtxGetCurrent(&context) || !context) return 0;
  if (event->context != context) destroy(event);
  if (!event->handle && driver.cuEventCreate(&event->handle, 0)) return event->handle = NULL, 0;
  event->context = context;
  return !driver.cuEventRecord(event->handle, stream);
}

int pending_time_from(struct pending *pending, void *stream) { return record(&pending->begin, stream); }

int pending_time_until(struct pending *pending, void *stream) {
  return GET(generation) == pending->generation && record(&pending->end, stream);
}

static struct anchor *anchor_of(void *context) {
  struct anchor *stalest = anchors;
  for (struct anchor *anchor = anchors; anchor < anchors + CONTEXTS; anchor++) {
    if (anchor->event.context == context) return anchor;
    if (anchor->at_ns < stalest->at_ns) stalest = anchor;
  }
  return stalest;
}

/* Events tell only how far apart they are. A copy starts no sooner than its call, nor than an earlier copy shows; and
 * one that is complete when its call returns has only just ended. */
static void place_in_time(struct pending *pending, u64 duration_ns) {
  struct copy *copy = &pending->copy;
  struct anchor *anchor = anchor_of(pending->begin.context);
  u64 start_ns = copy->call_start_ns, latest_ns = (pending->is_complete ? copy->call_end_ns : now_ns()) - duration_ns;
  float ms;
  if (pending->is_complete) start_ns = latest_ns;
  else if (anchor->event.context == pending->begin.context && anchor->at_ns + ANCHOR_NS > start_ns &&
           !driver.cuEventElapsedTime(&ms, anchor->event.handle, pending->begin.handle))
    start_ns = anchor->at_ns + (int64_t)(ms * 1e6);
  start_ns = start_ns < latest_ns ? start_ns : latest_ns;
  copy->start_ns = start_ns > copy->call_start_ns ? start_ns : copy->call_start_ns + 1;
  copy->end_ns = copy->start_ns + duration_ns;
  struct event spare = anchor->event;
  *anchor = (struct anchor){pending->begin, copy->start_ns};
  pending->begin = spare;
}

/* With `reading` held. Unless it `must_finish`, it leaves the copies that are still under way. */
static void read_events(int must_finish) {
  static struct pending *due[MAX_PENDING];
  int count = 0;
  pthread_mutex_lock(&lock);
  for (struct pending *pending = oldest; pending; pending = pending->newer)
    if (pending->awaits_events) due[count++] = pending;
  pthread_mutex_unlock(&lock);
  for (int i = 0; i < count; i++) {
    struct pending *pending = due[i];
    int result = pending->generation == GET(generation) ? driver.cuEventQuery(pending->end.handle) : -1;
    float ms;
    if (result == NOT_READY && !must_finish) continue;
    if (!result && !driver.cuEventElapsedTime(&ms, pending->begin.handle, pending->end.handle))
      place_in_time(pending, ms > 0 ? ms * 1e6 : 0);
    ring_append(&pending->copy);
    pthread_mutex_lock(&lock);
    release(pending);
    pthread_mutex_unlock(&lock);
  }
}

static void *read_forever(void *unused) {
  int mode = CAPTURE_RELAXED; /* or a query would end another thread's capture of a graph */
  driver.cuThreadExchangeStreamCaptureMode(&mode);
  for (int empty_looks = 0;;) {
    pthread_mutex_lock(&lock);
    /* Waking it costs a model's thread a system call, so under traffic it stays awake. */
    empty_looks = awaiting ? 0 : empty_looks + 1;
    while (!awaiting && empty_looks >= EMPTY_LOOKS) pthread_cond_wait(&has_work, &lock);
    pthread_mutex_unlock(&lock);
    usleep(LOOK_EVERY_US);
    pthread_mutex_lock(&reading);
    int has_ended = is_exiting;
    if (!has_ended) read_events(0);
    pthread_mutex_unlock(&reading);
    if (has_ended) return unused;
  }
}

/* Registered after CUDA has started, so it runs before the driver is taken down. */
static void at_exit(void) {
  if (getpid() != owner) return;
  pthread_mutex_lock(&reading);
  is_exiting = 1;
  pthread_mutex_unlock(&reading);
}

/* With `lock` held. The host's signals must go to the host's threads. */
static int start_reader(void) {
  sigset_t every, previous;
  pthread_t thread;
  sigfillset(&every);
  pthread_sigmask(SIG_SETMASK, &every, &previous);
  int failed = pthread_create(&thread, NULL, read_forever, NULL);
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  if (failed) return 0;
  pthread_detach(thread);
  SET(owner, getpid());
  return atexit(at_exit), 1;
}

void pending_end(struct pending *pending, const struct copy *copy, int is_complete) {
  pthread_mutex_lock(&lock);
  if (copy && (has_reader = has_reader || start_reader())) {
    pending->copy = *copy, pending->is_complete = is_complete, pending->awaits_events = 1;
    if (!awaiting++) pthread_cond_signal(&has_work);
  } else {
    if (copy) ring_append(copy);
    release(pending);
  }
  pthread_mutex_unlock(&lock);
}

/* Before a call that may end a context. Its events end with it, and to touch one afterwards could crash. */
void pending_let_go_of_contexts(void) {
  if (GET(ring->state) == STATE_IDLE) return; /* in a forked child, where a lock may be held for good */
  int mode = CAPTURE_RELAXED;
  pthread_mutex_lock(&reading);
  int has_events = GET(owner) && !is_exiting;
  if (has_events) driver.cuThreadExchangeStreamCaptureMode(&mode), read_events(1);
  pthread_mutex_lock(&lock);
  for (struct pending *pending = free_ones; has_events && pending; pending = pending->newer)
    if (pending->generation == generation) destroy(&pending->begin), destroy(&pending->end);
  SET(generation, generation + 1);
  pthread_mutex_unlock(&lock);
  for (int i = 0; has_events && i < CONTEXTS; i++) destroy(&anchors[i].event);
  if (has_events) driver.cuThreadExchangeStreamCaptureMode(&mode);
  pthread_mutex_unlock(&reading);
}
