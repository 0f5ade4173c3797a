/* The part of Triton's C API that the tap calls or stands in for. Every handle is a plain pointer. */
#ifndef TENSORHOP_TRITON_H
#define TENSORHOP_TRITON_H

#include <stddef.h>
#include <stdint.h>

enum { API_MAJOR = 1, OLDEST_SERVER_MINOR = 25, OLDEST_BACKEND_MINOR = 16 };
enum { MEMORY_CPU, MEMORY_PINNED, MEMORY_GPU };
enum { REQUEST_START, QUEUE_START, COMPUTE_START, INPUT_END, OUTPUT_START, COMPUTE_END, REQUEST_END };
enum { LEVEL_DEPRECATED = 3, LEVEL_TIMESTAMPS = 4 };
enum { RESPONSE_FINAL = 1, INDEX_READY = 1, PARAMETER_STRING = 0, SEQUENCE_START = 1, SEQUENCE_END = 2 };

typedef void *error;
typedef const char *text;
typedef uint32_t u32;
typedef uint64_t u64;
typedef void (*activity_fn)(void *trace, int activity, u64 at_ns, void *user);
typedef void (*release_fn)(void *trace, void *user);
typedef void (*response_fn)(void *response, u32 flags, void *user);

#define SERVER_API(X)                                                                                                 \
  X(error, ApiVersion, u32 *, u32 *)                                                                                  \
  X(void, ErrorDelete, error)                                                                                         \
  X(text, ErrorMessage, error)                                                                                        \
  X(error, MessageDelete, void *)                                                                                     \
  X(error, MessageSerializeToJson, void *, text *, size_t *)                                                          \
  X(error, ServerNew, void **, void *)                                                                                \
  X(error, ServerDelete, void *)                                                                                      \
  X(error, ServerModelConfig, void *, text, int64_t, u32, void **)                                                    \
  X(error, ServerModelIndex, void *, u32, void **)                                                                    \
  X(error, ServerModelMetadata, void *, text, int64_t, void **)                                                       \
  X(error, ServerModelStatistics, void *, text, int64_t, void **)                                                     \
  X(error, ServerModelTransactionProperties, void *, text, int64_t, u32 *, void **)                                   \
  X(error, ServerInferAsync, void *, void *, void *)                                                                  \
  X(error, ResponseAllocatorNew, void **, void *, void *, void *)                                                     \
  X(error, InferenceRequestNew, void **, void *, text, int64_t)                                                       \
  X(error, InferenceRequestDelete, void *)                                                                            \
  X(error, InferenceRequestCancel, void *)                                                                            \
  X(error, InferenceRequestAddRequestedOutput, void *, text)                                                          \
  X(error, InferenceRequestSetId, void *, text)                                                                       \
  X(error, InferenceRequestSetStringParameter, void *, text, text)                                                    \
  X(error, InferenceRequestSetResponseCallback, void *, void *, void *, response_fn, void *)                          \
  X(error, InferenceResponseDelete, void *)                                                                           \
  X(error, InferenceResponseError, void *)                                                                            \
  X(error, InferenceResponseOutputCount, void *, u32 *)                                                               \
  X(error, InferenceResponseOutput, void *, u32, text *, int *, const int64_t **, u64 *, const void **, size_t *,     \
    int *, int64_t *, void **)                                                                                        \
  X(error, InferenceTraceNew, void **, int, u64, activity_fn, release_fn, void *)                                     \
  X(error, InferenceTraceTensorNew, void **, int, u64, activity_fn, void *, release_fn, void *)                       \
  X(error, InferenceTraceDelete, void *)                                                                              \
  X(error, InferenceTraceId, void *, u64 *)                                                                           \
  X(error, InferenceTraceParentId, void *, u64 *)                                                                     \
  X(error, InferenceTraceModelName, void *, text *)                                                                   \
  X(error, InferenceTraceModelVersion, void *, int64_t *)                                                             \
  X(error, InferenceTraceRequestId, void *, text *)

#define BACKEND_API(X)                                                                                                \
  X(error, ApiVersion, u32 *, u32 *)                                                                                  \
  X(error, ModelName, void *, text *)                                                                                 \
  X(error, ModelVersion, void *, u64 *)                                                                               \
  X(error, ModelInstanceModel, void *, void **)                                                                       \
  X(error, ModelInstanceName, void *, text *)                                                                         \
  X(error, ModelInstanceKind, void *, int *)                                                                          \
  X(error, ModelInstanceDeviceId, void *, int32_t *)                                                                  \
  X(error, RequestTrace, void *, void **)                                                                             \
  X(error, RequestFlags, void *, u32 *)                                                                               \
  X(error, RequestRelease, void *, u32)                                                                               \
  X(error, RequestParameterCount, void *, u32 *)                                                                      \
  X(error, RequestParameter, void *, u32, text *, int *, const void **)                                               \
  X(error, RequestInputCount, void *, u32 *)                                                                          \
  X(error, RequestInputByIndex, void *, u32, void **)                                                                 \
  X(error, RequestOutputCount, void *, u32 *)                                                                         \
  X(error, RequestOutputName, void *, u32, text *)                                                                    \
  X(error, InputProperties, void *, text *, int *, const int64_t **, u32 *, u64 *, u32 *)                             \
  X(error, InputBuffer, void *, u32, const void **, u64 *, int *, int64_t *)                                          \
  X(error, ResponseFactoryNew, void **, void *)                                                                       \
  X(error, ResponseFactoryDelete, void *)                                                                             \
  X(error, ResponseFactorySendFlags, void *, u32)                                                                     \
  X(error, ResponseNew, void **, void *)                                                                              \
  X(error, ResponseNewFromFactory, void **, void *)                                                                   \
  X(error, ResponseDelete, void *)                                                                                    \
  X(error, ResponseOutput, void *, void **, text, int, const int64_t *, u32)                                          \
  X(error, ResponseSend, void *, u32, error)                                                                          \
  X(error, OutputBuffer, void *, void **, u64, int *, int64_t *)

#define API_FIELD(result, name, ...) result (*name)(__VA_ARGS__);
struct triton {
  struct {
    SERVER_API(API_FIELD)
  } server;
  struct {
    BACKEND_API(API_FIELD)
  } backend;
  text missing; /* the first of these that Triton lacks */
};

/* Triton's own functions, whether or not the tap is on. */
extern __attribute__((visibility("hidden"))) const struct triton *found_triton;
const struct triton *find_triton(void);
static inline const struct triton *triton(void) {
  return __atomic_load_n(&found_triton, __ATOMIC_ACQUIRE) ?: find_triton();
}
#define SERVER(name) triton()->server.name
#define BACKEND(name) triton()->backend.name

/* For calls of our own, whose errors are ours to delete. */
static inline int succeeded(error failure) {
  if (failure) SERVER(ErrorDelete)(failure);
  return !failure;
}

#endif
