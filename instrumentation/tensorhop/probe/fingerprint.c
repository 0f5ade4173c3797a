#include "probe.h"

#include <sys/uio.h>
#include <unistd.h>

/* A hash of 16 samples of a host buffer, or 0. It tells which tensor an upload was, even through a staging buffer.
 * Its second bit says that the samples differ, so that an equal hash is no accident, as it can be for zeros.
 * The kernel does the reading, so a bad address is an error and not a crash. */
uint64_t tensorhop_probe_fingerprint(uint64_t address, uint64_t bytes) {
  enum { SAMPLES = 16, WIDTH = 32 };
  uint8_t sample[SAMPLES * WIDTH];
  int whole = bytes <= sizeof sample;
  struct iovec into = {sample, whole ? bytes : sizeof sample}, from[SAMPLES] = {{(void *)address, bytes}};
  for (int i = 0; !whole && i < SAMPLES; i++)
    from[i] = (struct iovec){(void *)(address + (bytes - WIDTH) / (SAMPLES - 1) * i), WIDTH};
  if (process_vm_readv(getpid(), &into, 1, from, whole ? 1 : SAMPLES, 0) != (ssize_t)into.iov_len) return 0;
  uint64_t hash = 0xcbf29ce484222325ull ^ bytes;
  for (size_t i = 0; i < into.iov_len; i++) hash = (hash ^ sample[i]) * 0x100000001b3ull;
  size_t samples = into.iov_len / WIDTH, differing = 0;
  for (size_t i = 1; i < samples; i++) differing += memcmp(sample + i * WIDTH, sample + (i - 1) * WIDTH, WIDTH) != 0;
  return (hash & ~3ull) | (differing && 2 * differing >= samples ? 3 : 1);
}
