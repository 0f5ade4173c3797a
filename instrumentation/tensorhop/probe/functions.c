/* The driver's functions that copy, or that decide what a later call will copy, and how to read their arguments. */
#include "probe.h"

#define U MEMORY_UNIFIED
#define H MEMORY_HOST
#define D MEMORY_DEVICE
#define A MEMORY_ARRAY
#define OTHER(name, shape, stream) {name, shape, stream, 0, 0, 0, 0, 0}

static const struct signature signatures[] = {
    {"cuMemcpy", LINEAR, -1, U, U, 0, 1, 2},
    {"cuMemcpyAsync", LINEAR, 3, U, U, 0, 1, 2},
    {"cuMemcpyPeer", LINEAR, -1, D, D, 0, 2, 4},
    {"cuMemcpyPeerAsync", LINEAR, 5, D, D, 0, 2, 4},
    {"cuMemcpyHtoD_v2", LINEAR, -1, D, H, 0, 1, 2},
    {"cuMemcpyHtoDAsync_v2", LINEAR, 3, D, H, 0, 1, 2},
    {"cuMemcpyDtoH_v2", LINEAR, -1, H, D, 0, 1, 2},
    {"cuMemcpyDtoHAsync_v2", LINEAR, 3, H, D, 0, 1, 2},
    {"cuMemcpyDtoD_v2", LINEAR, -1, D, D, 0, 1, 2},
    {"cuMemcpyDtoDAsync_v2", LINEAR, 3, D, D, 0, 1, 2},
    {"cuMemcpyHtoA_v2", LINEAR, -1, A, H, 0, 2, 3},
    {"cuMemcpyHtoAAsync_v2", LINEAR, 4, A, H, 0, 2, 3},
    {"cuMemcpyAtoH_v2", LINEAR, -1, H, A, 0, 1, 3},
    {"cuMemcpyAtoHAsync_v2", LINEAR, 4, H, A, 0, 1, 3},
    {"cuMemcpyDtoA_v2", LINEAR, -1, A, D, 0, 2, 3},
    {"cuMemcpyAtoD_v2", LINEAR, -1, D, A, 0, 1, 3},
    {"cuMemcpyAtoA_v2", LINEAR, -1, A, A, 0, 2, 4},
    OTHER("cuMemcpy2D_v2", SQUARE, -1),
    OTHER("cuMemcpy2DUnaligned_v2", SQUARE, -1),
    OTHER("cuMemcpy2DAsync_v2", SQUARE, 1),
    OTHER("cuMemcpy3D_v2", CUBE, -1),
    OTHER("cuMemcpy3DAsync_v2", CUBE, 1),
    OTHER("cuMemcpy3DPeer", CUBE, -1),
    OTHER("cuMemcpy3DPeerAsync", CUBE, 1),
    OTHER("cuMemcpyBatchAsync", BATCH, 8),
    OTHER("cuMemcpyBatchAsync_v2", BATCH, 7),
    OTHER("cuMemcpy3DBatchAsync", BATCH_OF_CUBES, 4),
    OTHER("cuMemcpy3DBatchAsync_v2", BATCH_OF_CUBES, 3),
    OTHER("cuGraphLaunch", GRAPH_LAUNCH, 1),
    OTHER("cuGraphInstantiate", GRAPH_INSTANTIATE, -1),
    OTHER("cuGraphInstantiate_v2", GRAPH_INSTANTIATE, -1),
    OTHER("cuGraphInstantiateWithFlags", GRAPH_INSTANTIATE, -1),
    OTHER("cuGraphInstantiateWithParams", GRAPH_INSTANTIATE, -1),
    OTHER("cuGraphExecUpdate", GRAPH_UPDATE, -1),
    OTHER("cuGraphExecUpdate_v2", GRAPH_UPDATE, -1),
    OTHER("cuGraphExecMemcpyNodeSetParams", GRAPH_SET_COPY, -1),
    OTHER("cuGraphNodeSetEnabled", GRAPH_SET_ENABLED, -1),
    OTHER("cuGraphExecNodeSetParams", GRAPH_SET_OTHER, -1),
    OTHER("cuGraphExecChildGraphNodeSetParams", GRAPH_SET_OTHER, -1),
    OTHER("cuGraphExecDestroy", GRAPH_DESTROY, -1),
    OTHER("cuCtxDestroy", CONTEXT_END, -1),
    OTHER("cuCtxDestroy_v2", CONTEXT_END, -1),
    OTHER("cuCtxDetach", CONTEXT_END, -1),
    OTHER("cuGreenCtxDestroy", CONTEXT_END, -1),
    OTHER("cuDevicePrimaryCtxReset", CONTEXT_END, -1),
    OTHER("cuDevicePrimaryCtxReset_v2", CONTEXT_END, -1),
    OTHER("cuDevicePrimaryCtxRelease", CONTEXT_END, -1),
    OTHER("cuDevicePrimaryCtxRelease_v2", CONTEXT_END, -1),
    OTHER("cuGetProcAddress", LOOK_UP, -1),
    OTHER("cuGetProcAddress_v2", LOOK_UP, -1),
};
static const struct signature unknown = OTHER("", UNKNOWN, -1);

static int begins_with(const char *text, const char *start) { return !strncmp(text, start, strlen(start)); }

const struct signature *signature_of(const char *name, int *per_thread) {
  size_t length = strlen(name);
  /* With this ending, stream 0 is the calling thread's own. */
  *per_thread = length > 5 && (!strcmp(name + length - 5, "_ptds") || !strcmp(name + length - 5, "_ptsz"));
  length -= 5 * *per_thread;
  for (size_t i = 0; i < sizeof signatures / sizeof *signatures; i++)
    if (!strncmp(name, signatures[i].name, length) && !signatures[i].name[length]) return &signatures[i];
  /* A later CUDA's, or one with 32-bit addresses. */
  int matters = begins_with(name, "cuMemcpy") || begins_with(name, "cuGraphLaunch") || begins_with(name, "cuGetProcAddress");
  return matters ? &unknown : NULL;
}
