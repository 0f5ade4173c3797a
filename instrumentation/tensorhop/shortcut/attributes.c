/* Makes, reads and writes the recorder's Python objects without running their code. */
#include "core.h"

/* An instance whose __init__ has not run. `fields` are names and values in turn, and then NULL. */
PyObject *blank(PyObject *type, PyObject *const *fields) {
  if (!PyType_Check(type)) return PyErr_Format(PyExc_TypeError, "%R is no class", type);
  newfunc create = (newfunc)PyType_GetSlot((PyTypeObject *)type, Py_tp_new);
  PyObject *no_arguments = create ? PyTuple_New(0) : NULL;
  PyObject *object = no_arguments ? create((PyTypeObject *)type, no_arguments, NULL) : NULL;
  for (; object && *fields; fields += 2)
    if (PyObject_SetAttr(object, fields[0], fields[1]) < 0) Py_CLEAR(object);
  Py_XDECREF(no_arguments);
  return object;
}

/* Takes over `value`, which may be NULL. */
int set_taken(PyObject *object, PyObject *name, PyObject *value) {
  int result = value && PyObject_SetAttr(object, name, value) == 0 ? 1 : -1;
  Py_XDECREF(value);
  return result;
}

int set_number(PyObject *object, PyObject *name, long long number) {
  return set_taken(object, name, PyLong_FromLongLong(number));
}

long long number_at(PyObject *object, PyObject *name) {
  PyObject *value = PyObject_GetAttr(object, name);
  long long number = value ? PyLong_AsLongLong(value) : -1;
  Py_XDECREF(value);
  return number;
}

int is_none_at(PyObject *object, PyObject *name) {
  PyObject *value = PyObject_GetAttr(object, name);
  Py_XDECREF(value);
  return value ? value == Py_None : -1;
}

PyObject *of_execution(PyObject *span, PyObject *name) {
  PyObject *execution = PyObject_GetAttr(span, words.execution);
  PyObject *value = execution ? PyObject_GetAttr(execution, name) : NULL;
  Py_XDECREF(execution);
  return value;
}
