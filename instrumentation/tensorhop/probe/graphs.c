/* The copies that each CUDA graph makes when it is launched. Only the graph that it was made from can be asked. */
#include "probe.h"

#include <stdlib.h>

enum { BUCKETS = 1024, MAX_COPIES = 1024, MAX_NESTING = 16 };

static struct executable {
  u64 handle;
  struct executable *next;
  int is_known, count;
  struct copy_node {
    void *node; /* of the outermost graph: a copy's own, or that of the graph which holds it */
    struct transfer transfer;
    int is_enabled;
  } *copies;
} *buckets[BUCKETS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct executable **link_to(u64 handle) {
  struct executable **link = &buckets[(handle * 0x9E3779B97F4A7C15ull >> 32) % BUCKETS];
  while (*link && (*link)->handle != handle) link = &(*link)->next;
  return link;
}

static int add(struct executable *executable, void *node, const struct memcpy_3d *cube) {
  struct copy_node *grown =
      executable->count < MAX_COPIES ? realloc(executable->copies, (executable->count + 1) * sizeof *grown) : NULL;
  if (!grown) return 0;
  executable->copies = grown;
  grown[executable->count++] = (struct copy_node){node, transfer_of_cube(cube), 1};
  return 1;
}

/* Returns whether it found every copy. What a conditional node does is decided on the GPU. */
static int find_copies(struct executable *executable, void *graph, void *outer_node, int depth) {
  size_t count = 0;
  if (depth > MAX_NESTING || driver.cuGraphGetNodes(graph, NULL, &count)) return 0;
  void **nodes = count ? malloc(count * sizeof *nodes) : NULL, *inner;
  int is_known = !count || (nodes && !driver.cuGraphGetNodes(graph, nodes, &count));
  for (size_t i = 0; is_known && i < count; i++) {
    struct memcpy_3d cube;
    int type = NODE_CONDITIONAL;
    is_known = !driver.cuGraphNodeGetType(nodes[i], &type) && type != NODE_CONDITIONAL;
    if (type == NODE_MEMCPY)
      is_known = !driver.cuGraphMemcpyNodeGetParams(nodes[i], &cube) && add(executable, outer_node ?: nodes[i], &cube);
    if (type == NODE_GRAPH)
      is_known = !driver.cuGraphChildGraphNodeGetGraph(nodes[i], &inner) &&
                 find_copies(executable, inner, outer_node ?: nodes[i], depth + 1);
  }
  free(nodes);
  return is_known;
}

static void forget(u64 handle) {
  struct executable **link = link_to(handle), *executable = *link;
  if (!executable) return;
  *link = executable->next;
  free(executable->copies);
  free(executable);
}

/* An update keeps which nodes are enabled, and its graph has other nodes than those that later calls will name. */
static void learn(u64 handle, void *graph, int is_update) {
  struct executable *earlier = *link_to(handle), *executable = calloc(1, sizeof *executable);
  int is_known = executable && find_copies(executable, graph, NULL, 0);
  if (is_update) is_known = is_known && earlier && earlier->is_known && earlier->count == executable->count;
  for (int i = 0; is_update && is_known && i < executable->count; i++) {
    executable->copies[i].node = earlier->copies[i].node;
    executable->copies[i].is_enabled = earlier->copies[i].is_enabled;
  }
  forget(handle);
  if (executable) executable->handle = handle, executable->is_known = is_known, *link_to(handle) = executable;
}

static void change(struct executable *executable, enum shape shape, void *node, u64 argument) {
  int type = 0;
  for (struct copy_node *copy = executable->copies; copy && copy < executable->copies + executable->count; copy++) {
    if (copy->node == node && shape == GRAPH_SET_ENABLED) copy->is_enabled = (unsigned)argument != 0;
    if (copy->node == node && shape == GRAPH_SET_COPY) copy->transfer = transfer_of_cube((void *)argument);
  }
  if (shape == GRAPH_SET_OTHER && (driver.cuGraphNodeGetType(node, &type) || type == NODE_MEMCPY || type == NODE_GRAPH))
    executable->is_known = 0;
}

void graphs_follow(enum shape shape, const u64 *given) {
  pthread_mutex_lock(&lock);
  if (shape == GRAPH_INSTANTIATE) learn(*(u64 *)given[0], (void *)given[1], 0);
  else if (shape == GRAPH_UPDATE) learn(given[0], (void *)given[1], 1);
  else if (shape == GRAPH_DESTROY) forget(given[0]);
  else if (*link_to(given[0])) change(*link_to(given[0]), shape, (void *)given[1], given[2]);
  pthread_mutex_unlock(&lock);
}

int graphs_list(u64 handle, void (*take)(struct transfer, void *), void *context) {
  pthread_mutex_lock(&lock);
  struct executable *executable = *link_to(handle);
  int is_known = executable && executable->is_known;
  for (int i = 0; is_known && i < executable->count; i++)
    if (executable->copies[i].is_enabled) take(executable->copies[i].transfer, context);
  pthread_mutex_unlock(&lock);
  return is_known;
}
