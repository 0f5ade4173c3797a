/* Fixed tables that need no lock, and in one of them which request each of Triton's pointers belongs to. */
#include "tap.h"

enum { PROBES = 32, POINTERS = 4 * NODES };

static u64 pointers[POINTERS], pointer_nodes[POINTERS];

static u32 first_slot(u64 key, u32 size) { return (key * 0x9E3779B97F4A7C15ull >> 32) % size; }

int slot_claim(u64 *keys, u32 size, u64 key) {
  for (u32 i = 0, slot = first_slot(key, size); i < PROBES; i++, slot = (slot + 1) % size) {
    u64 vacant = 0;
    if (!GET(keys[slot]) && SWAP(keys[slot], vacant, key)) return slot;
  }
  return -1;
}

int slot_find(u64 *keys, u32 size, u64 key) {
  for (u32 i = 0, slot = first_slot(key, size); key && i < PROBES; i++, slot = (slot + 1) % size)
    if (GET(keys[slot]) == key) return slot;
  return -1;
}

/* FNV-1a, with the final 0 byte. Begin with a hash of 0. triton/lead.py has the same. */
u64 hash_text(u64 hash, text value) {
  if (!hash) hash = 0xCBF29CE484222325ull;
  do hash = (hash ^ (unsigned char)*value) * 0x100000001B3ull;
  while (*value++);
  return hash;
}

static int vacate(int slot, u64 id) {
  if (!id || !SWAP(pointer_nodes[slot], id, 0)) return 0;
  SET(pointers[slot], 0);
  return 1;
}

struct node *unbind_pointer(const void *pointer) {
  int slot = slot_find(pointers, POINTERS, (uintptr_t)pointer);
  u64 id = slot < 0 ? 0 : GET(pointer_nodes[slot]);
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
  int slot = slot_find(pointers, POINTERS, (uintptr_t)pointer);
  return slot < 0 ? NULL : node_find(GET(pointer_nodes[slot]));
}

void forget_dead_pointers(void) {
  for (int slot = 0; slot < POINTERS; slot++) {
    u64 id = GET(pointer_nodes[slot]);
    if (id && slot_find(shared->node_ids, NODES, id) < 0) vacate(slot, id);
  }
}
