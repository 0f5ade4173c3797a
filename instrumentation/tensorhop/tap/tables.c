/* Fixed tables that need no lock, and in one of them which request each of Triton's pointers belongs to. */
#include "tap.h"

enum { PROBES = 32, POINTERS = 4 * NODES };
/* Most servers have few requests open. Keys spread over a whole table would cost each of them dozens of cache misses,
 * so a key first tries one of a few lines at the table's start. */
enum { LINES = 16, LINE_SLOTS = 8, NEAR_SLOTS = LINES * LINE_SLOTS, FAR_COUNTS = 512 };

static u64 pointers[POINTERS], pointer_nodes[POINTERS];
/* How many keys of each hash had to go further. Tables share these, which can only cause a needless search. */
static u32 far_keys[FAR_COUNTS];

static u32 hash_of(u64 key) { return key * 0x9E3779B97F4A7C15ull >> 32; }

static u32 *far_count(u64 key) { return &far_keys[hash_of(key) % FAR_COUNTS]; }

static u32 slot_to_try(u64 key, u32 size, u32 attempt) {
  u32 hash = hash_of(key);
  return attempt < LINE_SLOTS ? hash % LINES * LINE_SLOTS + attempt
                              : NEAR_SLOTS + ((u64)hash + attempt) % (size - NEAR_SLOTS);
}

int slot_claim(u64 *keys, u32 size, u64 key) {
  for (u32 attempt = 0; attempt < LINE_SLOTS + PROBES; attempt++) {
    u32 slot = slot_to_try(key, size, attempt);
    u64 vacant = 0;
    if (attempt == LINE_SLOTS) ADD(*far_count(key), 1);
    if (!GET(keys[slot]) && SWAP(keys[slot], vacant, key)) return slot;
  }
  ADD(*far_count(key), -1);
  return -1;
}

int slot_find(u64 *keys, u32 size, u64 key) {
  for (u32 attempt = 0; key && attempt < LINE_SLOTS + PROBES; attempt++) {
    if (attempt == LINE_SLOTS && !GET(*far_count(key))) break;
    u32 slot = slot_to_try(key, size, attempt);
    if (GET(keys[slot]) == key) return slot;
  }
  return -1;
}

void slot_free(u64 *keys, int slot) {
  u64 key = slot < 0 ? 0 : __atomic_exchange_n(&keys[slot], 0, __ATOMIC_ACQ_REL);
  if (key && slot >= NEAR_SLOTS) ADD(*far_count(key), -1);
}

/* How far a table of this size need be searched for every key. One that is added meanwhile may be missed. */
u32 slots_in_use(u32 size) {
  for (int i = 0; i < FAR_COUNTS; i++)
    if (GET(far_keys[i])) return size;
  return NEAR_SLOTS;
}

/* FNV-1a, with the final 0 byte. Begin with a hash of 0. */
u64 hash_text(u64 hash, text value) {
  if (!hash) hash = 0xCBF29CE484222325ull;
  do hash = (hash ^ (unsigned char)*value) * 0x100000001B3ull;
  while (*value++);
  return hash;
}

static int vacate(int slot, u64 id) {
  if (!id || !SWAP(pointer_nodes[slot], id, 0)) return 0;
  slot_free(pointers, slot);
  return 1;
}

/* The slot may have gone to another pointer since it was found. */
static u64 id_at(int slot, const void *pointer) {
  u64 id = slot < 0 ? 0 : GET(pointer_nodes[slot]);
  return id && GET(pointers[slot]) == (uintptr_t)pointer ? id : 0;
}

struct node *unbind_pointer(const void *pointer) {
  int slot = slot_find(pointers, POINTERS, (uintptr_t)pointer);
  u64 id = id_at(slot, pointer);
  return vacate(slot, id) ? node_find(id) : NULL;
}

/* A pointer holds no node: backends leak their response factories. */
int bind_pointer(const void *pointer, struct node *node) {
  node_drop(unbind_pointer(pointer));
  int slot = pointer ? slot_claim(pointers, POINTERS, (uintptr_t)pointer) : -1;
  if (slot >= 0) SET(pointer_nodes[slot], node->id);
  return slot >= 0;
}

struct node *bound_node(const void *pointer) {
  return node_find(id_at(slot_find(pointers, POINTERS, (uintptr_t)pointer), pointer));
}

void forget_dead_pointers(void) {
  for (int slot = 0, end = slots_in_use(POINTERS); slot < end; slot++) {
    u64 id = GET(pointer_nodes[slot]);
    if (id && slot_find(shared->node_ids, NODES, id) < 0) vacate(slot, id);
  }
}
