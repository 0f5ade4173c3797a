/* Keeps and reads recording/ownership.py's own tables, by its rules, so either may act on what the other has noted. */
#include "core.h"

#include <pthread.h>

#define MAX_TURNS 64 /* as there */

enum { THREAD, BEGIN, END, TURN_FIELDS };

/* The span that a weak table has for `key`, borrowed; or NULL, maybe with an error. */
PyObject *look_up(PyObject *table, PyObject *key) {
  PyObject *weak = PyWeakref_NewRef(key, NULL);
  PyObject *span = weak ? PyDict_GetItemWithError(table, weak) : NULL;
  Py_XDECREF(weak);
  return span;
}

static int note_owner(PyObject *table, PyObject *key, PyObject *span) {
  PyObject *forget = PyObject_GetAttr(table, words.pop);
  PyObject *weak = forget ? PyWeakref_NewRef(key, forget) : NULL;
  int result = weak && PyDict_SetItem(table, weak, span) == 0 ? 1 : -1;
  Py_XDECREF(weak);
  Py_XDECREF(forget);
  return result;
}

static int is_open(Core *core, PyObject *span) { return span && PyDict_GetItem(core->open, span); }

int open_span(Core *core, PyObject *span, PyObject *request, long long now) {
  if (PyDict_Size(core->open) == 0 && set_number(core->ownership, words.busy_since_ns, now) < 0) return -1;
  PyObject *key = PyLong_FromVoidPtr(request);
  int opened = key && PyDict_SetItem(core->open, span, key) == 0 && PyDict_SetItem(core->by_request, key, span) == 0;
  Py_XDECREF(key);
  return opened ? 1 : -1;
}

/* 0 if another thread closed it first. */
int close_span(Core *core, PyObject *span, long long now) {
  PyObject *key = PyDict_GetItem(core->open, span);
  if (!key) return 0;
  if (PyDict_GetItem(core->by_request, key) == span && PyDict_DelItem(core->by_request, key) < 0) return -1;
  if (PyDict_DelItem(core->open, span) < 0 || PySet_Discard(core->recorded, span) < 0) return -1;
  if (PyDict_Size(core->open) > 0) return 1;
  long long since = number_at(core->ownership, words.busy_since_ns);
  if (since >= 0 && now > since) core->busy_ns += now - since;
  return since < 0 ? -1 : 1;
}

/* NULL, maybe with an error, for a request that has no open span. */
static PyObject *span_of(Core *core, PyObject *request) {
  PyObject *key = PyLong_FromVoidPtr(request);
  PyObject *span = key ? PyDict_GetItem(core->by_request, key) : NULL;
  Py_XDECREF(key);
  if (!span) return NULL;
  Py_INCREF(span);
  PyObject *referent = CALL_METHOD(span, words.request);
  Py_XDECREF(referent);
  if (referent != request) Py_CLEAR(span);
  return span;
}

static PyObject *spans_in(PyObject *variable) {
  PyObject *spans = CALL_METHOD(variable, words.get);
  if (!spans || PyTuple_CheckExact(spans)) return spans;
  Py_DECREF(spans);
  return PyErr_Format(PyExc_TypeError, "%R holds no tuple", variable);
}

static int end_turn(PyObject *span, long long now) {
  PyObject *turns = PyObject_GetAttr(span, words.turns);
  Py_ssize_t count = turns ? PyTuple_Size(turns) : -1;
  PyObject *turn = count > 0 ? PyTuple_GetItem(turns, count - 1) : NULL;
  int result = count < 0 ? -1 : 1;
  if (turn && PyList_Size(turn) == TURN_FIELDS && !PyObject_IsTrue(PyList_GetItem(turn, END)) &&
      PyLong_AsUnsignedLong(PyList_GetItem(turn, THREAD)) == (unsigned long)pthread_self()) {
    PyObject *end = PyLong_FromLongLong(now);
    if (!end || PyList_SetItem(turn, END, end) < 0) result = -1;
  }
  Py_XDECREF(turns);
  return PyErr_Occurred() ? -1 : result;
}

static int begin_turn(PyObject *span, long long now) {
  PyObject *is_async = of_execution(span, words.is_async);
  Py_XDECREF(is_async);
  if (is_async != Py_False) return is_async ? 1 : -1;
  PyObject *turns = PyObject_GetAttr(span, words.turns);
  Py_ssize_t count = turns ? PyTuple_Size(turns) : -1;
  int result = count < 0 ? -1 : 1;
  if (0 <= count && count < MAX_TURNS) {
    PyObject *next = Py_BuildValue("([kLi])", (unsigned long)pthread_self(), now, 0);
    result = set_taken(span, words.turns, next ? PySequence_Concat(turns, next) : NULL);
    Py_XDECREF(next);
  }
  Py_XDECREF(turns);
  return result;
}

