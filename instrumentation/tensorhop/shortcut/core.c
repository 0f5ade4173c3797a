/* The Core type, which Python fills in, and the small helpers of its hooks. */
#include "core.h"

#include <stddef.h>
#include <string.h>
#include <structmember.h>
#include <time.h>

#define FIRST_SWEEP_AT 32 /* Each sweep says when the next is due. */

struct words words;

static long long read_clock(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * 1000000000ll + now.tv_nsec;
}

long long now_ns(void) { return read_clock(CLOCK_REALTIME); }

long long steady_ns(void) { return read_clock(CLOCK_MONOTONIC); }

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

int is_id(const char *text) { return strspn(text, "0123456789abcdef") == ID_LENGTH; }

/* Clients can send any bytes, and that is not a fault. */
int decline_if_not_text(void) {
  if (!PyErr_ExceptionMatches(PyExc_UnicodeDecodeError)) return -1;
  PyErr_Clear();
  return 0;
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
int hand_error_to(Core *core, PyObject *method) {
  PyObject *error = take_error();
  int result = succeeded(CALL_METHOD(core->handover, method, error));
  Py_DECREF(error);
  return result;
}

/* Takes over `entry`, which may be NULL. The journal's request may have left the shortcut meanwhile. */
int append_entry(Core *core, PyObject *journal, PyObject *entry) {
  int result = entry ? PyList_Append(journal, entry) : -1;
  Py_XDECREF(entry);
  if (result < 0) return -1;
  if (journal == core->journal && PyList_Size(journal) <= core->max_entries) return 1;
  return succeeded(CALL_METHOD(core->handover, words._catch_up, journal));
}

static PyObject *take(Core *core, PyObject *unused) {
  (void)unused;
  /* Allocated first: that can run the garbage collector, and so let another thread in. */
  PyObject *taken = PyTuple_New(4);
  PyObject *start_ns = taken ? PyLong_FromLongLong(core->start_ns) : NULL;
  if (!start_ns) {
    Py_XDECREF(taken);
    return NULL;
  }
  if (core->request != Py_None) core->in_unrecorded_run = 0;
  PyTuple_SetItem(taken, 0, core->request);
  PyTuple_SetItem(taken, 1, core->journal);
  PyTuple_SetItem(taken, 2, held(core->caller));
  PyTuple_SetItem(taken, 3, start_ns);
  core->request = held(Py_None);
  core->journal = held(Py_None);
  return taken;
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
  (void)kwargs;
  unsigned long long first_id;
  if (!PyArg_ParseTuple(args, "K", &first_id)) return NULL;
  Core *core = (Core *)PyType_GenericAlloc(type, 0);
#define CLEAR(name) core->name = held(Py_None);
  if (core) {
    SHARED_OBJECTS(CLEAR)
    OWN_OBJECTS(CLEAR)
    core->next_id = first_id;
    core->sweep_at = FIRST_SWEEP_AT;
  }
  return (PyObject *)core;
}

static PyObject *enter(Core *core, PyObject *spans) {
  long long since = steady_ns();
  return observed(core, held(Py_None), enter_spans(core, spans), since);
}

static PyObject *end(Core *core, PyObject *args) {
  PyObject *execution, *responses;
  if (!PyArg_UnpackTuple(args, "end", 2, 2, &execution, &responses)) return NULL;
  long long since = steady_ns();
  int ended = end_unsampled(core, execution, responses);
  return observed(core, PyBool_FromLong(ended > 0), ended, since);
}

#define MEMBER(name, type) {#name, type, offsetof(Core, name), 0, NULL},
#define OBJECT(name) MEMBER(name, T_OBJECT_EX)

/* clang-format off */
static PyMemberDef members[] = {
    SHARED_OBJECTS(OBJECT)
    MEMBER(idle_since_ns, T_LONGLONG) MEMBER(requests, T_LONGLONG) MEMBER(calls_under_way, T_LONGLONG)
    MEMBER(backlog, T_LONGLONG) MEMBER(max_entries, T_LONGLONG) MEMBER(usable, T_BOOL)
    MEMBER(hooks_ns, T_LONGLONG) MEMBER(busy_ns, T_LONGLONG)
    MEMBER(attached, T_BOOL) MEMBER(decoupled, T_BOOL) MEMBER(tracking, T_BOOL)
    {0}};
static PyMethodDef methods[] = {
    {"as_method", (PyCFunction)as_method, METH_VARARGS, NULL},
    {"take", (PyCFunction)take, METH_NOARGS, NULL},
    {"enter", (PyCFunction)enter, METH_O, NULL},
    {"describe_all", (PyCFunction)describe_all, METH_VARARGS, NULL},
    {"end", (PyCFunction)end, METH_VARARGS, NULL},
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
  if (!(words.context_key = PyUnicode_InternFromString(CONTEXT_KEY))) return NULL;
  PyObject *module = PyModule_Create(&definition);
  PyObject *type = module ? PyType_FromSpec(&spec) : NULL;
  if (type && PyModule_AddObject(module, "Core", type) == 0) return module;
  Py_XDECREF(type);
  Py_XDECREF(module);
  return NULL;
}
