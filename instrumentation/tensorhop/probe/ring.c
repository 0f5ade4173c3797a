#include "ring.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_DESCRIBED_BYTES = 8 << 20 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ring *ring;
static int file;

struct ring *ring_open(void) {
  void *memory = MAP_FAILED;
  if ((file = memfd_create("tensorhop-copies", MFD_CLOEXEC)) < 0) return NULL;
  if (!ftruncate(file, sizeof *ring)) memory = mmap(NULL, sizeof *ring, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) return close(file), NULL;
  ring = memory;
  ring->pid = getpid();
  __atomic_store_n(&ring->magic, RING_MAGIC, __ATOMIC_RELEASE);
  return ring;
}

void ring_append(const struct copy *copy) {
  pthread_mutex_lock(&lock);
  ring->copies[ring->written % RING_COPIES] = *copy;
  __atomic_store_n(&ring->written, ring->written + 1, __ATOMIC_RELEASE);
  pthread_mutex_unlock(&lock);
}

int ring_describe(const void *description, size_t bytes) {
  if (!ring || ring->described + bytes > MAX_DESCRIBED_BYTES) return 0;
  if (pwrite(file, description, bytes, sizeof *ring + ring->described) != (ssize_t)bytes) return 0;
  __atomic_store_n(&ring->described, ring->described + bytes, __ATOMIC_RELEASE);
  return 1;
}
