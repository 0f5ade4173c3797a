#include "tap.h"

#include "looks.h"

enum dtype { BOOL = 1, UINT8, UINT16, UINT32, UINT64, INT8, INT16, INT32, INT64, FP16, FP32, FP64, BYTES, BF16, DTYPES };
static const u64 widths[DTYPES] = {0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 0, 2};
static const u64 exponents[DTYPES] = {[FP16] = 0x7C00, [BF16] = 0x7F80, [FP32] = 0x7F800000, [FP64] = 0x7FFull << 52};
static const u64 ones[DTYPES] = {0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0x3C00, 0x3F800000, 0x3FFull << 52, 0, 0x3F80};

enum { BLOCK = 4096, SHORTEST_ROW = 8, MAX_ROWS = 64, MASK_PROBES = 4096, FILL_PROBES = 128, MAX_LENGTHS = 1024 };
enum { NO_MASK, ONES_FIRST, ZEROS_FIRST };
#define SECOND_NS 1000000000ull

/* Now and then one request gets a far larger budget, and sooner once something was found, to see where that began. */
static u64 thorough_id, thorough_ns, found_something;

void tensorhop_begin_looks(u64 id, u64 now) {
  u64 last = GET(thorough_ns);
  if (last && now < last + (GET(found_something) ? SECOND_NS : 10 * SECOND_NS)) return;
  if (SWAP(thorough_ns, last, now)) SET(thorough_id, id), SET(found_something, 0);
}

static u64 budget_of(u64 id, u64 number) {
  if (number < 8 && id == GET(thorough_id)) return 16 << 20;
  return number < 4 ? 128 << 10 : number < 64 ? 2 * BLOCK : 0;
}

static void copy_out(const struct host_tensor *tensor, u64 offset, u64 size, void *into) {
  for (const struct iovec *piece = tensor->pieces; size; piece++) {
    u64 skipped = offset < piece->iov_len ? offset : piece->iov_len, left = piece->iov_len - skipped;
    u64 taken = size < left ? size : left;
    if (taken) memcpy(into, (char *)piece->iov_base + skipped, taken);
    into = (char *)into + taken, size -= taken, offset -= skipped;
  }
}

static u64 element(const struct host_tensor *tensor, u64 index) {
  u64 bits = 0;
  copy_out(tensor, index * widths[tensor->dtype], widths[tensor->dtype], &bits);
  return bits;
}

/* An exponent of all ones carries into the sign's place when one is added, so a whole word is tested at once. */
static void count_in_block(const u64 *block, u64 words, u64 dtype, struct look *look) {
  u64 bits = 8 * widths[dtype], sign = 1ull << (bits - 1), exponent = exponents[dtype], lowest = exponent & -exponent;
  u64 lanes = UINT64_MAX / (2 * sign - 1), mask = exponent * lanes, one = lowest * lanes, carried = 0;
  for (u64 i = 0; i < words; i++) carried |= (block[i] & mask) + one;
  for (u64 i = 0; carried & sign * lanes && i < words; i++)
    for (u64 shift = 0; shift < 64; shift += bits) {
      u64 value = block[i] >> shift;
      if ((value & exponent) == exponent) ++*(value & (lowest - 1) ? &look->nans : value & sign ? &look->below : &look->above);
    }
}

/* Of a large tensor every n-th block is read, the same ones throughout a request and others in the next. */
static void count_non_finite(const struct host_tensor *tensor, u64 bytes, u64 budget, u64 id, struct look *look) {
  u64 block[BLOCK / 8], every = (bytes + budget - 1) / budget;
  for (u64 offset = (id * 0x9E3779B97F4A7C15ull >> 32) % every * BLOCK; offset < bytes; offset += every * BLOCK) {
    u64 size = bytes - offset < BLOCK ? bytes - offset : BLOCK;
    block[(size - 1) / 8] = 0;
    copy_out(tensor, offset, size, block);
    count_in_block(block, (size + 7) / 8, tensor->dtype, look);
    look->floats += size / widths[tensor->dtype];
  }
  look->partly = every > 1;
  if (look->nans || look->above) SET(found_something, 1);
}

