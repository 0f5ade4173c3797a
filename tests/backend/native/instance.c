/* Loads and unloads a model instance. */
#include "native.h"

static void read_config(struct instance *instance, Model *model) {
  Message *config;
  const char *text;
  size_t length;
  MUST(TRITONBACKEND_ModelConfig(model, 1, &config));
  MUST(TRITONSERVER_MessageSerializeToJson(config, &text, &length));
  char *json = strndup(text, length);
  MUST(TRITONSERVER_MessageDelete(config));
  instance->settings = settings_of_config(json);
  instance->batches = !strstr(json, "\"max_batch_size\":0");
  instance->decoupled = strstr(json, "\"decoupled\":true");
  free(json);
}

EXPORT Error *TRITONBACKEND_ModelInstanceInitialize(Instance *handle) {
  Model *model;
  Backend *backend;
  int kind;
  MUST(TRITONBACKEND_ModelInstanceKind(handle, &kind));
  if (kind == KIND_GPU && !driver_load()) return TRITONSERVER_ErrorNew(ERROR_UNAVAILABLE, "native: no CUDA driver");

  struct instance *instance = calloc(1, sizeof *instance);
  instance->handle = handle;
  instance->on_gpu = kind == KIND_GPU;
  instance->allocator = call_allocator();
  pthread_mutex_init(&instance->lock, NULL);
  pthread_cond_init(&instance->worker_ended, NULL);
  MUST(TRITONBACKEND_ModelInstanceDeviceId(handle, &instance->device));
  MUST(TRITONBACKEND_ModelInstanceModel(handle, &model));
  MUST(TRITONBACKEND_ModelServer(model, &instance->server));
  MUST(TRITONBACKEND_ModelBackend(model, &backend));
  MUST(TRITONBACKEND_BackendMemoryManager(backend, &instance->pools));
  read_config(instance, model);
  return TRITONBACKEND_ModelInstanceSetState(handle, instance);
}

EXPORT Error *TRITONBACKEND_ModelInstanceFinalize(Instance *handle) {
  void *state;
  MUST(TRITONBACKEND_ModelInstanceState(handle, &state));
  struct instance *instance = state;
  if (!instance) return NULL;
  workers_wait(instance, 0);
  MUST(TRITONSERVER_ResponseAllocatorDelete(instance->allocator));
  rounds_free(instance);
  free(instance);
  return NULL;
}
