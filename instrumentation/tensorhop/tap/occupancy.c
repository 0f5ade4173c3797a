/* How many of a model's instances are loaded, busy and blocked, and how many clients wait for it, added up over time. */
#include "tap.h"

/* A level is one word, so that its parts are never read apart: below, how many there are now; above, the sum of the
 * times at which one ended, less those at which one began. collector/occupancy.py makes nanoseconds of that. */
static uint16_t shift(u64 *level, int64_t change, u64 now) {
  return ADD(*level, change - (change * now << LEVEL_COUNT_BITS)) + change;
}

static int is_blocked(u64 activity) { return activity & EXECUTING && activity > EXECUTING; }

void occupancy_load(struct instance *instance, int change) {
  shift(&shared->models[instance->model].loaded, change, now_ns());
}

void occupancy_change(struct instance *instance, int change, u64 now) {
  struct model *model = &shared->models[instance->model];
  u64 before = ADD(instance->activity, change);
  int blocks = is_blocked(before + change) - is_blocked(before);
  if (change & EXECUTING) shift(&model->busy, change, now);
  if (blocks) shift(&model->blocked, blocks, now);
}

void occupancy_begin(struct node *node, struct node *parent) {
  struct model *model = &shared->models[node->model];
  if (!GET(model->first_ns)) SET(model->first_ns, node->arrived_ns);
  if (!HAS(node, STEP | CALLED)) {
    u64 clients = shift(&model->clients, 1, node->arrived_ns);
    if (clients > GET(model->most_clients)) SET(model->most_clients, clients);
  } else if (!HAS(node, STEP) && parent && (node->blocks = GET(parent->instance))) {
    occupancy_change(instance_numbered(node->blocks), CALLING, node->arrived_ns);
  }
}

void occupancy_end(struct node *node) {
  u64 ended = GET(node->ended_ns);
  SET(shared->models[node->model].last_ns, ended);
  if (!HAS(node, STEP | CALLED)) shift(&shared->models[node->model].clients, -1, ended);
  else if (node->blocks) occupancy_change(instance_numbered(node->blocks), -CALLING, ended);
}
