/* The output phase: asks for each Y in the memory where the result lies, and copies it to wherever it is given. */
#include "native.h"

/* Sets item->output, which stays empty for a response without Y. */
Error *output_add(Response *response, struct item *item, struct buffer source) {
  const char *fault = item->settings.output;
  Output *output;
  void *data = NULL;
  item->output = (struct buffer){0};
  if (!item->wants_output || is(fault, "missing")) return NULL;
  item->shape[item->rank] = 1;
  int dtype = is(fault, "wrong_dtype") ? TYPE_INT32 : TYPE_FP32;
  Error *error =
      TRITONBACKEND_ResponseOutput(response, &output, "Y", dtype, item->shape, item->rank + is(fault, "wrong_shape"));
  if (!error) error = TRITONBACKEND_OutputBuffer(output, &data, source.bytes, &source.memory, &source.device);
  if (!error) item->output = (struct buffer){data, source.bytes, source.memory, source.device, BORROWED};
  return error;
}

static bool is_staged(struct batch *batch, struct item *item) {
  return batch->items->settings.stage_output && batch->result.memory == GPU && item->output.bytes &&
         item->output.memory == CPU;
}

/* Neighbours that go to pageable memory are downloaded together, into one pinned buffer. */
static void write_staged(struct batch *batch) {
  struct item *end = batch->items + batch->count;
  for (struct item *first = batch->items, *next; first < end; first = next) {
    uint64_t bytes = 0;
    for (next = first; next < end && is_staged(batch, next); next++) bytes += next->bytes;
    if (!bytes) {
      next++;
      continue;
    }
    struct buffer staging = buffer_pooled(batch->instance, PINNED, bytes);
    buffer_copy(staging, buffer_slice(batch->result, first->offset, bytes));
    for (struct item *item = first; item < next; item++)
      buffer_copy(item->output, buffer_slice(staging, item->offset - first->offset, item->bytes));
    buffer_free(batch->instance, staging);
  }
}

void outputs_write(struct batch *batch) {
  EACH(item, batch) {
    struct buffer source = buffer_slice(batch->result, item->offset, item->bytes);
    if (!item->failed && item->settings.stream >= 0) item->stream = stream_new(batch->instance, item, source);
    if (!item->response) continue;
    fail_item(item, output_add(item->response, item, source));
    if (item->output.bytes && !is_staged(batch, item)) buffer_copy(item->output, source);
  }
  write_staged(batch);
}
