/* The driver's rarer ways to copy. They move nothing: a test knows what it asked for, and sees what arrived here. */
#include "simulated.h"

#include <errno.h>

enum { MEMCPY_3D_BYTES = 200 };

/* A test lays these out itself. */
struct node {
  uint64_t type;
  void *content; /* a CUDA_MEMCPY3D, or a graph */
};
struct graph {
  uint64_t count;
  struct node *nodes;
};

EXPORT __thread uint64_t simulated_arguments[9];
EXPORT int simulated_result;

#define HEARS(name)                                                                                                   \
  EXPORT int name(uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f, uint64_t g, uint64_t h,     \
                  uint64_t i) {                                                                                       \
    memcpy(simulated_arguments, (uint64_t[]){a, b, c, d, e, f, g, h, i}, sizeof simulated_arguments);                 \
    return errno = EDOM, simulated_result;                                                                            \
  }
HEARS(cuMemcpyPeerAsync)
HEARS(cuMemcpyHtoA_v2)
HEARS(cuMemcpy2D_v2)
HEARS(cuMemcpy3DAsync_v2_ptsz)
HEARS(cuMemcpyBatchAsync)
HEARS(cuMemcpyBatchAsync_v2)
HEARS(cuMemcpy3DBatchAsync_v2)
HEARS(cuMemcpyFromTheFuture)
HEARS(cuGraphLaunch)
HEARS(cuGraphExecUpdate_v2)
HEARS(cuGraphExecMemcpyNodeSetParams)
HEARS(cuGraphExecNodeSetParams)
HEARS(cuGraphNodeSetEnabled)
HEARS(cuGraphExecDestroy)

EXPORT uint64_t simulated_argument(int index) { return simulated_arguments[index]; }

EXPORT int cuGraphInstantiateWithFlags(void **executable, struct graph *graph) { return *executable = graph, SUCCESS; }
EXPORT int cuGraphNodeGetType(struct node *node, int *type) { return *type = node->type, SUCCESS; }
EXPORT int cuGraphChildGraphNodeGetGraph(struct node *node, void **graph) { return *graph = node->content, SUCCESS; }

EXPORT int cuGraphMemcpyNodeGetParams(struct node *node, void *parameters) {
  return memcpy(parameters, node->content, MEMCPY_3D_BYTES), SUCCESS;
}

EXPORT int cuGraphGetNodes(struct graph *graph, struct node **nodes, size_t *count) {
  for (size_t i = 0; nodes && i < graph->count; i++) nodes[i] = &graph->nodes[i];
  return *count = graph->count, SUCCESS;
}
