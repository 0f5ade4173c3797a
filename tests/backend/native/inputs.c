/* The input phase: puts the X of a whole batch in one buffer, where the model works. */
#include "native.h"

void inputs_describe(struct item *item) {
  const int64_t *shape;
  MUST(TRITONBACKEND_RequestInput(item->request, "X", &item->input));
  MUST(TRITONBACKEND_InputPropertiesForHostPolicy(item->input, NULL, NULL, NULL, &shape, &item->rank, &item->bytes,
                                                  &item->pieces));
  if (item->rank > MAX_RANK) abort();
  for (uint32_t axis = 0; axis < item->rank; axis++) item->shape[axis] = shape[axis];
}

static struct buffer piece_of(struct item *item, uint32_t index) {
  struct buffer piece = {0};
  const void *data;
  MUST(TRITONBACKEND_InputBufferForHostPolicy(item->input, NULL, index, &data, &piece.bytes, &piece.memory,
                                              &piece.device));
  piece.data = (char *)data;
  return piece;
}

static void gather(struct batch *batch, struct buffer into) {
  EACH(item, batch) {
    uint64_t offset = item->offset;
    for (uint32_t index = 0; index < item->pieces; index++) {
      struct buffer piece = piece_of(item, index);
      buffer_copy(buffer_slice(into, offset, piece.bytes), piece);
      offset += piece.bytes;
    }
  }
}

static bool all_on_host(struct batch *batch) {
  EACH(item, batch) {
    for (uint32_t index = 0; index < item->pieces; index++)
      if (piece_of(item, index).memory == GPU) return false;
  }
  return true;
}

void inputs_collect(struct batch *batch) {
  struct instance *instance = batch->instance;
  struct item *first = batch->items;
  bool from_host = all_on_host(batch), to_gpu = instance->on_gpu && !(first->settings.onnx && from_host);
  to_gpu = to_gpu && !first->settings.starts_on_cpu;
  if (batch->count == 1 && first->pieces == 1) {
    batch->input = piece_of(first, 0);
    /* A lone input that is already in the right memory is used where it lies. */
    if (to_gpu ? !from_host && batch->input.device == instance->device : from_host) return;
  }
  batch->input = to_gpu ? buffer_pooled(instance, GPU, batch->bytes) : buffer_new(CPU, 0, batch->bytes);
  if (to_gpu && from_host && first->settings.stage_input) {
    struct buffer staging = buffer_pooled(instance, PINNED, batch->bytes);
    gather(batch, staging);
    buffer_copy(batch->input, staging);
    buffer_free(instance, staging);
  } else {
    gather(batch, batch->input);
  }
}
