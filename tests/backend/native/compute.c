/* The compute phase: makes a batch's result from its input, with the copies that a framework would make. */
#include "native.h"

enum { POLL_US = 1000 };

static void move_result(struct batch *batch, Memory memory) {
  struct buffer moved = buffer_clone(batch->result, memory, batch->instance->device);
  buffer_free(batch->instance, batch->result);
  batch->result = moved;
}

bool should_fail(struct item *item, struct buffer data) {
  float first = 0;
  if (is(item->settings.fail, "negative") && data.bytes)
    buffer_copy((struct buffer){.data = (char *)&first}, buffer_slice(data, 0, sizeof first));
  return first < 0 || is(item->settings.fail, "response");
}

/* ONNX Runtime asks Triton where the output will go, and has the session put it there. */
static bool output_goes_to_host(struct batch *batch) {
  Memory memory = GPU;
  int64_t device = batch->instance->device;
  Request *request = batch->items->request;
  return !succeeded(TRITONBACKEND_RequestOutputBufferProperties(request, "Y", NULL, &memory, &device)) || memory != GPU;
}

static void compute_on_gpu(struct batch *batch) {
  const struct settings *settings = &batch->items->settings;
  if (batch->result.memory != GPU) {
    /* The upload, and then the kernels: the copy that stood for them was made on the host. */
    move_result(batch, GPU);
    move_result(batch, GPU);
  }
  if (settings->cpu_operation) {
    move_result(batch, CPU);
    move_result(batch, GPU);
  }
  if (settings->ends_on_cpu || (settings->onnx && output_goes_to_host(batch))) move_result(batch, CPU);
}

void compute(struct batch *batch) {
  /* This copy stands for the kernels, whose result has another address than their input. */
  batch->result = buffer_clone(batch->input, batch->input.memory, batch->input.device);
  if (batch->instance->on_gpu) compute_on_gpu(batch);
  EACH(item, batch) {
    struct buffer data = buffer_slice(batch->result, item->offset, item->bytes);
    if (!item->failed && *item->settings.call) fail_item(item, call_model(batch->instance, item, data));
    if (!item->failed && item->settings.stream < 0 && should_fail(item, data))
      fail_item(item, TRITONSERVER_ErrorNew(ERROR_INTERNAL, "native: failed as asked"));
  }
}

static void fail_if_cancelled(struct item *item) {
  bool cancelled;
  MUST(TRITONBACKEND_RequestIsCancelled(item->request, &cancelled));
  if (cancelled) fail_item(item, TRITONSERVER_ErrorNew(ERROR_CANCELLED, "native: cancelled"));
}

/* A batch takes as long as the slowest of its requests that nobody has cancelled. */
void compute_wait(struct batch *batch) {
  for (uint64_t start = now_ns();;) {
    int64_t delay = 0;
    bool polling = false;
    EACH(item, batch) {
      if (item->settings.cancellable && !item->failed) fail_if_cancelled(item);
      if (item->settings.cancellable && item->failed) continue;
      polling |= item->settings.cancellable != 0;
      if (item->settings.delay > delay) delay = item->settings.delay;
    }
    int64_t left = delay - (int64_t)(now_ns() - start) / 1000;
    if (left <= 0) return;
    sleep_us(polling && left > POLL_US ? POLL_US : left);
  }
}
