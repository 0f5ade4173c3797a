/* Loads the probe before CUDA starts in the server, and tells it while any sampled request is open. */
#include "tap.h"

#include "../probe/ring.h"

#include <dlfcn.h>
#include <stdlib.h>

static struct ring *ring;

void probe_start(void) {
  text path = getenv("_TENSORHOP_PROBE_LIBRARY") ?: getenv("CUDA_INJECTION64_PATH");
  void *library = path && strstr(path, "libtensorhop_probe") ? dlopen(path, RTLD_NOW) : NULL;
  struct ring *(*attach)(void) = library ? dlsym(library, "tensorhop_probe_attach") : NULL;
  struct ring *attached = attach ? attach() : NULL;
  dlerror();
  if (attached && attached->magic == RING_MAGIC) ring = attached, SET(ring->owner, OWNER_TAP);
}

void probe_count_sampled(int change) {
  if (ring) ADD(ring->recording, change);
}
