/* Puts the probe between this process and the CUDA driver, which must happen before CUDA starts. */
#include "probe.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <time.h>

struct driver driver;
struct ring *ring;

u64 now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

/* Copies that are known in part would be taken for all, so from here on none is recorded. The first reason stays. */
void give_up(enum state why, const char *detail) {
  static int has_reason;
  if (__atomic_exchange_n(&has_reason, 1, __ATOMIC_ACQ_REL)) return;
  snprintf(ring->detail, sizeof ring->detail, "%s", detail);
  SET(ring->state, why);
}

/* The ring is the parent's. */
static void in_forked_child(void) {
  static struct ring idle;
  ring = &idle;
}

static void attach_to(void *library, int was_loaded, int is_starting) {
  int gpus;
#define FIND(name, ...) \
  if (!(driver.name = dlsym(library, #name))) return give_up(STATE_FAILED, "the driver has no " #name);
  DRIVER_API(FIND)
  /* By then a library can hold the driver's addresses anywhere in its memory. */
  if (!is_starting && !driver.cuDeviceGetCount(&gpus)) return give_up(STATE_LATE, "");
  if (!symbols_are_the_drivers_own(library)) return;
  ring->on_since_ns = now_ns();
  SET(ring->state, STATE_ON);
  if (!symbols_redirect(library)) return give_up(STATE_FAILED, "the driver's symbols cannot be changed");
  if (was_loaded) symbols_swap_kept_addresses();
}

static struct ring *attach(int is_starting) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static int has_tried;
  pthread_mutex_lock(&lock);
  int is_first = !has_tried;
  has_tried = 1;
  /* Loading the driver does not start it. */
  void *loaded = is_first ? dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) : NULL;
  void *library = is_first ? loaded ?: dlopen("libcuda.so.1", RTLD_LAZY) : NULL;
  if (library && (ring = ring_open())) {
    pthread_atfork(NULL, NULL, in_forked_child);
    attach_to(library, loaded != NULL, is_starting);
  }
  dlerror();
  pthread_mutex_unlock(&lock);
  return ring;
}

/* NULL if this machine has no driver. Nothing is recorded until the ring says so. */
EXPORT struct ring *tensorhop_probe_attach(void) { return attach(0); }

/* The driver calls this as it starts, in every process that inherits CUDA_INJECTION64_PATH. Only Triton's are watched. */
EXPORT int InitializeInjection(void) {
  const char *program = program_invocation_short_name;
  if (strstr(program, "tritonserver") || strstr(program, "triton_python_backend_stub")) attach(1);
  return 1;
}
