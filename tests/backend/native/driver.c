/* The GPU, through the CUDA driver. It is opened on first use, so that the backend loads on a host without one. */
#include "native.h"

#include <dlfcn.h>

enum { MAX_DEVICES = 16 };

static struct {
  int (*Init)(unsigned flags);
  int (*DeviceGet)(int *device, int ordinal);
  int (*DevicePrimaryCtxRetain)(void **context, int device);
  int (*CtxSetCurrent)(void *context);
  int (*StreamSynchronize)(void *stream);
  int (*MemAlloc_v2)(void **data, size_t bytes);
  int (*MemFree_v2)(void *data);
  int (*MemcpyHtoDAsync_v2)(void *target, const void *source, size_t bytes, void *stream);
  int (*MemcpyDtoHAsync_v2)(void *target, const void *source, size_t bytes, void *stream);
  int (*MemcpyDtoDAsync_v2)(void *target, const void *source, size_t bytes, void *stream);
} cu;
static bool loaded;

#define CHECK(call) check(call, #call)
static void check(int result, const char *call) {
  if (!result) return;
  fprintf(stderr, "native: %s gave CUDA error %d\n", call, result);
  abort();
}

static void load(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
#define BIND(name) (cu.name = dlsym(library, "cu" #name))
  loaded = library && BIND(Init) && BIND(DeviceGet) && BIND(DevicePrimaryCtxRetain) && BIND(CtxSetCurrent) &&
           BIND(StreamSynchronize) && BIND(MemAlloc_v2) && BIND(MemFree_v2) && BIND(MemcpyHtoDAsync_v2) &&
           BIND(MemcpyDtoHAsync_v2) && BIND(MemcpyDtoDAsync_v2) && !cu.Init(0);
}

bool driver_load(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  return loaded;
}

/* The primary context is the one that Triton's own buffers belong to. */
static void enter(int64_t ordinal) {
  static void *contexts[MAX_DEVICES];
  CHECK(!driver_load() || ordinal >= MAX_DEVICES);
  void *context = __atomic_load_n(&contexts[ordinal], __ATOMIC_ACQUIRE);
  if (!context) {
    int device;
    CHECK(cu.DeviceGet(&device, ordinal));
    CHECK(cu.DevicePrimaryCtxRetain(&context, device));
    __atomic_store_n(&contexts[ordinal], context, __ATOMIC_RELEASE);
  }
  CHECK(cu.CtxSetCurrent(context));
}

void *driver_allocate(int64_t device, uint64_t bytes) {
  void *data;
  enter(device);
  CHECK(cu.MemAlloc_v2(&data, bytes));
  return data;
}

void driver_free(int64_t device, void *data) {
  enter(device);
  CHECK(cu.MemFree_v2(data));
}

void driver_copy(struct buffer target, struct buffer source) {
  enter(target.memory == GPU ? target.device : source.device);
  if (source.memory != GPU)
    CHECK(cu.MemcpyHtoDAsync_v2(target.data, source.data, source.bytes, NULL));
  else if (target.memory != GPU)
    CHECK(cu.MemcpyDtoHAsync_v2(target.data, source.data, source.bytes, NULL));
  else
    CHECK(cu.MemcpyDtoDAsync_v2(target.data, source.data, source.bytes, NULL));
  CHECK(cu.StreamSynchronize(NULL));
}