/* Takes over `read`, which may be NULL. Turns serve only the probe, so without a GPU none is noted. */
static int set_read(Core *core, PyObject *read) {
  int result = read ? 1 : -1;
  if (read && core->device != Py_None) {
    long long now = now_ns();
    PyObject *previous = spans_in(core->read);
    result = !previous ? -1 : PyTuple_Size(previous) == 1 ? end_turn(PyTuple_GetItem(previous, 0), now) : 1;
    if (result > 0 && PyTuple_Size(read) == 1) result = begin_turn(PyTuple_GetItem(read, 0), now);
    Py_XDECREF(previous);
  }
  if (result > 0) result = succeeded(CALL_METHOD(core->read, words.set, read));
  Py_XDECREF(read);
  return result;
}

int enter_spans(Core *core, PyObject *spans) {
  PyObject *batch = PySequence_Tuple(spans);
  int result = batch ? succeeded(CALL_METHOD(core->batch, words.set, batch)) : -1;
  if (result > 0) result = set_read(core, PyTuple_Size(batch) == 1 ? held(batch) : PyTuple_New(0));
  Py_XDECREF(batch);
  return result;
}

/* Only a batch with a sampled request has a log. `place` is the name of the span's field to note, or NULL. */
static int note_in_log(PyObject *span, PyObject *place) {
  PyObject *log = of_execution(span, words.batch);
  int result = log ? 1 : -1;
  if (log && log != Py_None) {
    PyObject *index = place ? PyObject_GetAttr(span, place) : NULL;
    result = place && !index ? -1 : succeeded(CALL_METHOD(log, words.note, index));
    Py_XDECREF(index);
  }
  Py_XDECREF(log);
  return result;
}

static int inputs_read(Core *core, PyObject *span, PyObject *tensors) {
  if (note_in_log(span, words.index) < 0) return -1;
  for (Py_ssize_t i = 0; i < PyList_Size(tensors); i++)
    if (note_owner(core->by_tensor, PyList_GetItem(tensors, i), span) < 0) return -1;
  PyObject *read = PyErr_Occurred() ? NULL : spans_in(core->read), *first = NULL;
  if (!read) return -1;
  int known = 0;
  for (Py_ssize_t i = PyTuple_Size(read); i--;) {
    PyObject *other = PyTuple_GetItem(read, i);
    if (is_open(core, other)) first = other, known |= other == span;
  }
  int result = known ? 1 : set_read(core, first ? PyTuple_Pack(2, first, span) : PyTuple_Pack(1, span));
  Py_DECREF(read);
  return result;
}

static int response_built(Core *core) {
  PyObject *batch = spans_in(core->batch), *read = batch ? spans_in(core->read) : NULL;
  int result = !read ? -1 : PyTuple_Size(batch) ? note_in_log(PyTuple_GetItem(batch, 0), NULL) : 1;
  if (result > 0 && PyTuple_Size(read) == 1 && PyTuple_Size(batch) != 1) result = set_read(core, PyTuple_New(0));
  Py_XDECREF(read);
  Py_XDECREF(batch);
  return result;
}

static int sender_taken(Core *core, PyObject *span, PyObject *sender) {
  if (look_up(core->by_sender, sender)) return 1;
  if (PyErr_Occurred() || note_owner(core->by_sender, sender, span) < 0) return -1;
  return set_taken(span, words.senders, Py_BuildValue("[N]", PyWeakref_NewRef(sender, NULL)));
}

/* As look_up, for the request that this thread was started for. */
static PyObject *owner_of_thread(Core *core) {
  if (PyDict_Size(core->by_thread) <= 0) return NULL;
  PyObject *ident = PyLong_FromUnsignedLong((unsigned long)pthread_self());
  PyObject *thread = ident ? PyDict_GetItem(core->threads, ident) : NULL;
  PyObject *owner = thread ? look_up(core->by_thread, thread) : NULL;
  Py_XDECREF(ident);
  return owner;
}

int response_sent(Core *core, PyObject *span) {
  PyObject *owner = owner_of_thread(core);
  if (PyErr_Occurred()) return -1;
  return !owner || owner == span ? 1 : succeeded(CALL_METHOD(core->ownership, words.response_sent, span));
}

