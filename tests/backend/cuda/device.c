/* The state of CUDA in this process: untouched, initialised, or with a context. */
#include "simulated.h"

#include <dlfcn.h>

static bool initialized, has_context;

static void inject(void) {
  const char *path = getenv("CUDA_INJECTION64_PATH");
  void *library = path && *path ? dlopen(path, RTLD_NOW) : NULL;
  int (*initialize)(void) = library ? dlsym(library, "InitializeInjection") : NULL;
  if (initialize) initialize();
  __atomic_store_n(&initialized, true, __ATOMIC_RELEASE);
}

void device_initialize(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, inject);
}

bool device_is_initialized(void) { return __atomic_load_n(&initialized, __ATOMIC_ACQUIRE); }

void device_enter(void) {
  device_initialize();
  __atomic_store_n(&has_context, true, __ATOMIC_RELEASE);
}

bool device_has_context(void) { return __atomic_load_n(&has_context, __ATOMIC_ACQUIRE); }

/* A path in the folder that all processes on this GPU share. The caller frees it. */
char *device_file(const char *name) {
  const char *folder = getenv("SIMULATED_GPU");
  char *path;
  if (folder && asprintf(&path, "%s/%s", folder, name) > 0) return path;
  fputs("simulated GPU: SIMULATED_GPU names no folder\n", stderr);
  abort();
}

const char *error_text(int error) {
  switch (error) {
  case SUCCESS: return "no error";
  case INVALID_VALUE: return "invalid argument";
  case OUT_OF_MEMORY: return "out of memory";
  case NOT_INITIALIZED: return "initialization error";
  case INVALID_DEVICE: return "invalid device ordinal";
  case INVALID_CONTEXT: return "invalid device context";
  case INVALID_HANDLE: return "invalid resource handle";
  case NOT_FOUND: return "named symbol not found";
  default: return "operation not supported by the simulated GPU";
  }
}
