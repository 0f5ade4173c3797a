/* Stands in for libcupti where there is no GPU. Records are written by offset, from CUPTI's documented layout, so
 * that they check the probe's own declarations. Built with -DSERVER it is a tritonserver that makes one copy. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifdef SERVER
int main(int count, char **arguments) {
  int (*inject)(void) = dlsym(dlopen(arguments[1], RTLD_NOW), "InitializeInjection");
  inject();
  void (*copy)(int, uint64_t, uint64_t, uint64_t) = dlsym(dlopen(getenv("TENSORHOP_CUPTI"), RTLD_NOW), "mock_copy");
  copy(2, 0x1000, 0x2000, 4096);
  puts("copied");
  fflush(stdout);
  return getchar() != EOF;
}
#else
enum { RECORD_BYTES = 104 };
static const char *const names[] = {
    NULL, "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoH_v2", "cuLaunchKernel", "cuMemcpyPeer", "cuMemcpyDtoDAsync_v2",
};
static void (*callback)(void *, int, uint32_t, const void *);
static void (*request)(uint8_t **, size_t *, size_t *);
static void (*complete)(void *, uint32_t, uint8_t *, size_t, size_t);
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint8_t *buffer;
static size_t size, used;
static uint32_t correlation;
int mock_subscribe_result, mock_enabled[6], mock_dropped, mock_timing;

int cuptiSubscribe(void **subscriber, void *given, void *user) { return callback = given, mock_subscribe_result; }
int cuptiUnsubscribe(void *subscriber) { return callback = NULL, memset(mock_enabled, 0, sizeof mock_enabled), 0; }
int cuptiEnableCallback(uint32_t on, void *subscriber, int domain, uint32_t id) { return mock_enabled[id] = on, 0; }
int cuptiGetCallbackState(uint32_t *on, void *subscriber, int domain, uint32_t id) { return *on = mock_enabled[id], 0; }
int cuptiGetCallbackName(int domain, uint32_t id, const char **name) { return id > 5 || !(*name = names[id]); }
int cuptiActivityRegisterCallbacks(void *first, void *second) { return request = first, complete = second, 0; }
int cuptiGetDeviceId(void *context, uint32_t *device) { return *device = (uintptr_t)context - 1, 0; }
int cuptiActivityEnable(int kind) { return __atomic_store_n(&mock_timing, 1, __ATOMIC_RELEASE), 0; }
int cuptiActivityDisable(int kind) { return 0; }

int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *dropped) {
  return *dropped = mock_dropped, mock_dropped = 0;
}

int cuptiActivityGetNextRecord(uint8_t *given, size_t valid, uint8_t **record) {
  *record = *record ? *record + RECORD_BYTES : given;
  return *record >= given + valid;
}

static void hand_over(void) {
  if (buffer) complete(NULL, 0, buffer, size, used);
  buffer = NULL;
}

int cuptiActivityFlushAll(uint32_t flags) {
  pthread_mutex_lock(&lock);
  hand_over();
  return pthread_mutex_unlock(&lock);
}

#define PUT(type, base, offset, value) (*(type *)((base) + (offset)) = (value))

/* `kind` is CUPTI's: 1 h2d, 2 d2h, 8 d2d, 10 peer. The transfer takes a nanosecond for each byte. */
void mock_copy_on(int kind, uint64_t target, uint64_t source, uint64_t bytes, int device, int pinned) {
  int peer = kind == 10, id = peer ? 4 : kind == 8 ? 5 : kind, host = pinned ? 2 : 1, result = 0;
  uint32_t own = __atomic_add_fetch(&correlation, 1, __ATOMIC_SEQ_CST);
  uint64_t parameters[] = {target, source, bytes}, words[9] = {0, (uint64_t)names[id], (uint64_t)parameters};
  words[3] = (uint64_t)&result;
  words[5] = device + 1; /* the context */
  words[8] = own;
  for (; words[0] < 2 && mock_enabled[id]; words[0]++) callback(NULL, 1, id, words);
  if (!__atomic_load_n(&mock_timing, __ATOMIC_ACQUIRE)) return;

  struct timespec now;
  size_t max_records;
  clock_gettime(CLOCK_REALTIME, &now);
  uint64_t start = now.tv_sec * 1000000000ull + now.tv_nsec;
  pthread_mutex_lock(&lock);
  if (buffer && used + RECORD_BYTES > size) hand_over();
  if (!buffer) request(&buffer, &size, &max_records), used = 0;
  uint8_t *record = buffer + used;
  used += RECORD_BYTES;
  PUT(uint32_t, record, 0, peer ? 22 : 1);
  PUT(uint8_t, record, 4, kind);
  PUT(uint8_t, record, 5, kind == 1 ? host : 3);
  PUT(uint8_t, record, 6, kind == 2 ? host : 3);
  PUT(uint64_t, record, 8, bytes);
  PUT(uint64_t, record, 16, start);
  PUT(uint64_t, record, 24, start + bytes);
  PUT(uint32_t, record, 32, device);
  PUT(uint32_t, record, 44, peer ? 2 : own);
  PUT(uint32_t, record, 52, 3);
  PUT(uint32_t, record, 60, own);
  pthread_mutex_unlock(&lock);
}

/* On GPU 1, from pinned memory or to pageable memory. */
void mock_copy(int kind, uint64_t target, uint64_t source, uint64_t bytes) {
  mock_copy_on(kind, target, source, bytes, 1, kind == 1);
}
#endif
