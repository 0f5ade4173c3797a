/* Runs a batch in the order that the ONNX Runtime, PyTorch and TensorRT backends share: make every response, collect
 * the inputs, compute, write the outputs, send every response, report and release each request, report the batch. */
#include "native.h"

static struct batch *batch_new(struct instance *instance, Request **requests, uint32_t count) {
  struct batch *batch = calloc(1, sizeof *batch + count * sizeof *batch->items);
  batch->start = now_ns();
  batch->instance = instance;
  batch->count = count;
  EACH(item, batch) {
    uint32_t outputs;
    item->request = *requests++;
    item->settings = settings_of_request(item->request, instance->settings);
    inputs_describe(item);
    MUST(TRITONBACKEND_RequestOutputCount(item->request, &outputs));
    item->wants_output = outputs;
    item->offset = batch->bytes;
    batch->bytes += item->bytes;
    batch->size += instance->batches ? item->shape[0] : 1;
  }
  return batch;
}

static void make_responses(struct batch *batch) {
  EACH(item, batch) {
    item->rescheduled = needs_another_round(batch->instance, item);
    if (item->rescheduled) item->settings.stream = -1;
    /* Only a decoupled model may respond in a round before the last. */
    if (item->settings.stream < 0 && (!item->rescheduled || batch->instance->decoupled))
      MUST(TRITONBACKEND_ResponseNew(&item->response, item->request));
  }
}

static void release(struct item *item) {
  /* Triton refuses to reschedule outside an iterative sequence, and the request is then still the backend's. */
  if (item->rescheduled) fail_item(item, TRITONBACKEND_RequestRelease(item->request, RELEASE_RESCHEDULE));
  if (!item->rescheduled) MUST(TRITONBACKEND_RequestRelease(item->request, RELEASE_ALL));
}

static void finish(struct batch *batch) {
  struct instance *instance = batch->instance;
  bool any_succeeded = false;
  batch->end = now_ns();
  EACH(item, batch) {
    if (item->response) send_response(item->response, item->rescheduled ? 0 : FINAL, NULL);
    item->response = NULL;
  }
  EACH(item, batch) {
    any_succeeded |= !item->failed;
    if (!item->settings.no_statistics)
      MUST(TRITONBACKEND_ModelInstanceReportStatistics(instance->handle, item->request, !item->failed, batch->start,
                                                       batch->inputs_done, batch->outputs_begun, batch->end));
    release(item);
    if (item->stream) worker_start(instance, stream_run, item->stream);
  }
  if (any_succeeded && !batch->items->settings.no_statistics)
    MUST(TRITONBACKEND_ModelInstanceReportBatchStatistics(instance->handle, batch->size, batch->start,
                                                          batch->inputs_done, batch->outputs_begun, batch->end));
  buffer_free(instance, batch->input);
  buffer_free(instance, batch->result);
  free(batch);
}

static void wait_and_finish(void *given) {
  struct batch *batch = given;
  compute_wait(batch);
  batch->outputs_begun = now_ns();
  finish(batch);
}

static void collect_inputs(void *batch) { inputs_collect(batch); }

EXPORT Error *TRITONBACKEND_ModelInstanceExecute(Instance *handle, Request **requests, uint32_t count) {
  void *instance;
  MUST(TRITONBACKEND_ModelInstanceState(handle, &instance));
  struct batch *batch = batch_new(instance, requests, count);
  EACH(item, batch) {
    if (!is(item->settings.fail, "execute")) continue;
    free(batch);
    return TRITONSERVER_ErrorNew(ERROR_INTERNAL, "native: Execute failed as asked");
  }
  make_responses(batch);
  if (batch->items->settings.input_thread) {
    worker_start(instance, collect_inputs, batch);
    workers_wait(instance, 0);
  } else {
    inputs_collect(batch);
  }
  batch->inputs_done = now_ns();
  compute(batch);
  if (batch->items->settings.complete_later) {
    /* TensorRT asks for its output buffers and queues their copies while the GPU still computes, so those calls come
     * before the time that it reports for the outputs. It takes one more batch while the last is under way. */
    outputs_write(batch);
    worker_start(instance, wait_and_finish, batch);
    workers_wait(instance, 1);
    return NULL;
  }
  compute_wait(batch);
  batch->outputs_begun = now_ns();
  outputs_write(batch);
  finish(batch);
  return NULL;
}