/* Where a row of zeros and ones changes from one to the other. 0 if it holds anything else, or changes back. */
static u64 change_in_row(const struct host_tensor *tensor, u64 start, u64 length, u64 probes) {
  u64 first = element(tensor, start), other = ones[tensor->dtype] - first, before = 0, after = length;
  if (first && other) return 0;
  for (u64 probe = 1; probe < probes; probe++) {
    u64 place = probe * (length - 1) / (probes - 1), value = element(tensor, start + place);
    if (value == first && after == length) before = place;
    else if (value != other) return 0;
    else if (after == length) after = place;
  }
  while (before + 1 < after) {
    u64 middle = (before + after) / 2;
    *(element(tensor, start + middle) == first ? &before : &after) = middle;
  }
  return after;
}

static void read_mask(const struct host_tensor *tensor, u64 rows, u64 length, struct look *look) {
  u64 taken = rows < MAX_ROWS ? rows : MAX_ROWS, probes = length < MASK_PROBES / taken ? length : MASK_PROBES / taken;
  u64 mask = NO_MASK;
  look->fewest_zeros = length;
  for (u64 row = 0; row < taken; row++) {
    u64 start = row * rows / taken * length, change = change_in_row(tensor, start, length, probes);
    u64 order = element(tensor, start) ? ONES_FIRST : ZEROS_FIRST, zeros = order == ONES_FIRST ? length - change : change;
    if (!change || (change < length && mask && mask != order)) return;
    if (change < length) mask = order;
    look->zeros += zeros;
    if (zeros < look->fewest_zeros) look->fewest_zeros = zeros;
    if (zeros > look->most_zeros) look->most_zeros = zeros;
  }
  look->mask = mask ?: ONES_FIRST, look->rows = taken;
}

static void read_lengths(const struct host_tensor *tensor, u64 count, struct look *look) {
  for (u64 index = 0; index < count; index++) {
    u64 length = element(tensor, index);
    look->lengths += length;
    if (length > look->longest) look->longest = length;
  }
}

int tensorhop_look(const struct host_tensor *tensor, u64 id, u64 number, int has_companion, struct look *look) {
  u64 dtype = tensor->dtype, budget = budget_of(id, number), bytes = 0, count = 1;
  *look = (struct look){0};
  for (u64 piece = 0; piece < tensor->piece_count; piece++) bytes += tensor->pieces[piece].iov_len;
  for (u64 axis = 0; axis < tensor->rank; axis++)
    if (tensor->shape[axis] < 0 || __builtin_mul_overflow(count, tensor->shape[axis], &count)) return 0;
  if (dtype >= DTYPES || !widths[dtype] || !budget || count > bytes / widths[dtype]) return 0;
  if (exponents[dtype] && count) count_non_finite(tensor, count * widths[dtype], budget, id, look);
  if (!has_companion || !count) return exponents[dtype] != 0;
  u64 length = tensor->rank ? tensor->shape[tensor->rank - 1] : 1;
  if (!exponents[dtype] && count <= MAX_LENGTHS && strcasestr(tensor->name, "len")) read_lengths(tensor, count, look);
  if (length >= SHORTEST_ROW) read_mask(tensor, count / length, length, look);
  /* By the golden ratio, so that the probes fall evenly within the rows too, however many there are. */
  for (u64 probe = 1; length >= SHORTEST_ROW && !look->mask && probe <= FILL_PROBES; probe++) {
    u64 row = (probe - 1) * (count / length) / FILL_PROBES * length;
    u64 place = (unsigned __int128)(probe * 0x9E3779B97F4A7C15ull) * length >> 64;
    look->filled += element(tensor, row + place) == element(tensor, row + length - 1);
  }
  return 1;
}
