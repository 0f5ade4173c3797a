/* Copies on several threads through the probe at argv[1], while graphs come and go and the context is reset. */
#include "../../instrumentation/tensorhop/probe/ring.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { THREADS = 4, ROUNDS = 200, LARGE = 1 << 16 };

static void *driver;
/* As in CUDA, a context must not be reset while a call uses it. */
static pthread_rwlock_t context = PTHREAD_RWLOCK_INITIALIZER;
#define CALL(name, ...) ((int (*)(uint64_t, ...))dlsym(driver, name))((uint64_t)__VA_ARGS__)

static void *work(void *unused) {
  uint64_t device, executable, cube[25] = {[4] = 1, [15] = 2, [22] = 8, 1, 1}, node[] = {1, (uint64_t)cube};
  uint64_t graph[] = {1, (uint64_t)node};
  char *host = calloc(1, LARGE);
  CALL("cuMemAlloc_v2", &device, (size_t)LARGE);
  for (int round = 0; round < ROUNDS; round++) {
    pthread_rwlock_rdlock(&context);
    CALL("cuMemcpyHtoDAsync_v2", device, host, (size_t)(round % 2 ? LARGE : 8), NULL);
    CALL("cuMemcpyDtoHAsync_v2", host, device, (size_t)LARGE, NULL);
    CALL("cuGraphInstantiateWithFlags", &executable, graph);
    CALL("cuGraphLaunch", executable, NULL);
    CALL("cuGraphExecDestroy", executable);
    pthread_rwlock_unlock(&context);
    if (round % 90 != 45) continue;
    pthread_rwlock_wrlock(&context);
    CALL("cuDevicePrimaryCtxReset_v2", 0);
    pthread_rwlock_unlock(&context);
  }
  return free(host), unused;
}

int main(int count, char **arguments) {
  pthread_t threads[THREADS];
  driver = dlopen("libcuda.so.1", RTLD_NOW);
  struct ring *ring = ((struct ring * (*)(void)) dlsym(dlopen(arguments[1], RTLD_NOW), "tensorhop_probe_attach"))();
  ring->recording = 1, ring->owner = OWNER_MIXIN;
  for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, NULL);
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  while (__atomic_load_n(&ring->pending_since_ns, __ATOMIC_ACQUIRE)) usleep(1000);
  printf("%d %d %d\n", (int)ring->written, (int)ring->lost, *(int *)dlsym(driver, "simulated_violations"));
}
