/* Buffers on the host or on a GPU, and copies between any two. */
#include "native.h"

/* As a framework's own memory, which Triton knows nothing of. On the host it is pageable. */
struct buffer buffer_new(Memory memory, int64_t device, uint64_t bytes) {
  if (memory == GPU) return (struct buffer){driver_allocate(device, bytes ? bytes : 1), bytes, GPU, device, OWN};
  return (struct buffer){malloc(bytes ? bytes : 1), bytes, CPU, 0, OWN};
}

/* From Triton's CUDA or pinned pool while that has room, which is where NVIDIA's backends gather a batch. */
struct buffer buffer_pooled(struct instance *instance, Memory memory, uint64_t bytes) {
  int64_t device = memory == GPU ? instance->device : 0;
  void *data;
  if (bytes && succeeded(TRITONBACKEND_MemoryManagerAllocate(instance->pools, &data, memory, device, bytes)))
    return (struct buffer){data, bytes, memory, device, POOLED};
  return buffer_new(memory, device, bytes);
}

struct buffer buffer_slice(struct buffer whole, uint64_t offset, uint64_t bytes) {
  return (struct buffer){whole.data + offset, bytes, whole.memory, whole.device, BORROWED};
}

struct buffer buffer_clone(struct buffer source, Memory memory, int64_t device) {
  struct buffer clone = buffer_new(memory, device, source.bytes);
  buffer_copy(clone, source);
  return clone;
}

void buffer_copy(struct buffer target, struct buffer source) {
  if (!source.bytes) return;
  if (target.memory == GPU || source.memory == GPU)
    driver_copy(target, source);
  else
    memcpy(target.data, source.data, source.bytes);
}

void buffer_free(struct instance *instance, struct buffer buffer) {
  if (buffer.owner == POOLED)
    MUST(TRITONBACKEND_MemoryManagerFree(instance->pools, buffer.data, buffer.memory, buffer.device));
  else if (buffer.owner == OWN && buffer.memory == GPU)
    driver_free(buffer.device, buffer.data);
  else if (buffer.owner == OWN)
    free(buffer.data);
}
