/* Model instances: which requests each has open, and whether it has a mixin that the tap leads. */
#include "tap.h"

enum { INSTANCES = 16384, BATCHES_TO_LEARN = 32 };

__thread struct instance *executing_instance;
static __thread struct instance *opening;
static u64 handles[INSTANCES], allocators[INSTANCES], allocator_owners[INSTANCES];
static struct instance instances[INSTANCES];

void instance_open(void *handle, struct awaited_lead *lead) {
  void *model;
  text name;
  int kind = 0;
  int32_t device = 0;
  if (!is_on() || !succeeded(BACKEND(ModelInstanceModel)(handle, &model)) ||
      !succeeded(BACKEND(ModelName)(model, &lead->model)) || !succeeded(BACKEND(ModelVersion)(model, &lead->version)) ||
      !succeeded(BACKEND(ModelInstanceName)(handle, &name)))
    return;
  int slot = slot_claim(handles, INSTANCES, (uintptr_t)handle);
  if (slot < 0) return turn_off("The server has too many model instances", "");
  succeeded(BACKEND(ModelInstanceKind)(handle, &kind));
  succeeded(BACKEND(ModelInstanceDeviceId)(handle, &device));
  struct instance *instance = opening = lead->instance = &instances[slot];
  instance->model = model_number(lead->model, 1), instance->kind = kind, instance->device = device;
  instance->name = name;
  SET(instance->led, 0), SET(instance->idle_since_ns, 0), SET(instance->allocator, 0);
  SET(instance->batches, 0), SET(instance->tells_apart, 0);
  leads_await(lead);
}

void instance_opened(struct awaited_lead *lead) {
  opening = NULL;
  if (!lead->instance) return;
  leads_stop_awaiting(lead);
  occupancy_load(lead->instance, 1);
}

void instance_close(void *handle) {
  int slot = slot_find(handles, INSTANCES, (uintptr_t)handle);
  if (slot < 0) return;
  occupancy_load(&instances[slot], -1);
  slot_free(allocators, slot_find(allocators, INSTANCES, GET(instances[slot].allocator)));
  slot_free(handles, slot);
}

struct instance *instance_of(void *handle) {
  int slot = slot_find(handles, INSTANCES, (uintptr_t)handle);
  return slot < 0 ? NULL : &instances[slot];
}

struct instance *instance_numbered(u64 number) { return &instances[number - 1]; }

/* The Python backend makes its BLS calls on other threads, with an allocator that each instance makes for itself. */
EXPORT error TRITONSERVER_ResponseAllocatorNew(void **allocator, void *allocate, void *release, void *start) {
  error failure = SERVER(ResponseAllocatorNew)(allocator, allocate, release, start);
  if (failure || !opening || GET(opening->allocator)) return failure;
  int slot = slot_claim(allocators, INSTANCES, (uintptr_t)*allocator);
  if (slot < 0) return NULL;
  SET(allocator_owners[slot], opening - instances);
  SET(opening->allocator, (uintptr_t)*allocator);
  return NULL;
}

struct instance *instance_of_allocator(void *allocator) {
  int slot = slot_find(allocators, INSTANCES, (uintptr_t)allocator);
  return slot < 0 ? NULL : &instances[GET(allocator_owners[slot])];
}

static void toggle(u64 number, struct node *node, int change) {
  if (!number) return;
  __atomic_fetch_xor(&instances[number - 1].open_ids, node->id, __ATOMIC_ACQ_REL);
  ADD(instances[number - 1].open, change);
}

/* Whether a mixin must be told the ids of requests that are not recorded, to say whose each call is. That costs Triton
 * and the stub more than all else that we do, and most batches make no call, or one for all of their requests. */
int instance_needs_names(struct instance *instance, u32 count) {
  if (GET(instance->led) == LED_STREAMING) return count > 1 || GET(instance->open);
  return count > 1 && (GET(instance->tells_apart) || ADD(instance->batches, 1) < BATCHES_TO_LEARN);
}

void instance_take(struct instance *instance, struct node *node) {
  u64 number = instance - instances + 1;
  toggle(number, node, 1);
  toggle(__atomic_exchange_n(&node->instance, number, __ATOMIC_ACQ_REL), node, -1);
}

void instance_let_go(struct node *node) { toggle(__atomic_exchange_n(&node->instance, 0, __ATOMIC_ACQ_REL), node, -1); }

/* With several open, it is certain only that the call is the instance's. One of them stands for it, and says so. */
struct node *instance_caller(struct instance *instance, u64 *flags) {
  u64 open = GET(instance->open);
  if (instance == executing_instance && GET(instance->batch_size) == 1) return node_find(GET(instance->executing));
  struct node *node = node_find(GET(*(open == 1 ? &instance->open_ids : &instance->unnamed)));
  if (node && GET(node->instance) == (u64)(instance - instances + 1)) return node;
  node_drop(node);
  node = open <= GET(instance->batch_size) ? node_find(GET(instance->executing)) : NULL;
  if (node) *flags |= PARENT_GUESSED;
  return node;
}
