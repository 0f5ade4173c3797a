/* Makes the methods that stand in for Triton's and for the model's execute, and holds what they all do alike. */
#include "core.h"

#include <stdlib.h>
#include <string.h>

/* Outside the stable ABI, but in every Python that Triton can use: pybind11 makes all its methods with it. */
PyAPI_FUNC(PyObject *) PyInstanceMethod_New(PyObject *function);

enum { CORE, PLAINLY, IN_FULL };

#define ENTRY(kind)                                                                                                   \
  static PyObject *enter_##kind(PyObject *parts, PyObject *args, PyObject *kwargs) {                                  \
    struct hook hook = {(Core *)PyTuple_GetItem(parts, CORE), PyTuple_GetItem(parts, PLAINLY),                        \
                        PyTuple_GetItem(parts, IN_FULL)};                                                             \
    return kind##_hook(&hook, args, kwargs);                                                                          \
  }
HOOKS(ENTRY)

/* A hook as a method for a class, with the name and docstring of what it replaces. Those few bytes are never freed. */
PyObject *as_method(Core *core, PyObject *args) {
  const char *kind, *name, *doc;
  PyObject *plainly, *in_full;
  void *entry = NULL;
  if (!PyArg_ParseTuple(args, "sszOO", &kind, &name, &doc, &plainly, &in_full)) return NULL;
#define CHOOSE(known) if (!strcmp(kind, #known)) entry = enter_##known;
  HOOKS(CHOOSE)
  if (!entry) return PyErr_Format(PyExc_ValueError, "there is no hook of the kind %s", kind);
  PyMethodDef *definition = malloc(sizeof *definition);
  char *own_name = strdup(name);
  if (!definition || !own_name) return free(definition), free(own_name), PyErr_NoMemory();
  *definition = (PyMethodDef){own_name, entry, METH_VARARGS | METH_KEYWORDS, doc ? strdup(doc) : NULL};
  PyObject *parts = PyTuple_Pack(3, core, plainly, in_full);
  PyObject *function = parts ? PyCFunction_NewEx(definition, parts, NULL) : NULL;
  PyObject *method = function ? PyInstanceMethod_New(function) : NULL;
  Py_XDECREF(function);
  Py_XDECREF(parts);
  return method;
}

/* Leaves the call to Python. `outcome` is -1 if that is because of a fault. */
PyObject *pass_on(const struct hook *hook, PyObject *args, PyObject *kwargs, int outcome) {
  if (outcome < 0 && hand_error_to(hook->core, words._report) < 0) return NULL;
  return PyObject_Call(hook->in_full, args, kwargs);
}

/* Returns what Triton gave, whatever the `outcome` of our look at it, which began at `since`. */
PyObject *observed(Core *core, PyObject *result, int outcome, long long since) {
  if (outcome < 0 && hand_error_to(core, words._report) < 0) Py_CLEAR(result);
  CHARGE(core, since);
  return result;
}
