/* The part of the CUDA driver's API that the probe calls or stands in for, as CUDA 12 and 13 declare it. */
#ifndef TENSORHOP_CUDA_H
#define TENSORHOP_CUDA_H

#include <stddef.h>
#include <stdint.h>

typedef uint64_t u64;

enum { MEMORY_HOST = 1, MEMORY_DEVICE, MEMORY_ARRAY, MEMORY_UNIFIED };
enum { ATTRIBUTE_MEMORY_TYPE = 2, ATTRIBUTE_DEVICE_ORDINAL = 9 };
enum { NODE_MEMCPY = 1, NODE_GRAPH = 4, NODE_CONDITIONAL = 13 };
enum { NOT_READY = 600, CAPTURE_RELAXED = 2, OPERAND_POINTER = 1 };
#define STREAM_LEGACY ((void *)1)
#define STREAM_PER_THREAD ((void *)2)

struct memcpy_2d {
  struct memcpy_2d_side {
    size_t x, y;
    unsigned type;
    u64 host, device, array;
    size_t pitch;
  } source, target;
  size_t width, height;
};

/* CUDA_MEMCPY3D_PEER too, which has a context where this has room to spare. */
struct memcpy_3d {
  struct memcpy_3d_side {
    size_t x, y, z, level;
    unsigned type;
    u64 host, device, array, context;
    size_t pitch, height;
  } source, target;
  size_t width, height, depth;
};

struct batch_operation {
  struct {
    unsigned type;
    u64 address, layout[3];
  } source, target;
  size_t width, height, depth;
  unsigned order, flags;
};

/* None of these makes a context or waits for the GPU. */
#define DRIVER_API(X)                                                                                                 \
  X(cuDeviceGetCount, int *)                                                                                          \
  X(cuCtxGetCurrent, void **)                                                                                         \
  X(cuCtxGetDevice, int *)                                                                                            \
  X(cuPointerGetAttributes, unsigned, const int *, void **, u64)                                                      \
  X(cuThreadExchangeStreamCaptureMode, int *)                                                                         \
  X(cuStreamIsCapturing, void *, int *)                                                                               \
  X(cuStreamQuery, void *)                                                                                            \
  X(cuEventCreate, void **, unsigned)                                                                                 \
  X(cuEventDestroy_v2, void *)                                                                                        \
  X(cuEventRecord, void *, void *)                                                                                    \
  X(cuEventQuery, void *)                                                                                             \
  X(cuEventElapsedTime, float *, void *, void *)                                                                      \
  X(cuGraphGetNodes, void *, void **, size_t *)                                                                       \
  X(cuGraphNodeGetType, void *, int *)                                                                                \
  X(cuGraphMemcpyNodeGetParams, void *, struct memcpy_3d *)                                                           \
  X(cuGraphChildGraphNodeGetGraph, void *, void **)

struct driver {
#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
  DRIVER_API(DECLARE)
#undef DECLARE
};

#endif
