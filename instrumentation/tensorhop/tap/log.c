/* Writes a tree's records, each linked to the one before, and tells the collector of the trees to report. */
#include "tap.h"

enum { MAX_RANK = 64, MAX_INPUTS = 1000, MAX_UNSAMPLED_PER_SECOND = 1000 };

u64 log_write(struct node *node, enum record_kind kind, u64 at_ns, const u64 *words, size_t count, text value) {
  size_t text_bytes = value ? strnlen(value, TEXT_BYTES) : 0;
  u64 position = ADD(shared->log_written, (sizeof(struct record) + count * sizeof *words + text_bytes + 7) & ~7ull);
  struct record *record = (struct record *)(shared->log + position % LOG_BYTES);
  u64 *chain = &root_of(node)->chain, previous = GET(*chain);
  *record = (struct record){position, previous, node->id, at_ns, kind, count, text_bytes};
  if (count) memcpy(record + 1, words, count * sizeof *words);
  if (text_bytes) memcpy((u64 *)(record + 1) + count, value, text_bytes);
  while (!SWAP(*chain, previous, position)) record->previous = previous;
  return position;
}

u64 log_tensor(struct node *node, enum record_kind kind, u64 at_ns, const u64 *words, size_t count, text name,
               const int64_t *shape, u64 rank) {
  u64 all[MAX_WORDS];
  memcpy(all, words, count * sizeof *words);
  for (u64 axis = 0; axis < rank && axis < MAX_RANK; axis++) all[count++] = shape[axis];
  return log_write(node, kind, at_ns, all, count, name);
}

void log_began(struct node *node, u64 version, u64 call_id, text request_id) {
  log_write(node, BEGAN, node->arrived_ns,
            WORDS(shared->nodes[node->parent].id, node->model, node->caller, node->weight, version, call_id),
            request_id);
}

void log_inputs(struct node *node, void *request, u64 at_ns) {
  u32 count = 0;
  succeeded(BACKEND(RequestInputCount)(request, &count));
  for (u32 i = 0; i < count && i < MAX_INPUTS; i++) {
    void *input;
    const void *address = NULL;
    const int64_t *shape;
    text name;
    int dtype, memory = MEMORY_CPU;
    int64_t device = 0;
    u32 rank, buffers;
    u64 bytes, first_bytes;
    if (!succeeded(BACKEND(RequestInputByIndex)(request, i, &input)) ||
        !succeeded(BACKEND(InputProperties)(input, &name, &dtype, &shape, &rank, &bytes, &buffers)))
      continue;
    if (buffers) succeeded(BACKEND(InputBuffer)(input, 0, &address, &first_bytes, &memory, &device));
    log_tensor(node, INPUT, at_ns,
               WORDS(dtype, (uintptr_t)address, bytes, memory, device, is_in_client_region(address)), name, shape,
               rank);
    if (node->weight) look_at_input(node, input, i, count);
  }
}

/* A model that fails on every request must not keep the collector as busy as itself. */
static int is_within_limit(void) {
  static u64 second, used;
  u64 now = now_ns() / 1000000000, known = GET(second);
  if (now > known && SWAP(second, known, now)) SET(used, 0);
  return ADD(used, 1) < MAX_UNSAMPLED_PER_SECOND;
}

void log_report(struct node *root) {
  if (!root->weight && !HAS(root, KEEP)) return;
  if (!root->weight && !is_within_limit()) return (void)ADD(shared->over_limit, 1);
  u64 written = GET(shared->notices_written);
  do {
    if ((int64_t)(written - GET(shared->notices_read)) >= NOTICES) return (void)ADD(shared->ring_full, 1);
  } while (!SWAP(shared->notices_written, written, written + 1));
  SET(shared->notices[written % NOTICES], GET(root->chain));
}
