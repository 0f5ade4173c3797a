/* Executions of any shape in which no request is sampled: batches, coroutines and streams.
 *
 * Their requests get the recorder's own spans, as bare as it would make them. So there is nothing to hand over, and
 * the recorder can take any one step that is unusual.
 */
#include "core.h"

#include <string.h>

#define FINAL 1
#define LED_TAIL ":0:00000000\"" /* as tap/context.c ends the context of a request that is not sampled */

/* The tap's id for a request that it has not sampled, which is empty where it gave none. Else NULL. */
static PyObject *led_id(PyObject *parameters) {
  static const char head[] = "{\"" CONTEXT_KEY "\":\":";
  PyObject *encoded = PyUnicode_AsUTF8String(parameters), *id = NULL;
  const char *text = encoded ? PyBytes_AsString(encoded) : NULL;
  if (text && !strstr(text, CONTEXT_KEY))
    id = held(words.empty);
  else if (text && !strncmp(text, head, strlen(head)) && is_id(text += strlen(head)) &&
           !strncmp(text + ID_LENGTH, LED_TAIL, strlen(LED_TAIL)))
    id = PyUnicode_FromStringAndSize(text, ID_LENGTH);
  Py_XDECREF(encoded);
  return id;
}

/* NULL, maybe with an error, unless the request is known not to be sampled. */
static PyObject *unsampled_origin(Core *core, PyObject *request) {
  PyObject *parameters = CALL(core->parameters, request), *origin = NULL;
  if (!parameters) return decline_if_not_text(), NULL;
  PyObject *caller = PyDict_GetItem(core->unsampled_callers, parameters);
  PyObject *id = caller ? held(words.empty) : core->led_caller == Py_None ? NULL : led_id(parameters);
  if (!caller) caller = core->led_caller;
  Py_INCREF(caller);
  if (id && is_usual_placement(core, INPUT, caller, core->inputs, request) > 0)
    origin = BLANK(core->origin_class, words.caller, caller, words.call_id, id);
  Py_DECREF(caller);
  Py_XDECREF(id);
  Py_DECREF(parameters);
  return origin;
}

static PyObject *new_span(Core *core, PyObject *request, PyObject *execution, Py_ssize_t place, PyObject *start_ns) {
  PyObject *origin = unsampled_origin(core, request);
  PyObject *weak = origin ? PyWeakref_NewRef(request, NULL) : NULL;
  PyObject *index = weak ? PyLong_FromSsize_t(place) : NULL;
  PyObject *span = !index ? NULL
                          : BLANK(core->span_class, words.request, weak, words.origin, origin, words.execution,
                                  execution, words.index, index, words.start_ns, start_ns);
  Py_XDECREF(index);
  Py_XDECREF(weak);
  Py_XDECREF(origin);
  return span;
}

static PyObject *new_execution(Core *core, Py_ssize_t count, PyObject *start_ns) {
  PyObject *idle_since_ns = PyLong_FromLongLong(core->idle_since_ns);
  PyObject *size = idle_since_ns ? PyLong_FromSsize_t(count) : NULL;
  PyObject *execution = !size ? NULL
                              : BLANK(core->execution_class, words.start_ns, start_ns, words.idle_since_ns,
                                      idle_since_ns, words.size, size);
  Py_XDECREF(size);
  Py_XDECREF(idle_since_ns);
  return execution;
}

static int open_spans(Core *core, PyObject *execution, PyObject *spans, PyObject *requests, long long now) {
  core->requests += PyList_Size(spans);
  core->idle_since_ns = 0;
  set_field(&core->latest, execution);
  if (core->watch != Py_None && succeeded(CALL(core->watch, execution)) < 0) return -1;
  for (Py_ssize_t i = 0; i < PyList_Size(spans); i++)
    if (open_span(core, PyList_GetItem(spans, i), PyList_GetItem(requests, i), now) < 0) return -1;
  return core->tracking ? enter_spans(core, spans) : 1;
}

