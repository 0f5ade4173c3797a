/* Model instances: which requests each has open, and whether it has a mixin that the tap leads. */
#include "tap.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { INSTANCES = 16384 };

__thread struct instance *executing_instance;
static __thread struct instance *opening;
static u64 handles[INSTANCES], allocators[INSTANCES], allocator_owners[INSTANCES];
static struct instance instances[INSTANCES];

/* triton/lead.py writes this file while its instance initialises. */
static int lead_file(void *handle, char *path, size_t size, text *model_name, text *name) {
  void *model;
  u64 version;
  char digits[24];
  if (!succeeded(BACKEND(ModelInstanceModel)(handle, &model)) || !succeeded(BACKEND(ModelName)(model, model_name)) ||
      !succeeded(BACKEND(ModelVersion)(model, &version)) || !succeeded(BACKEND(ModelInstanceName)(handle, name)))
    return 0;
  snprintf(digits, sizeof digits, "%" PRIu64, version);
  snprintf(path, size, "%s/%016" PRIx64 ".lead", server_folder,
           hash_text(hash_text(hash_text(0, *model_name), digits), *name));
  return 1;
}

struct instance *instance_open(void *handle) {
  char path[PATH_MAX + 32];
  text model_name, name;
  int kind = 0;
  int32_t device = 0;
  if (!is_on() || !lead_file(handle, path, sizeof path, &model_name, &name)) return NULL;
  int slot = slot_claim(handles, INSTANCES, (uintptr_t)handle);
  if (slot < 0) return turn_off("The server has too many model instances", ""), NULL;
  unlink(path);
  succeeded(BACKEND(ModelInstanceKind)(handle, &kind));
  succeeded(BACKEND(ModelInstanceDeviceId)(handle, &device));
  struct instance *instance = &instances[slot];
  instance->model = model_number(model_name, 1), instance->kind = kind, instance->device = device;
  instance->name = name;
  SET(instance->led, 0), SET(instance->idle_since_ns, 0), SET(instance->allocator, 0);
  return opening = instance;
}

/* The file says whether the model streams, and then the weight of its sampled requests. */
void instance_opened(void *handle, struct instance *instance) {
  char path[PATH_MAX + 32];
  text model_name, name;
  u64 decoupled, sample;
  opening = NULL;
  FILE *file = instance && lead_file(handle, path, sizeof path, &model_name, &name) ? fopen(path, "re") : NULL;
  if (!file) return;
  if (fscanf(file, "%" SCNu64 " %" SCNu64, &decoupled, &sample) == 2) {
    set_sample(instance->model, sample);
    SET(instance->led, decoupled ? LED_STREAMING : LED);
  }
  fclose(file);
  unlink(path);
}

void instance_close(void *handle) {
  int slot = slot_find(handles, INSTANCES, (uintptr_t)handle);
  if (slot < 0) return;
  slot_free(allocators, slot_find(allocators, INSTANCES, GET(instances[slot].allocator)));
  slot_free(handles, slot);
}

struct instance *instance_of(void *handle) {
  int slot = slot_find(handles, INSTANCES, (uintptr_t)handle);
  return slot < 0 ? NULL : &instances[slot];
}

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
  struct node *node = open == 1 ? node_find(GET(instance->open_ids)) : NULL;
  if (node && GET(node->instance) == (u64)(instance - instances + 1)) return node;
  node_drop(node);
  node = open <= GET(instance->batch_size) ? node_find(GET(instance->executing)) : NULL;
  if (node) *flags |= PARENT_GUESSED;
  return node;
}
