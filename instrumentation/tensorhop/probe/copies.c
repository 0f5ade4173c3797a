/* In a recorded request: reads what a call copies, passes the call on, and times it. */
#include "probe.h"

#include <errno.h>

/* Two events cost about 6 µs, which a smaller transfer would not outweigh. Within a GPU, bytes move 100 times as fast. */
enum { LARGE_BYTES = 64 << 10, LARGE_D2D_BYTES = 8 << 20, SCALAR_BYTES = 16, MAX_BATCH = 1024 };

struct call {
  struct copy common; /* the fields that all of its copies share */
  int current_gpu;    /* -1 until it has been asked for */
};

struct place {
  int on_gpu, is_pinned, gpu;
};

static struct place place_of(struct side side, struct call *call) {
  static const int attributes[] = {ATTRIBUTE_MEMORY_TYPE, ATTRIBUTE_DEVICE_ORDINAL};
  unsigned type = 0; /* It stays so for memory that CUDA does not know. */
  int gpu = -1;
  if (side.type != MEMORY_ARRAY) driver.cuPointerGetAttributes(2, attributes, (void *[]){&type, &gpu}, side.address);
  if (type == MEMORY_DEVICE && gpu >= 0 && side.type != MEMORY_HOST) return (struct place){1, 0, gpu};
  if (type == MEMORY_HOST || side.type == MEMORY_HOST || (side.type == MEMORY_UNIFIED && type != MEMORY_DEVICE))
    return (struct place){0, type == MEMORY_HOST, 0};
  if (call->current_gpu < 0 && driver.cuCtxGetDevice(&call->current_gpu)) call->current_gpu = 0;
  return (struct place){1, 0, call->current_gpu};
}

static struct copy copy_of(struct transfer transfer, struct call *call) {
  struct place from = place_of(transfer.source, call), to = place_of(transfer.target, call);
  struct copy copy = call->common;
  copy.bytes = transfer.bytes, copy.source = transfer.source.address, copy.target = transfer.target.address;
  copy.direction = from.on_gpu ? (!to.on_gpu ? D2H : from.gpu == to.gpu ? D2D : P2P) : to.on_gpu ? H2D : H2H;
  copy.pinned = from.is_pinned || to.is_pinned;
  copy.from_gpu = from.on_gpu ? from.gpu : to.gpu, copy.to_gpu = to.on_gpu ? to.gpu : from.gpu;
  return copy;
}

static int counts(const struct copy *copy) { return copy->bytes && copy->direction != H2H; }

static struct side side_at(unsigned type, u64 host, u64 device, u64 offset) {
  return (struct side){type, type == MEMORY_ARRAY ? 0 : (type == MEMORY_HOST ? host : device) + offset};
}

static struct side side_of_square(const struct memcpy_2d_side *side) {
  return side_at(side->type, side->host, side->device, side->y * side->pitch + side->x);
}

static struct side side_of_cube(const struct memcpy_3d_side *side) {
  return side_at(side->type, side->host, side->device, (side->z * side->height + side->y) * side->pitch + side->x);
}

struct transfer transfer_of_cube(const struct memcpy_3d *cube) {
  return (struct transfer){side_of_cube(&cube->target), side_of_cube(&cube->source),
                           cube->width * cube->height * cube->depth};
}

/* Of a call that makes one copy. */
static struct transfer transfer_of(const struct signature *signature, const u64 *given) {
  const struct memcpy_2d *square = (void *)given[0];
  u64 target = given[signature->target], source = given[signature->source];
  if (signature->shape == LINEAR)
    return (struct transfer){side_at(signature->target_type, target, target, 0),
                             side_at(signature->source_type, source, source, 0), given[signature->bytes]};
  if (!square) return (struct transfer){0};
  if (signature->shape == CUBE) return transfer_of_cube((void *)given[0]);
  return (struct transfer){side_of_square(&square->target), side_of_square(&square->source),
                           square->width * square->height};
}

static void lose(u64 copies) { __atomic_add_fetch(&ring->lost, copies, __ATOMIC_RELAXED); }

/* The driver runs the copies of a batch or a graph in any order, and beside each other, so none has a time. */
static void append_untimed(struct transfer transfer, void *call) {
  struct copy copy = copy_of(transfer, call);
  if (counts(&copy)) ring_append(&copy);
}

