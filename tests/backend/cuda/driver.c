/* The driver's API, which its users find with dlopen. */
#include "simulated.h"

enum { RANGE_START_ADDRESS = 11, GRANULARITY = 2 << 20 };

static int check_device(int device) {
  return !device_is_initialized() ? NOT_INITIALIZED : device ? INVALID_DEVICE : SUCCESS;
}

EXPORT int cuInit(unsigned flags) { return device_initialize(), SUCCESS; }
EXPORT int cuGetErrorString(int error, const char **text) { return *text = error_text(error), SUCCESS; }
EXPORT int cuDeviceGetCount(int *count) { return *count = 1, check_device(0); }
EXPORT int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, check_device(ordinal); }

EXPORT int cuDeviceGetName(char *name, int size, int device) {
  snprintf(name, size, DEVICE_NAME);
  return check_device(device);
}

EXPORT int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
  *flags = 0;
  *active = device_has_context();
  return check_device(device);
}

EXPORT int cuDevicePrimaryCtxRetain(void **context, int device) {
  static char primary;
  int error = check_device(device);
  if (!error) device_enter();
  *context = &primary;
  return error;
}

EXPORT int cuCtxSetCurrent(void *context) { return SUCCESS; }
EXPORT int cuMemAlloc_v2(void **address, size_t bytes) { return memory_allocate(address, bytes); }
EXPORT int cuMemFree_v2(void *address) { return memory_free(address, DEVICE); }

EXPORT int cuMemGetAddressRange_v2(void **start, size_t *bytes, void *address) {
  struct allocation allocation = memory_at(address);
  if (!on_device(allocation)) return NOT_FOUND;
  if (start) *start = allocation.address;
  if (bytes) *bytes = allocation.bytes;
  return SUCCESS;
}

EXPORT int cuPointerGetAttribute(void **value, int attribute, void *address) {
  if (attribute != RANGE_START_ADDRESS) return NOT_SUPPORTED;
  *value = memory_at(address).address;
  return *value ? SUCCESS : INVALID_VALUE;
}

EXPORT int cuMemcpyHtoDAsync_v2(void *target, const void *source, size_t bytes, void *stream) {
  return copy(target, source, bytes, H2D, stream);
}

EXPORT int cuMemcpyDtoHAsync_v2(void *target, const void *source, size_t bytes, void *stream) {
  return copy(target, source, bytes, D2H, stream);
}

EXPORT int cuMemcpyDtoDAsync_v2(void *target, const void *source, size_t bytes, void *stream) {
  return copy(target, source, bytes, D2D, stream);
}

EXPORT int cuMemcpyAsync(void *target, const void *source, size_t bytes, void *stream) {
  return copy(target, source, bytes, BY_ADDRESS, stream);
}

/* Its answers owe nothing to the table of symbols. */
EXPORT int cuGetProcAddress_v2(const char *name, void **function) {
  static const struct {
    const char *name;
    void *function;
  } known[] = {{"cuMemcpyHtoDAsync", cuMemcpyHtoDAsync_v2}, {"cuMemcpyDtoHAsync", cuMemcpyDtoHAsync_v2},
               {"cuMemcpyDtoDAsync", cuMemcpyDtoDAsync_v2}, {"cuMemcpyAsync", cuMemcpyAsync}};
  for (size_t i = 0; i < sizeof known / sizeof *known; i++)
    if (!strcmp(name, known[i].name)) return *function = known[i].function, SUCCESS;
  return NOT_FOUND;
}

/* The probe asks for the type and then the device. */
EXPORT int cuPointerGetAttributes(unsigned count, const int *attributes, int **values, void *address) {
  struct allocation allocation = memory_at(address);
  *values[0] = on_device(allocation) ? 2 : allocation.kind == PINNED;
  *values[1] = allocation.kind == PAGEABLE ? -2 : 0;
  return SUCCESS;
}

/* Triton looks all of these up at its start, but maps memory only for a sequence's growable state. */
EXPORT int cuMemGetAllocationGranularity(size_t *bytes) { return *bytes = GRANULARITY, SUCCESS; }
EXPORT int cuMemCreate(void) { return NOT_SUPPORTED; }
EXPORT int cuMemRelease(void) { return NOT_SUPPORTED; }
EXPORT int cuMemAddressReserve(void) { return NOT_SUPPORTED; }
EXPORT int cuMemAddressFree(void) { return NOT_SUPPORTED; }
EXPORT int cuMemMap(void) { return NOT_SUPPORTED; }
EXPORT int cuMemUnmap(void) { return NOT_SUPPORTED; }
EXPORT int cuMemSetAccess(void) { return NOT_SUPPORTED; }
