/* Looks at the values of a tensor on the host. Only counts come of it. A stub that no tap leads calls this too. */
#ifndef TENSORHOP_LOOKS_H
#define TENSORHOP_LOOKS_H

#include "triton.h"

#include <sys/uio.h>

/* An input from a frontend can lie in several pieces. */
struct host_tensor {
  text name;
  const int64_t *shape;
  const struct iovec *pieces;
  u64 rank, piece_count, dtype;
};

/* looks.py's Look, which says what each is. */
struct look {
  u64 floats, partly, nans, above, below;
  u64 mask, rows, zeros, fewest_zeros, most_zeros, filled;
  u64 lengths, longest;
};

/* `id` stands for a client's request, in all the tensors that it leads to. */
__attribute__((visibility("default"))) void tensorhop_begin_looks(u64 id, u64 now_ns);
/* `number` counts the request's inputs, or its outputs. Returns 0 if there is nothing to say. */
__attribute__((visibility("default"))) int tensorhop_look(const struct host_tensor *tensor, u64 id, u64 number,
                                                          int has_companion, struct look *look);

#endif