/* As Recorder.begin. Unless `*execution` is set, nothing has changed, and the recorder must begin it. */
int begin_unsampled(Core *core, PyObject *requests, PyObject **execution) {
  Py_ssize_t count = core->attached && PyList_CheckExact(requests) ? PyList_Size(requests) : 0;
  if (!count || (!core->tracking && (count > 1 || core->decoupled))) return 0;
  long long now = now_ns();
  PyObject *start_ns = PyLong_FromLongLong(now);
  PyObject *made = start_ns ? new_execution(core, count, start_ns) : NULL;
  PyObject *spans = made ? PyList_New(0) : NULL;
  for (Py_ssize_t i = 0; spans && i < count; i++) {
    PyObject *span = new_span(core, PyList_GetItem(requests, i), made, i, start_ns);
    if (!span || PyList_Append(spans, span) < 0) Py_CLEAR(spans);
    Py_XDECREF(span);
  }
  int result = -(PyErr_Occurred() != NULL);
  if (spans && (result = set_taken(made, words.spans, held(spans))) > 0) {
    *execution = held(made);
    result = open_spans(core, made, spans, requests, now);
  }
  Py_XDECREF(spans);
  Py_XDECREF(made);
  Py_XDECREF(start_ns);
  return result;
}

/* Whether the span is not recorded, and has no error that would have it kept. */
static int is_uneventful(PyObject *span) {
  int unrecorded = is_none_at(span, words.weight);
  return unrecorded > 0 ? is_none_at(span, words.error) : unrecorded;
}

static int is_usual_response(Core *core, PyObject *span, PyObject *response) {
  int usual = has_succeeded(core, response);
  if (usual <= 0) return usual;
  PyObject *origin = PyObject_GetAttr(span, words.origin);
  PyObject *caller = origin ? PyObject_GetAttr(origin, words.caller) : NULL;
  usual = caller ? is_usual_placement(core, OUTPUT, caller, core->output_tensors, response) : -1;
  Py_XDECREF(caller);
  Py_XDECREF(origin);
  return usual;
}

/* Another thread may have had the span kept since it was last looked at. */
static int finish(Core *core, PyObject *span, long long now) {
  int uneventful = is_uneventful(span);
  if (uneventful == 0) return succeeded(PyObject_CallFunction(core->finish, "OOL", span, Py_None, now));
  int closed = uneventful < 0 ? -1 : close_span(core, span, now);
  return closed > 0 ? set_number(span, words.end_ns, now) : closed;
}

static int ends_as_usual(Core *core, PyObject *spans, PyObject *responses) {
  Py_ssize_t count = PyList_Size(spans);
  if (count < 0) return -1;
  int usual = core->decoupled ? responses == Py_None : PyList_CheckExact(responses) && PyList_Size(responses) == count;
  for (Py_ssize_t i = 0; usual > 0 && i < count; i++) {
    PyObject *span = PyList_GetItem(spans, i);
    if (core->decoupled) {
      PyObject *rescheduled = PyObject_GetAttr(span, words.rescheduled);
      usual = rescheduled ? rescheduled == Py_False : -1;
      Py_XDECREF(rescheduled);
    } else if ((usual = is_uneventful(span)) > 0) {
      PyObject *response = PyList_GetItem(responses, i);
      Py_XINCREF(response);
      usual = response ? is_usual_response(core, span, response) : -1;
      Py_XDECREF(response);
    }
  }
  return usual;
}