static void append_several(enum shape shape, const u64 *given, struct call *call) {
  if (shape == GRAPH_LAUNCH) return lose(!graphs_list(given[0], append_untimed, call));
  u64 count = given[shape == BATCH ? 3 : 0];
  for (u64 i = 0; i < count && i < MAX_BATCH; i++) {
    const u64 *targets = (void *)given[0], *sources = (void *)given[1], *sizes = (void *)given[2];
    const struct batch_operation *cube = shape == BATCH ? NULL : (struct batch_operation *)given[1] + i;
    if (!cube)
      append_untimed((struct transfer){{MEMORY_UNIFIED, targets[i]}, {MEMORY_UNIFIED, sources[i]}, sizes[i]}, call);
    else if (cube->source.type == OPERAND_POINTER && cube->target.type == OPERAND_POINTER)
      append_untimed((struct transfer){{MEMORY_UNIFIED, cube->target.address}, {MEMORY_UNIFIED, cube->source.address},
                                       cube->width * cube->height * cube->depth}, call);
    else
      lose(1); /* With an array, its size is in that array's elements. */
  }
  if (count > MAX_BATCH) lose(count - MAX_BATCH);
}

/* Another thread may be capturing a graph, and unless this one says that it has no part in that, our calls would end it. */
static void exchange_capture_mode(int *mode) { driver.cuThreadExchangeStreamCaptureMode(mode); }

/* Where the host waits for a copy, or is about to, its clock cannot tell the transfer from earlier kernels. */
static int needs_events(const struct copy *copy, int is_awaited, void *stream) {
  u64 large = copy->direction == D2D ? LARGE_D2D_BYTES : LARGE_BYTES;
  return counts(copy) && (copy->bytes >= large || (is_awaited && driver.cuStreamQuery(stream) == NOT_READY));
}

int copies_record(const struct signature *signature, int per_thread, function real, const u64 *given) {
  void *named = signature->stream < 0 ? NULL : (void *)given[signature->stream];
  void *stream = named ?: per_thread ? STREAM_PER_THREAD : STREAM_LEGACY;
  int saved_errno = errno, is_captured = 0, mode = CAPTURE_RELAXED, is_single = signature->shape < BATCH;
  struct call call = {.common.thread = pthread_self(), .current_gpu = -1};
  struct pending *pending = NULL;
  struct copy copy = {0};
  int waits = 0, is_awaited = 0, wants_events = 0, has_events = 0;

  /* A captured copy is made, and recorded, each time that its graph is launched. */
  driver.cuStreamIsCapturing(stream, &is_captured);
  if (!is_captured) {
    call.common.stack = frames_stack_number();
    pending = pending_begin(&call.common.call_start_ns);
  }
  if (pending && is_single) {
    copy = copy_of(transfer_of(signature, given), &call);
    waits = copy.direction != D2D && (signature->stream < 0 || (copy.direction == D2H && !copy.pinned));
    is_awaited = waits || copy.direction == D2H;
    exchange_capture_mode(&mode);
    wants_events = needs_events(&copy, is_awaited, stream);
    has_events = wants_events && pending_time_from(pending, stream);
    exchange_capture_mode(&mode);
  }
  u64 start_ns = now_ns();
  errno = saved_errno;
  int result = real(given[0], given[1], given[2], given[3], given[4], given[5], given[6], given[7], given[8]);
  saved_errno = errno;
  copy.call_end_ns = call.common.call_end_ns = now_ns();
  if (has_events && !result) {
    exchange_capture_mode(&mode);
    has_events = pending_time_until(pending, stream);
    exchange_capture_mode(&mode);
  }

  int is_made = !result && !is_captured;
  if (is_made && !pending) lose(1);
  if (is_made && pending && !is_single) append_several(signature->shape, given, &call);
  is_made = is_made && pending && counts(&copy);
  /* Only a mixin has tensors to compare content with. A download to pinned memory may not be complete yet. */
  if (is_made && signature->shape == LINEAR && GET(ring->owner) == OWNER_MIXIN) {
    if (copy.direction == H2D) copy.fingerprint = tensorhop_probe_fingerprint(copy.source, copy.bytes);
    if (copy.direction == D2H && waits && copy.bytes > SCALAR_BYTES)
      copy.fingerprint = tensorhop_probe_fingerprint(copy.target, copy.bytes);
  }
  if (!wants_events) {
    /* A start at the very time of the call says that the wait for earlier kernels is not known. */
    copy.start_ns = is_awaited ? start_ns : copy.call_start_ns;
    copy.end_ns = copy.start_ns + (copy.call_end_ns - start_ns);
  }
  if (is_made && !has_events) ring_append(&copy);
  if (pending) pending_end(pending, is_made && has_events ? &copy : NULL, waits && copy.direction == D2H);
  errno = saved_errno;
  return result;
}
