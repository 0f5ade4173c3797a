/* Chooses the libcupti to load.
 *
 * A library that is loaded later, such as libtorch, binds to ours if that has the name it needs, and fails to load if
 * ours is older than its own. So a process gets the one that it would have loaded, and another's only if it has none.
 */
#include "cupti.h"

#include <dlfcn.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BACKENDS_FLAG "--backend-directory"
#define COUNT(array) (sizeof array / sizeof *array)

static const char *const names[] = {"libcupti.so.13", "libcupti.so.12"};

static int driver_major_version(void) {
  int version = 0;
  void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  int (*get_version)(int *) = driver ? dlsym(driver, "cuDriverGetVersion") : NULL;
  return get_version && get_version(&version) == 0 ? version / 1000 : 0;
}

/* CUPTI 13 does not work on a CUDA 12 driver. */
static void *open_if_usable(const char *path) {
  return *path && !(strstr(path, names[0]) && driver_major_version() == 12) ? dlopen(path, RTLD_LAZY) : NULL;
}

/* Of `paths`, which colons separate, the first that holds `name`. */
static void *open_first(const char *paths, const char *name) {
  char *list = paths ? strdup(paths) : NULL, *rest = list, *path;
  void *library = NULL;
  while (!library && (path = strsep(&rest, ":")))
    if (strstr(path, name)) library = open_if_usable(path);
  free(list);
  return library;
}

/* The first that matches folder/inside/name, which may have wildcards. */
static void *open_in(const char *folder, const char *inside, const char *name) {
  char pattern[PATH_MAX];
  glob_t found = {0};
  void *library = NULL;
  int fits = folder && snprintf(pattern, sizeof pattern, "%s/%s/%s", folder, inside, name) < (int)sizeof pattern;
  if (fits && glob(pattern, 0, NULL, &found) == 0)
    for (size_t i = 0; i < found.gl_pathc && !library; i++) library = open_if_usable(found.gl_pathv[i]);
  globfree(&found);
  return library;
}

static void *open_in_packages(const char *python_path, const char *name) {
  /* Some builds of PyTorch hold their own. locate.py lists the others too. */
  static const char *const packages[] = {"torch/lib", "nvidia/cu13/lib", "nvidia/cuda_cupti/lib"};
  char *list = python_path ? strdup(python_path) : NULL, *rest = list, *folder, path[PATH_MAX];
  void *library = NULL;
  while (!library && (folder = strsep(&rest, ":")))
    for (size_t i = 0; *folder && i < COUNT(packages) && !library; i++)
      if (snprintf(path, sizeof path, "%s/%s/%s", folder, packages[i], name) < (int)sizeof path)
        library = open_if_usable(path);
  free(list);
  return library;
}

/* A backend finds the libraries in its own folder. */
static void *open_in_backends(const char *name) {
  char folder[PATH_MAX] = "/opt/tritonserver/backends", *word = NULL;
  size_t size = 0;
  FILE *words = fopen("/proc/self/cmdline", "re");
  for (int follows_flag = 0; words && getdelim(&word, &size, 0, words) > 0; follows_flag = !strcmp(word, BACKENDS_FLAG))
    if (follows_flag || !strncmp(word, BACKENDS_FLAG "=", sizeof BACKENDS_FLAG))
      snprintf(folder, sizeof folder, "%s", follows_flag ? word : word + sizeof BACKENDS_FLAG);
  if (words) fclose(words);
  free(word);
  return open_in(folder, "*", name);
}

static void *open_systems(const char *name) {
  const char *toolkits[] = {getenv("CUDA_HOME"), "/usr/local/cuda"};
  void *library = open_if_usable(name);
  for (size_t i = 0; i < COUNT(toolkits) && !library; i++)
    if (!(library = open_in(toolkits[i], "lib64", name))) library = open_in(toolkits[i], "extras/CUPTI/lib64", name);
  return library;
}

void *cupti_open_settled(void) {
  void *library = NULL;
  /* Two CUPTIs in one process fight over the driver, so one that PyTorch brought comes first. */
  for (size_t i = 0; i < COUNT(names) && !library; i++) library = dlopen(names[i], RTLD_LAZY | RTLD_NOLOAD);
  return library ? library : open_first(getenv("TENSORHOP_CUPTI"), "");
}

void *cupti_open(const char *python_path) {
  void *library = cupti_open_settled();
  for (size_t i = 0; i < COUNT(names) && !library; i++)
    library = python_path || in_stub() ? open_in_packages(python_path, names[i]) : open_in_backends(names[i]);
  /* The newer comes first, wherever it is: an old toolkit's may not know the GPU, and the two names do not clash. */
  for (size_t i = 0; i < COUNT(names) && !library; i++)
    if (!(library = open_systems(names[i]))) library = open_first(getenv("_TENSORHOP_SPARE_CUPTI"), names[i]);
  return library;
}