/* As Shortcut.end, for an execute that returned. Whether that was all; otherwise the recorder has to end it. */
int end_unsampled(Core *core, PyObject *execution, PyObject *responses) {
  int result = core->attached ? is_none_at(execution, words.batch) : 0;
  if (result <= 0) return result;
  PyObject *spans = PyObject_GetAttr(execution, words.spans);
  long long now = now_ns();
  result = spans ? ends_as_usual(core, spans, responses) : -1;
  for (Py_ssize_t i = 0; result > 0 && !core->decoupled && i < PyList_Size(spans); i++)
    if (finish(core, PyList_GetItem(spans, i), now) < 0) result = -1;
  Py_XDECREF(spans);
  if (result > 0) result = set_number(execution, words.end_ns, now);
  /* Breaks the cycle, which on a GPU host the probe does once it has placed their copies. */
  if (result > 0 && core->watch == Py_None) result = set_taken(execution, words.spans, PyList_New(0));
  if (result > 0 && execution == core->latest) core->idle_since_ns = now;
  return result;
}

/* As hooks/requests.py's _sent. An error later on has the span kept, with what it has sent until then. */
static int sent(Core *core, PyObject *span, int responded, int final, long long start_ns) {
  if (response_sent(core, span) < 0) return -1;
  if (responded) {
    long long responses = number_at(span, words.responses);
    if (responses < 0 || (!responses && set_number(span, words.first_response_ns, start_ns) < 0)) return -1;
    if (set_number(span, words.responses, responses + 1) < 0) return -1;
    if (set_number(span, words.last_seen_ns, start_ns) < 0) return -1;
  }
  return final ? finish(core, span, now_ns()) : 1;
}

/* The open span of a sender, if nothing but this response's count need be noted. Else NULL, maybe with an error. */
static PyObject *quiet_span(Core *core, PyObject *sender, PyObject *response) {
  PyObject *span = look_up(core->by_sender, sender);
  if (!span || !PyDict_GetItem(core->open, span)) return NULL;
  Py_INCREF(span);
  if (is_uneventful(span) <= 0 || (response != Py_None && is_usual_response(core, span, response) <= 0)) Py_CLEAR(span);
  return span;
}

PyObject *send_hook(const struct hook *hook, PyObject *args, PyObject *kwargs) {
  static char *names[] = {"", "response", "flags", NULL};
  Core *core = hook->core;
  PyObject *sender, *response = Py_None, *flags = words.zero;
  long long since = steady_ns();
  int usual = core->attached && PyArg_ParseTupleAndKeywords(args, kwargs, "O|OO", names, &sender, &response, &flags) &&
              (PyObject *)Py_TYPE(sender) == core->sender_class && PyLong_CheckExact(flags);
  PyErr_Clear();
  PyObject *span = usual ? quiet_span(core, sender, response) : NULL;
  CHARGE(core, since);
  if (!span) return pass_on(hook, args, kwargs, -(PyErr_Occurred() != NULL));
  long long start_ns = now_ns();
  PyObject *none = PyObject_Call(hook->plainly, args, kwargs);
  if (none) {
    since = steady_ns();
    int final = PyLong_AsUnsignedLongMask(flags) & FINAL;
    none = observed(core, none, sent(core, span, response != Py_None, final, start_ns), since);
  }
  Py_DECREF(span);
  return none;
}

/* For the hooks that only take notes on tensors, which are of no use while nothing is recorded. */
static int records_nothing(Core *core) {
  return core->attached && core->journal == Py_None && PyAnySet_Check(core->recorded) && !PySet_Size(core->recorded);
}

PyObject *note_hook(const struct hook *hook, PyObject *args, PyObject *kwargs) {
  return PyObject_Call(records_nothing(hook->core) ? hook->plainly : hook->in_full, args, kwargs);
}

/* A GPU tensor has no array, and a request that asks for one is kept. Asking again does no harm. */
PyObject *as_numpy_hook(const struct hook *hook, PyObject *args, PyObject *kwargs) {
  if (records_nothing(hook->core)) {
    PyObject *array = PyObject_Call(hook->plainly, args, kwargs);
    if (array || !PyErr_ExceptionMatches(PyExc_Exception)) return array;
    PyErr_Clear();
  }
  return PyObject_Call(hook->in_full, args, kwargs);
}
