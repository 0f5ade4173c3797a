/* The runtime's API. Preloaded, these hide those of the real libcudart, which fails at whatever is missing here. */
#include "simulated.h"

#include <dlfcn.h>

/* cudaDeviceProp of CUDA 12. */
struct properties {
  char name[256], identity[32];
  uint64_t memory_bytes;
  char limits[64];
  int major, minor;
  char rest[664];
};

typedef union {
  struct share share;
  char reserved[64];
} IpcHandle;

static int check_device(int device) { return device_initialize(), device ? INVALID_DEVICE : SUCCESS; }

EXPORT const char *cudaGetErrorString(int error) { return error_text(error); }
EXPORT int cudaGetLastError(void) { return SUCCESS; }
EXPORT int cudaGetDeviceCount(int *count) { return *count = 1, check_device(0); }
EXPORT int cudaGetDevice(int *device) { return *device = 0, check_device(0); }
EXPORT int cudaSetDevice(int device) { return device_enter(), check_device(device); }
EXPORT int cudaDeviceGetPCIBusId(char *id, int size, int device) { return NOT_SUPPORTED; }

EXPORT int cudaGetDeviceProperties_v2(struct properties *properties, int device) {
  *properties = (struct properties){.name = DEVICE_NAME, .memory_bytes = DEVICE_BYTES, .major = 9};
  return check_device(device);
}

EXPORT int cudaGetDriverEntryPoint(const char *name, void **function) {
  char newer[128];
  snprintf(newer, sizeof newer, "%s_v2", name);
  if (!(*function = dlsym(RTLD_DEFAULT, newer))) *function = dlsym(RTLD_DEFAULT, name);
  return *function ? SUCCESS : NOT_FOUND;
}

EXPORT int cudaMemGetInfo(size_t *unused, size_t *total) { return *unused = *total = DEVICE_BYTES, SUCCESS; }
EXPORT int cudaMalloc(void **address, size_t bytes) { return memory_allocate(address, bytes); }
EXPORT int cudaFree(void *address) { return memory_free(address, DEVICE); }
EXPORT int cudaHostAlloc(void **address, size_t bytes) { return memory_allocate_pinned(address, bytes); }
EXPORT int cudaFreeHost(void *address) { return memory_free(address, PINNED); }

EXPORT int cudaMemset(void *address, int value, size_t bytes) {
  if (!bytes) return SUCCESS;
  struct allocation allocation = memory_at(address);
  char *data = on_device(allocation) ? memory_data(allocation, address, bytes) : NULL;
  return data ? memset(data, value, bytes), SUCCESS : INVALID_VALUE;
}

static int (*copy_functions[BY_ADDRESS + 1])(void *, const void *, size_t, void *);

/* As the real runtime finds them. */
static void look_up(void) {
  static const char *const names[] = {"cuMemcpyAsync", "cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync", "cuMemcpyDtoDAsync",
                                      "cuMemcpyAsync"};
  int (*get)(const char *, void *) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
  for (int direction = H2H; direction <= BY_ADDRESS; direction++) get(names[direction], &copy_functions[direction]);
}

EXPORT int cudaMemcpyAsync(void *target, const void *source, size_t bytes, enum direction direction, void *stream) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  device_enter();
  pthread_once(&once, look_up);
  return copy_functions[direction](target, source, bytes, stream);
}

EXPORT int cudaMemcpy(void *target, const void *source, size_t bytes, enum direction direction) {
  return cudaMemcpyAsync(target, source, bytes, direction, NULL);
}

/* A handle stands for the whole allocation, wherever in it `address` lies. */
EXPORT int cudaIpcGetMemHandle(IpcHandle *handle, void *address) {
  struct allocation allocation = memory_at(address);
  if (allocation.kind != DEVICE) return INVALID_VALUE;
  memset(handle, 0, sizeof *handle);
  handle->share = allocation.share;
  return SUCCESS;
}

EXPORT int cudaIpcOpenMemHandle(void **address, IpcHandle handle) { return memory_import(address, handle.share); }
EXPORT int cudaIpcCloseMemHandle(void *address) { return memory_free(address, IMPORTED); }

static int stream_new(void **stream) { return device_enter(), (*stream = malloc(1)) ? SUCCESS : OUT_OF_MEMORY; }

EXPORT int cudaStreamCreate(void **stream) { return stream_new(stream); }
EXPORT int cudaStreamCreateWithPriority(void **stream) { return stream_new(stream); }
EXPORT int cudaStreamDestroy(void *stream) { return free(stream), SUCCESS; }
EXPORT int cudaStreamGetFlags(void *stream, unsigned *flags) { return *flags = 0, SUCCESS; }
EXPORT int cudaStreamSynchronize(void *stream) { return SUCCESS; }
EXPORT int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { return *least = *greatest = 0, SUCCESS; }
EXPORT int cudaEventRecord(void *event, void *stream) { return SUCCESS; }
EXPORT int cudaEventSynchronize(void *event) { return SUCCESS; }
EXPORT int cudaLaunchHostFunc(void *stream, void (*work)(void *), void *argument) { return work(argument), SUCCESS; }
