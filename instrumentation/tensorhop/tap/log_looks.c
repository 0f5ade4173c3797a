/* Has the tensors of a sampled request looked at, where they lie on the host anyway, and logs the counts. */
#include "tap.h"

#include "looks.h"

enum { MAX_PIECES = 256 };

/* `response` is NULL for an input. */
static void log_look(struct node *node, const struct host_tensor *tensor, u64 number, int has_companion, void *response) {
  struct {
    u64 response;
    struct look look;
  } words = {.response = (uintptr_t)response};
  if (tensorhop_look(tensor, root_of(node)->id, number, has_companion, &words.look))
    log_write(node, LOOK, 0, (u64 *)&words, sizeof words / sizeof(u64), tensor->name);
}

void look_at_input(struct node *node, void *input, u32 number, u32 count) {
  struct iovec pieces[MAX_PIECES];
  struct host_tensor tensor = {.pieces = pieces};
  int dtype;
  u32 rank, buffers;
  if (!GET(shared->looks) || !succeeded(BACKEND(InputProperties)(input, &tensor.name, &dtype, &tensor.shape, &rank, NULL, &buffers)))
    return;
  if (node == root_of(node) && !number) tensorhop_begin_looks(node->id, node->arrived_ns);
  for (tensor.dtype = dtype, tensor.rank = rank; tensor.piece_count < buffers; tensor.piece_count++) {
    const void *address;
    u64 bytes;
    int memory = MEMORY_CPU;
    int64_t device = 0;
    if (tensor.piece_count == MAX_PIECES ||
        !succeeded(BACKEND(InputBuffer)(input, tensor.piece_count, &address, &bytes, &memory, &device)) ||
        memory == MEMORY_GPU)
      return;
    pieces[tensor.piece_count] = (struct iovec){(void *)address, bytes};
  }
  log_look(node, &tensor, number, count > 1, NULL);
}

/* Call once its outputs have been counted, and before the response's own record. */
void look_at_outputs(struct node *node, void *response, u32 count) {
  u64 counted = GET(node->outputs), earlier = counted > count ? counted - count : 0;
  for (u32 i = 0; i < count && GET(shared->looks); i++) {
    struct iovec piece;
    struct host_tensor tensor = {.pieces = &piece, .piece_count = 1};
    void *user;
    int dtype, memory;
    int64_t device;
    if (!succeeded(SERVER(InferenceResponseOutput)(response, i, &tensor.name, &dtype, &tensor.shape, &tensor.rank,
                                                   (const void **)&piece.iov_base, &piece.iov_len, &memory, &device,
                                                   &user)))
      continue;
    tensor.dtype = dtype;
    if (memory != MEMORY_GPU && (piece.iov_base || !piece.iov_len)) log_look(node, &tensor, earlier + i, 0, response);
  }
}
