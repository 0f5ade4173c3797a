/* One simulated GPU, behind the CUDA calls that Triton and the native backend make. tests/support/simulated_gpu.py
 * sets it up. Data moves before its call returns. */
#ifndef SIMULATED_H
#define SIMULATED_H

#define _GNU_SOURCE
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define GET(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define SET(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define DEVICE_NAME "Simulated GPU"
#define DEVICE_BYTES (16ull << 30)

/* The runtime and the driver number these alike. */
enum {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NOT_INITIALIZED = 3,
  INVALID_DEVICE = 101,
  INVALID_CONTEXT = 201,
  INVALID_HANDLE = 400,
  NOT_FOUND = 500,
  NOT_SUPPORTED = 801,
};

/* As cudaMemcpyKind. */
enum direction { H2H, H2D, D2H, D2D, BY_ADDRESS };

/* What another process needs to open an allocation. It fits in a cudaIpcMemHandle_t. */
struct share {
  uint64_t pid, file, inode, bytes;
};

/* On the device, `address` faults when the host touches it, as a real one does, and the bytes lie at `data`. */
struct allocation {
  char *address, *data;
  uint64_t bytes;
  enum kind { PAGEABLE, PINNED, DEVICE, IMPORTED } kind;
  struct share share;
};

static inline bool on_device(struct allocation allocation) { return allocation.kind >= DEVICE; }

/* device.c */
void device_initialize(void);
bool device_is_initialized(void);
void device_enter(void);
bool device_has_context(void);
char *device_file(const char *name);
const char *error_text(int error);

/* memory.c */
int memory_allocate(void **address, uint64_t bytes);
int memory_allocate_pinned(void **address, uint64_t bytes);
int memory_import(void **address, struct share share);
int memory_free(void *address, enum kind kind);
struct allocation memory_at(const void *address);
char *memory_data(struct allocation allocation, const void *address, uint64_t bytes);

/* streams.c */
uint64_t now_ns(void);
void wait_until(uint64_t end_ns);
uint64_t queue_free_ns(void);
bool is_captured(void *stream);
EXPORT void simulated_kernel(uint64_t duration_ns);

/* copies.c */
int copy(void *target, const void *source, uint64_t bytes, enum direction direction, void *stream);

#endif
