/* The Core type, which Python fills in, and the small helpers of its hooks. */
#include "core.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <structmember.h>
#include <time.h>

/* Outside the stable ABI, but in every Python that Triton can use: pybind11 makes all its methods with it. */
PyAPI_FUNC(PyObject *) PyInstanceMethod_New(PyObject *function);

struct words words;

long long now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * 1000000000ll + now.tv_nsec;
}

PyObject *new_id(Core *core) {
  char text[ID_LENGTH];
  unsigned long long number = core->next_id++;
  for (int i = ID_LENGTH - 1; i >= 0; i--, number >>= 4) text[i] = "0123456789abcdef"[number & 15];
  return PyUnicode_FromStringAndSize(text, sizeof text);
}

void set_field(PyObject **field, PyObject *value) {
  PyObject *old = *field;
  *field = held(value);
  Py_DECREF(old);
}

/* For a call whose result is of no use, which this releases. */
int succeeded(PyObject *result) {
  if (!result) return -1;
  Py_DECREF(result);
  return 1;
}

int is_tuple_of(PyObject *value, Py_ssize_t size) {
  return value && PyTuple_Check(value) && PyTuple_Size(value) == size;
}

/* Clears the error that is set, and returns it with its traceback. */
PyObject *take_error(void) {
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  if (!error) error = held(Py_None);
  if (traceback) PyException_SetTraceback(error, traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  return error;
}

/* Hands on the error that is set, which ends in faults.py. It comes back only if it is not ours to swallow. */
int hand_error_to(PyObject *handler) {
  PyObject *error = take_error();
  int result = succeeded(CALL(handler, error));
  Py_DECREF(error);
  return result;
}

/* Takes over `entry`, which may be NULL. The journal's request may have left the shortcut meanwhile. */
int jot(Core *core, PyObject *journal, PyObject *entry) {
  int result = entry ? PyList_Append(journal, entry) : -1;
  Py_XDECREF(entry);
  if (result < 0) return -1;
  if (journal == core->journal && PyList_Size(journal) <= core->max_entries) return 1;
  return succeeded(CALL(core->catch_up, journal));
}

static PyObject *take(Core *core, PyObject *unused) {
  (void)unused;
  /* Allocated first: that can run the garbage collector, and so let another thread in. */
  PyObject *taken = PyTuple_New(2);
  if (!taken) return NULL;
  PyTuple_SetItem(taken, 0, core->request);
  PyTuple_SetItem(taken, 1, core->journal);
  core->request = held(Py_None);
  core->journal = held(Py_None);
  return taken;
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
  (void)args, (void)kwargs;
  Core *core = (Core *)PyType_GenericAlloc(type, 0);
#define CLEAR(name) core->name = held(Py_None);
  if (core) {
    CORE_OBJECTS(CLEAR)
  }
  return (PyObject *)core;
}

/* A hook as a method for a class, with the name and docstring of what it replaces. Those few bytes are never freed. */
static PyObject *as_method(Core *core, PyObject *args) {
  const char *name, *doc;
  if (!PyArg_ParseTuple(args, "sz", &name, &doc)) return NULL;
  void *hook = !strcmp(name, "execute") ? execute_hook : !strcmp(name, "exec") ? exec_hook : construct_hook;
  PyMethodDef *definition = malloc(sizeof *definition);
  char *own_name = strdup(name);
  if (!definition || !own_name) return free(definition), free(own_name), PyErr_NoMemory();
  *definition = (PyMethodDef){own_name, hook, METH_VARARGS | METH_KEYWORDS, doc ? strdup(doc) : NULL};
  PyObject *function = PyCFunction_NewEx(definition, (PyObject *)core, NULL);
  PyObject *method = function ? PyInstanceMethod_New(function) : NULL;
  Py_XDECREF(function);
  return method;
}

#define MEMBER(name, type) {#name, type, offsetof(Core, name), 0, NULL},
#define OBJECT(name) MEMBER(name, T_OBJECT_EX)

/* clang-format off */
static PyMemberDef members[] = {
    CORE_OBJECTS(OBJECT)
    MEMBER(start_ns, T_LONGLONG) MEMBER(idle_since_ns, T_LONGLONG) MEMBER(requests, T_LONGLONG)
    MEMBER(calls_under_way, T_LONGLONG)
    MEMBER(backlog, T_LONGLONG) MEMBER(max_backlog, T_LONGLONG) MEMBER(max_entries, T_LONGLONG)
    MEMBER(max_built, T_LONGLONG) MEMBER(next_id, T_ULONGLONG) MEMBER(usable, T_BOOL) MEMBER(in_unrecorded_run, T_BOOL)
    {0}};
static PyMethodDef methods[] = {
    {"as_method", (PyCFunction)as_method, METH_VARARGS, NULL},
    {"take", (PyCFunction)take, METH_NOARGS, NULL},
    {0}};
/* clang-format on */

/* A process has one core for as long as it lives, so the type frees nothing and is unknown to the garbage collector. */
static PyType_Slot slots[] = {{Py_tp_new, create}, {Py_tp_members, members}, {Py_tp_methods, methods}, {0}};
static PyType_Spec spec = {"tensorhop.shortcut._core.Core", sizeof(Core), 0, Py_TPFLAGS_DEFAULT, slots};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_core", .m_size = -1};

__attribute__((visibility("default"))) PyObject *PyInit__core(void) {
#define INTERN(name) if (!(words.name = PyUnicode_InternFromString(#name))) return NULL;
  WORDS(INTERN)
  if (!(words.empty = PyUnicode_FromString("")) || !(words.zero = PyLong_FromLong(0))) return NULL;
  PyObject *module = PyModule_Create(&definition);
  PyObject *type = module ? PyType_FromSpec(&spec) : NULL;
  if (type && PyModule_AddObject(module, "Core", type) == 0) return module;
  Py_XDECREF(type);
  Py_XDECREF(module);
  return NULL;
}
