/* The part of Triton's documented C API that this backend calls, declared here so that building needs no Triton. */
#ifndef NATIVE_TRITON_H
#define NATIVE_TRITON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Allocator Allocator;
typedef struct Backend Backend;
typedef struct Error Error;
typedef struct Factory Factory;
typedef struct Input Input;
typedef struct Instance Instance;
typedef struct MemoryManager MemoryManager;
typedef struct Message Message;
typedef struct Model Model;
typedef struct Output Output;
typedef struct Request Request;
typedef struct Response Response;
typedef struct Server Server;
typedef struct Trace Trace;

typedef enum { CPU, PINNED, GPU } Memory;
enum { TYPE_INT32 = 8, TYPE_FP32 = 11, KIND_GPU = 2 };
enum { PARAMETER_STRING, PARAMETER_INT, PARAMETER_BOOL };
enum { ERROR_INTERNAL = 1, ERROR_INVALID_ARG = 3, ERROR_UNAVAILABLE = 4, ERROR_CANCELLED = 7 };
enum { FINAL = 1, SEQUENCE_START = 1, RELEASE_ALL = 1, RELEASE_RESCHEDULE = 2 };

Error *TRITONSERVER_ErrorNew(int code, const char *text);
int TRITONSERVER_ErrorCode(Error *);
const char *TRITONSERVER_ErrorMessage(Error *);
void TRITONSERVER_ErrorDelete(Error *);
Error *TRITONSERVER_MessageSerializeToJson(Message *, const char **text, size_t *length);
Error *TRITONSERVER_MessageDelete(Message *);

Error *TRITONBACKEND_BackendMemoryManager(Backend *, MemoryManager **);
Error *TRITONBACKEND_MemoryManagerAllocate(MemoryManager *, void **data, Memory, int64_t device, uint64_t bytes);
Error *TRITONBACKEND_MemoryManagerFree(MemoryManager *, void *data, Memory, int64_t device);

Error *TRITONBACKEND_ModelBackend(Model *, Backend **);
Error *TRITONBACKEND_ModelConfig(Model *, uint32_t version, Message **);
Error *TRITONBACKEND_ModelServer(Model *, Server **);
Error *TRITONBACKEND_ModelInstanceModel(Instance *, Model **);
Error *TRITONBACKEND_ModelInstanceKind(Instance *, int *kind);
Error *TRITONBACKEND_ModelInstanceDeviceId(Instance *, int32_t *device);
Error *TRITONBACKEND_ModelInstanceState(Instance *, void **state);
Error *TRITONBACKEND_ModelInstanceSetState(Instance *, void *state);
Error *TRITONBACKEND_ModelInstanceReportStatistics(Instance *, Request *, bool succeeded, uint64_t start,
                                                   uint64_t inputs_done, uint64_t outputs_begun, uint64_t end);
Error *TRITONBACKEND_ModelInstanceReportBatchStatistics(Instance *, uint64_t size, uint64_t start, uint64_t inputs_done,
                                                        uint64_t outputs_begun, uint64_t end);

Error *TRITONBACKEND_RequestFlags(Request *, uint32_t *flags);
Error *TRITONBACKEND_RequestIsCancelled(Request *, bool *cancelled);
Error *TRITONBACKEND_RequestParameterCount(Request *, uint32_t *count);
Error *TRITONBACKEND_RequestParameter(Request *, uint32_t index, const char **name, int *type, const void **value);
Error *TRITONBACKEND_RequestInput(Request *, const char *name, Input **);
Error *TRITONBACKEND_RequestOutputCount(Request *, uint32_t *count);
Error *TRITONBACKEND_RequestOutputBufferProperties(Request *, const char *name, size_t *bytes, Memory *,
                                                   int64_t *device);
Error *TRITONBACKEND_RequestTrace(Request *, Trace **);
Error *TRITONBACKEND_RequestRelease(Request *, uint32_t flags);
Error *TRITONBACKEND_InputPropertiesForHostPolicy(Input *, const char *policy, const char **name, int *dtype,
                                                  const int64_t **shape, uint32_t *rank, uint64_t *bytes,
                                                  uint32_t *pieces);
Error *TRITONBACKEND_InputBufferForHostPolicy(Input *, const char *policy, uint32_t piece, const void **data,
                                              uint64_t *bytes, Memory *, int64_t *device);

Error *TRITONBACKEND_ResponseNew(Response **, Request *);
Error *TRITONBACKEND_ResponseNewFromFactory(Response **, Factory *);
Error *TRITONBACKEND_ResponseOutput(Response *, Output **, const char *name, int dtype, const int64_t *shape,
                                    uint32_t rank);
Error *TRITONBACKEND_OutputBuffer(Output *, void **data, uint64_t bytes, Memory *, int64_t *device);
Error *TRITONBACKEND_ResponseSend(Response *, uint32_t flags, Error *);
Error *TRITONBACKEND_ResponseFactoryNew(Factory **, Request *);
Error *TRITONBACKEND_ResponseFactoryIsCancelled(Factory *, bool *cancelled);
Error *TRITONBACKEND_ResponseFactorySendFlags(Factory *, uint32_t flags);
Error *TRITONBACKEND_ResponseFactoryDelete(Factory *);

typedef Error *Allocate(Allocator *, const char *name, size_t bytes, Memory wanted, int64_t wanted_device, void *user,
                        void **data, void **data_user, Memory *got, int64_t *got_device);
typedef Error *Deallocate(Allocator *, void *data, void *data_user, size_t bytes, Memory, int64_t device);
typedef void Released(Request *, uint32_t flags, void *user);
typedef void Responded(Response *, uint32_t flags, void *user);

Error *TRITONSERVER_ResponseAllocatorNew(Allocator **, Allocate *, Deallocate *, void *on_start);
Error *TRITONSERVER_ResponseAllocatorDelete(Allocator *);
Error *TRITONSERVER_InferenceRequestNew(Request **, Server *, const char *model, int64_t version);
Error *TRITONSERVER_InferenceRequestAddInput(Request *, const char *name, int dtype, const int64_t *shape,
                                             uint64_t rank);
Error *TRITONSERVER_InferenceRequestAppendInputData(Request *, const char *name, const void *data, size_t bytes, Memory,
                                                    int64_t device);
Error *TRITONSERVER_InferenceRequestAddRequestedOutput(Request *, const char *name);
Error *TRITONSERVER_InferenceRequestSetReleaseCallback(Request *, Released *, void *user);
Error *TRITONSERVER_InferenceRequestSetResponseCallback(Request *, Allocator *, void *allocator_user, Responded *,
                                                        void *user);
Error *TRITONSERVER_InferenceRequestDelete(Request *);
Error *TRITONSERVER_InferenceTraceSpawnChildTrace(Trace *, Trace **child);
Error *TRITONSERVER_ServerInferAsync(Server *, Request *, Trace *);
Error *TRITONSERVER_InferenceResponseError(Response *);
Error *TRITONSERVER_InferenceResponseOutput(Response *, uint32_t index, const char **name, int *dtype,
                                            const int64_t **shape, uint64_t *rank, const void **data, size_t *bytes,
                                            Memory *, int64_t *device, void **data_user);
Error *TRITONSERVER_InferenceResponseDelete(Response *);

#endif
