/* Reads sys.path in a stub whose mixin has not given it, or that has no mixin.
 *
 * That needs the GIL, and a thread that waited for it inside CUDA's start could deadlock. So Python's main thread is
 * asked to do it, between two of its instructions.
 */
#include "probe.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static struct {
  int (*Py_IsInitialized)(void);
  int (*Py_AddPendingCall)(int (*call)(void *), void *argument);
  void *(*PySys_GetObject)(const char *name);
  ssize_t (*PyList_Size)(void *list);
  void *(*PyList_GetItem)(void *list, ssize_t index);
  void *(*PyUnicode_EncodeFSDefault)(void *text);
  char *(*PyBytes_AsString)(void *bytes);
  void (*Py_DecRef)(void *object);
  void (*PyErr_Clear)(void);
  void *(*PyEval_SaveThread)(void);
  void (*PyEval_RestoreThread)(void *thread);
} python;
static void (*receiver)(const char *python_path);
static pid_t asker;

static char *joined_path(void) {
  char *joined = NULL;
  size_t size;
  void *folders = python.PySys_GetObject("path");
  FILE *stream = folders ? open_memstream(&joined, &size) : NULL;
  for (ssize_t i = 0; stream && i < python.PyList_Size(folders); i++) {
    void *folder = python.PyUnicode_EncodeFSDefault(python.PyList_GetItem(folders, i));
    if (folder) fprintf(stream, "%s:", python.PyBytes_AsString(folder));
    python.Py_DecRef(folder);
    python.PyErr_Clear(); /* Anything can be put on sys.path. */
  }
  python.PyErr_Clear();
  if (stream) fclose(stream);
  return joined;
}

static int pass_on_path(void *unused) {
  (void)unused;
  if (getpid() != asker) return 0; /* A forked child inherits the call. */
  char *path = joined_path();
  void *thread = python.PyEval_SaveThread();
  receiver(path ? path : "");
  python.PyEval_RestoreThread(thread);
  free(path);
  return 0;
}

int python_path_soon(void (*receive)(const char *python_path)) {
  receiver = receive;
  asker = getpid();
#define BIND(name) (python.name = dlsym(RTLD_DEFAULT, #name))
  return BIND(Py_IsInitialized) && BIND(Py_AddPendingCall) && BIND(PySys_GetObject) && BIND(PyList_Size) &&
         BIND(PyList_GetItem) && BIND(PyUnicode_EncodeFSDefault) && BIND(PyBytes_AsString) && BIND(Py_DecRef) &&
         BIND(PyErr_Clear) && BIND(PyEval_SaveThread) && BIND(PyEval_RestoreThread) && python.Py_IsInitialized() &&
         python.Py_AddPendingCall(pass_on_path, NULL) == 0;
}
