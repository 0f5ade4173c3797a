/* Turns the tap on when a server is created. Until then, and in any other process, it does nothing. */
#include "tap.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

struct shared *shared;
int tap_on, tap_began;
static const void *creator; /* the code that asked for the server */

u64 now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

void turn_off(text reason, text detail) {
  SET(tap_on, 0);
  dprintf(STDERR_FILENO, "tensorhop: the tap is off. %s%s.\n", reason, detail);
  if (!shared) return;
  snprintf(shared->reason, sizeof shared->reason, "%s%s.", reason, detail);
  SET(shared->on, 0);
}

static void in_forked_child(void) { tap_on = 0; }

/* So that stubs and other children get the LD_PRELOAD that the user gave. */
static void leave_preload(void) {
  static const char own[] = "libtensorhop_tap.so";
  char *list = getenv("LD_PRELOAD") ? strdup(getenv("LD_PRELOAD")) : NULL, *found = list ? strstr(list, own) : NULL;
  if (found) {
    char *start = found, *end = found + strlen(own);
    while (start > list && !strchr(": ", start[-1])) start--;
    if (start > list) start--;
    else if (*end) end++;
    memmove(start, end, strlen(end) + 1);
    *list ? setenv("LD_PRELOAD", list, 1) : unsetenv("LD_PRELOAD");
  }
  free(list);
}

static int share_memory(void) {
  int file = memfd_create("tensorhop-tap", MFD_CLOEXEC);
  if (file < 0) return -1;
  void *memory = MAP_FAILED;
  if (!ftruncate(file, sizeof *shared))
    memory = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) return close(file), -1;
  shared = memory;
  /* Now, so that no request waits for a page. */
  memset(shared, 0, offsetof(struct shared, models));
  shared->magic = MAGIC;
  shared->log_written = sizeof(u64); /* since position 0 ends a chain */
  if (getrandom(&shared->salt, sizeof shared->salt, GRND_NONBLOCK) < 0) shared->salt = now_ns() << 24 ^ getpid();
  counts_start();
  return file;
}

static int knows_version(error (*ask)(u32 *, u32 *), u32 oldest_minor, text which) {
  u32 major = 0, minor = 0;
  char detail[96];
  if (succeeded(ask(&major, &minor)) && major == API_MAJOR && minor >= oldest_minor) return 1;
  snprintf(detail, sizeof detail, "%s API is version %u.%u, and the tap knows %d.%u and later %d.x", which, major,
           minor, API_MAJOR, oldest_minor, API_MAJOR);
  turn_off("Triton's ", detail);
  return 0;
}

static int can_watch(void) {
  if (triton()->missing) return turn_off("This Triton has no ", triton()->missing), 0;
  if (!knows_version(SERVER(ApiVersion), OLDEST_SERVER_MINOR, "server")) return 0;
  if (!knows_version(BACKEND(ApiVersion), OLDEST_BACKEND_MINOR, "backend")) return 0;
  void *trace = own_trace();
  if (!trace) return turn_off("This Triton was built without tracing", ""), 0;
  succeeded(SERVER(InferenceTraceDelete)(trace));
  if (!leads_start()) return turn_off("It got no pipe for the mixins", ""), 0;
  if (!redirect_in_core("dlsym", backend_symbol)) return turn_off("Triton's loading of backends cannot be seen", ""), 0;
  return 1;
}

static void start(void) {
  char pid[16];
  leave_preload();
  int file = share_memory();
  if (file < 0) return turn_off("It got no shared memory", "");
  shared->on = can_watch();
  if (shared->on) probe_start();
  if (!collector_start(file)) return turn_off("Its collector could not be started with TENSORHOP_TAP_PYTHON", "");
  if (!GET(shared->on)) return;
  find_frontend(creator);
  watch_client_regions();
  watch_http_methods();
  watch_loads();
  pthread_atfork(NULL, NULL, in_forked_child);
  snprintf(pid, sizeof pid, "%d", getpid());
  setenv("TENSORHOP_TAP_PID", pid, 1);
  SET(tap_began, 1);
  SET(tap_on, 1);
}

EXPORT error TRITONSERVER_ServerNew(void **server, void *options) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  SET(creator, __builtin_return_address(0));
  pthread_once(&once, start);
  error failure = SERVER(ServerNew)(server, options);
  if (failure) return failure;
  collector_serve(*server);
  collector_await();
  return NULL;
}

EXPORT error TRITONSERVER_ServerDelete(void *server) {
  collector_serve(NULL);
  return SERVER(ServerDelete)(server);
}
