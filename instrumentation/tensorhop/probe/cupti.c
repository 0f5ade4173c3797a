/* Finds libcupti at run time. */
#include "cupti.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int driver_major_version(void) {
  int version = 0;
  void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  int (*get_version)(int *) = driver ? dlsym(driver, "cuDriverGetVersion") : NULL;
  return get_version && get_version(&version) == 0 ? version / 1000 : 0;
}

static void *open_first(const char *paths, const char *name) {
  char *list = paths ? strdup(paths) : NULL, *rest = list, *path;
  void *library = NULL;
  while (!library && (path = strsep(&rest, ":")))
    if (strstr(path, name)) library = dlopen(path, RTLD_LAZY);
  free(list);
  return library;
}

static void *open_library(const char *candidates) {
  static const char *const names[] = {"libcupti.so.13", "libcupti.so.12"};
  static const char *const folders[] = {"", "/usr/local/cuda/lib64/", "/usr/local/cuda/extras/CUPTI/lib64/"};
  void *library = NULL;
  /* Two CUPTIs in one process fight over the driver, so one that PyTorch brought comes first. */
  for (int i = 0; i < 2 && !library; i++) library = dlopen(names[i], RTLD_LAZY | RTLD_NOLOAD);
  /* CUPTI 13 does not work on a CUDA 12 driver. */
  for (int i = driver_major_version() == 12; i < 2 && !library; i++) {
    library = open_first(getenv("TENSORHOP_CUPTI"), names[i]);
    if (!library) library = open_first(candidates, names[i]);
    for (int folder = 0; folder < 3 && !library; folder++) {
      char path[128];
      snprintf(path, sizeof path, "%s%s", folders[folder], names[i]);
      library = dlopen(path, RTLD_LAZY);
    }
  }
  return library;
}

int cupti_load(struct cupti *cupti, const char *candidates) {
  void *library = open_library(candidates);
#define BIND(name) (cupti->name = dlsym(library, "cupti" #name))
  return library && BIND(Subscribe) && BIND(Unsubscribe) && BIND(EnableCallback) && BIND(GetCallbackState) &&
         BIND(GetCallbackName) && BIND(ActivityRegisterCallbacks) && BIND(ActivityEnable) && BIND(ActivityDisable) &&
         BIND(ActivityFlushAll) && BIND(ActivityGetNextRecord) && BIND(ActivityGetNumDroppedRecords);
}
