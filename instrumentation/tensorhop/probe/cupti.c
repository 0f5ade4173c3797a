/* Binds libcupti's functions at run time. */
#include "cupti.h"

#include <dlfcn.h>

int cupti_load(struct cupti *cupti, const char *python_path) {
  void *library = cupti_open(python_path);
#define BIND(name) (cupti->name = dlsym(library, "cupti" #name))
  return library && BIND(Subscribe) && BIND(Unsubscribe) && BIND(EnableCallback) && BIND(GetCallbackState) &&
         BIND(GetCallbackName) && BIND(ActivityRegisterCallbacks) && BIND(ActivityEnable) && BIND(ActivityDisable) &&
         BIND(ActivityFlushAll) && BIND(ActivityGetNextRecord) && BIND(ActivityGetNumDroppedRecords) &&
         BIND(GetDeviceId);
}