/* The open span that all of `tensors` came with, borrowed; or NULL, maybe with an error. */
static PyObject *source_of(Core *core, PyObject *tensors) {
  PyObject *source = NULL;
  for (Py_ssize_t i = 0; i < PyTuple_Size(tensors); i++) {
    PyObject *span = look_up(core->by_tensor, PyTuple_GetItem(tensors, i));
    if (!span || (i && span != source)) return NULL;
    source = span;
  }
  return is_open(core, source) ? source : NULL;
}

/* Bad inputs are Triton's to reject, and are no evidence. */
static PyObject *as_evidence(Core *core, PyObject *inputs) {
  PyObject *tensors = PyList_CheckExact(inputs) || PyTuple_CheckExact(inputs) ? PySequence_Tuple(inputs) : NULL;
  for (Py_ssize_t i = 0; tensors && i < PyTuple_Size(tensors); i++)
    if ((PyObject *)Py_TYPE(PyTuple_GetItem(tensors, i)) != core->tensor_class) Py_CLEAR(tensors);
  return tensors || PyErr_Occurred() ? tensors : PyTuple_New(0);
}

static PyObject *owner_among_several(Core *core, PyObject *tensors, int *shared) {
  PyObject *span = source_of(core, tensors);
  if (span || PyErr_Occurred()) return span ? held(span) : NULL;
  PyObject *read = spans_in(core->read);
  if (!read) return NULL;
  for (Py_ssize_t i = PyTuple_Size(read); i--;)
    if (is_open(core, PyTuple_GetItem(read, i))) *shared = span != NULL, span = PyTuple_GetItem(read, i);
  Py_XINCREF(span);
  Py_DECREF(read);
  if (span) return span;
  if (is_open(core, span = owner_of_thread(core))) return held(span);
  if (PyErr_Occurred()) return NULL;
  PyObject *found = CALL_METHOD(core->ownership, words.current, tensors);
  span = is_tuple_of(found, 2) ? held(PyTuple_GetItem(found, 0)) : NULL;
  *shared = span && PyTuple_GetItem(found, 1) == Py_True;
  Py_XDECREF(found);
  if (span == Py_None) Py_CLEAR(span);
  return span;
}

/* As Ownership.current, for a call with these inputs. NULL, maybe with an error, if no request is open. */
PyObject *current_span(Core *core, PyObject *inputs, int *shared) {
  PyObject *span, *key;
  Py_ssize_t at = 0;
  *shared = 0;
  if (PyDict_Size(core->open) <= 1) return PyDict_Next(core->open, &at, &span, &key) ? held(span) : NULL;
  PyObject *tensors = as_evidence(core, inputs);
  span = tensors ? owner_among_several(core, tensors, shared) : NULL;
  Py_XDECREF(tensors);
  return span;
}

PyObject *inputs_hook(const struct hook *hook, PyObject *args, PyObject *kwargs) {
  Core *core = hook->core;
  PyObject *tensors = PyObject_Call(hook->plainly, args, kwargs);
  if (!tensors || !core->attached || PyTuple_Size(args) != 1) return tensors;
  long long since = steady_ns();
  PyObject *span = span_of(core, PyTuple_GetItem(args, 0));
  int result = span ? inputs_read(core, span, tensors) : -(PyErr_Occurred() != NULL);
  Py_XDECREF(span);
  return observed(core, tensors, result, since);
}

PyObject *response_hook(const struct hook *hook, PyObject *args, PyObject *kwargs) {
  PyObject *none = PyObject_Call(hook->plainly, args, kwargs);
  if (!none || !hook->core->attached) return none;
  long long since = steady_ns();
  return observed(hook->core, none, response_built(hook->core), since);
}

PyObject *sender_hook(const struct hook *hook, PyObject *args, PyObject *kwargs) {
  Core *core = hook->core;
  PyObject *span = core->attached && PyTuple_Size(args) == 1 ? span_of(core, PyTuple_GetItem(args, 0)) : NULL;
  int is_first = span ? is_none_at(span, words.senders) : -(PyErr_Occurred() != NULL);
  PyObject *sender = is_first > 0 ? PyObject_Call(hook->plainly, args, kwargs) : pass_on(hook, args, kwargs, is_first);
  if (sender && is_first > 0) {
    long long since = steady_ns();
    sender = observed(core, sender, sender_taken(core, span, sender), since);
  }
  Py_XDECREF(span);
  return sender;
}
