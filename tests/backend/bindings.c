/* Stands for the bindings by which a Python program embeds Triton. It asks for a model that is not there. */
#include <stdint.h>

void *TRITONSERVER_ServerOptionsNew(void **options);
void *TRITONSERVER_ServerOptionsSetModelRepositoryPath(void *options, const char *path);
void *TRITONSERVER_ServerNew(void **server, void *options);
void *TRITONSERVER_InferenceRequestNew(void **request, void *server, const char *model, int64_t version);

int serve(const char *repository) {
  void *options, *server, *request;
  return TRITONSERVER_ServerOptionsNew(&options) ||
         TRITONSERVER_ServerOptionsSetModelRepositoryPath(options, repository) ||
         TRITONSERVER_ServerNew(&server, options) ||
         !TRITONSERVER_InferenceRequestNew(&request, server, "not_loaded", -1);
}
