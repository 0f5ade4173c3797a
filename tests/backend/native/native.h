/* A Triton backend for tests, which gives Y = X. tests/support/native.py describes its settings. */
#ifndef NATIVE_H
#define NATIVE_H

#include "triton.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))
#define MUST(call) must(call, #call)

enum { MAX_RANK = 8, WORD_BYTES = 64 };

struct settings {
  int64_t delay, cancellable, complete_later, no_statistics, reschedule, stream, gap, pass_trace;
  int64_t stage_input, stage_output, cpu_operation, ends_on_cpu, starts_on_cpu, onnx, input_thread;
  char fail[WORD_BYTES], final[WORD_BYTES], output[WORD_BYTES], call[WORD_BYTES];
};

struct buffer {
  char *data;
  uint64_t bytes;
  Memory memory;
  int64_t device;
  enum { BORROWED, OWN, POOLED } owner;
};

struct instance {
  Instance *handle;
  Server *server;
  MemoryManager *pools;
  Allocator *allocator;
  struct settings settings;
  bool on_gpu, batches, decoupled;
  int32_t device;
  struct round *rounds;
  pthread_mutex_t lock;
  pthread_cond_t worker_ended;
  int workers;
};

/* A request, whose data lies at `offset` in each of its batch's buffers. */
struct item {
  Request *request;
  Response *response;
  Input *input;
  struct settings settings;
  int64_t shape[MAX_RANK + 1];
  uint32_t rank, pieces;
  uint64_t offset, bytes;
  bool failed, rescheduled, wants_output;
  struct buffer output;
  struct stream *stream;
};

struct batch {
  struct instance *instance;
  struct buffer input, result;
  uint64_t bytes, size, start, inputs_done, outputs_begun, end;
  uint32_t count;
  struct item items[];
};

#define EACH(item, batch) for (struct item *item = (batch)->items; item < (batch)->items + (batch)->count; item++)

static inline bool is(const char *setting, const char *word) { return !strcmp(setting, word); }

/* errors.c */
void must(Error *error, const char *call);
bool succeeded(Error *error);
void send_response(Response *response, uint32_t flags, Error *error);
void fail_item(struct item *item, Error *error);

/* settings.c */
struct settings settings_of_config(const char *json);
struct settings settings_of_request(Request *request, struct settings defaults);

/* driver.c */
bool driver_load(void);
void *driver_allocate(int64_t device, uint64_t bytes);
void driver_free(int64_t device, void *data);
void driver_copy(struct buffer target, struct buffer source);

/* buffers.c */
struct buffer buffer_new(Memory memory, int64_t device, uint64_t bytes);
struct buffer buffer_pooled(struct instance *instance, Memory memory, uint64_t bytes);
struct buffer buffer_slice(struct buffer whole, uint64_t offset, uint64_t bytes);
struct buffer buffer_clone(struct buffer source, Memory memory, int64_t device);
void buffer_copy(struct buffer target, struct buffer source);
void buffer_free(struct instance *instance, struct buffer buffer);

/* workers.c */
uint64_t now_ns(void);
void sleep_us(int64_t microseconds);
void worker_start(struct instance *instance, void (*work)(void *), void *argument);
void workers_wait(struct instance *instance, int at_most);

/* inputs.c */
void inputs_describe(struct item *item);
void inputs_collect(struct batch *batch);

/* compute.c */
void compute(struct batch *batch);
void compute_wait(struct batch *batch);
bool should_fail(struct item *item, struct buffer data);

/* call.c */
Allocator *call_allocator(void);
Error *call_model(struct instance *instance, struct item *item, struct buffer data);

/* outputs.c */
Error *output_add(Response *response, struct item *item, struct buffer source);
void outputs_write(struct batch *batch);

/* stream.c */
struct stream *stream_new(struct instance *instance, struct item *item, struct buffer data);
void stream_run(void *stream);

/* rounds.c */
bool needs_another_round(struct instance *instance, struct item *item);
void rounds_free(struct instance *instance);

#endif
