/* The wrapper around a model's execute. */
#include "core.h"

#include <string.h>

#define MAX_BACKLOG 10000 /* entries in all the journals that wait for the exporter */

enum { WEIGHT, CALLER, TRACE_ID, ORIGIN_FIELDS = 6 };

static int wake(Core *core) { return succeeded(CALL_METHOD(core->handover, words._wake_on_entry)); }

static int begin_unrecorded(Core *core, PyObject *request, PyObject *caller, long long now) {
  core->requests++;
  core->start_ns = now;
  set_field(&core->caller, caller);
  set_field(&core->request, request);
  int usual = is_usual_placement(core, INPUT, caller, core->inputs, request);
  if (usual <= 0) return usual < 0 ? -1 : wake(core);
  if (core->in_unrecorded_run || core->watch_unrecorded == Py_None) return 1;
  core->in_unrecorded_run = 1;
  return succeeded(PyObject_CallFunction(core->watch_unrecorded, "L", now));
}

static int begin_recorded(Core *core, PyObject *request, PyObject *request_id, PyObject *origin, long long now) {
  core->requests++;
  core->in_unrecorded_run = 0;
  if (core->watch_recorded != Py_None && succeeded(PyObject_CallObject(core->watch_recorded, NULL)) < 0) return -1;
  PyObject *span_id = new_id(core);
  PyObject *tail = span_id ? CALL(core->tail_of, PyTuple_GetItem(origin, WEIGHT)) : NULL;
  PyObject *inputs = tail ? describe_tensors(core, core->inputs, request, 1) : NULL;
  PyObject *journal = !inputs ? NULL
                              : Py_BuildValue("[O(iLLOOOO)]", Py_None, BEGAN, now, core->idle_since_ns, span_id,
                                              origin, request_id, inputs);
  if (journal) {
    PyObject *trace_id = PyTuple_GetItem(origin, TRACE_ID);
    set_field(&core->trace_id, PyObject_IsTrue(trace_id) > 0 ? trace_id : span_id);
    set_field(&core->context_tail, tail);
    core->start_ns = now;
    set_field(&core->journal, journal);
    set_field(&core->request, request);
  }
  int result = succeeded(journal);
  Py_XDECREF(inputs);
  Py_XDECREF(tail);
  Py_XDECREF(span_id);
  /* The exporter is not keeping up. The recorder has the limits for that, and counts what it drops. */
  return result > 0 && core->backlog >= MAX_BACKLOG ? wake(core) : result;
}

/* Reads a context that differs only in its ids from one that Python has read. Otherwise NULL, maybe with an error. */
static PyObject *known_origin(Core *core, PyObject *parameters) {
  static const char head[] = "{\"" CONTEXT_KEY "\":\"";
  Py_ssize_t trace_at = sizeof head - 1, call_at = trace_at + ID_LENGTH + 1, end = call_at + ID_LENGTH;
  if (PyUnicode_GetLength(parameters) <= end) return NULL;
  PyObject *encoded = PyUnicode_AsUTF8String(parameters), *origin = NULL;
  const char *text = encoded ? PyBytes_AsString(encoded) : NULL;
  if (text && !memcmp(text, head, trace_at) && is_id(text + trace_at) &&
      text[call_at - 1] == ':' && is_id(text + call_at)) {
    PyObject *rest = PyUnicode_Substring(parameters, end, PY_SSIZE_T_MAX);
    PyObject *known = rest ? PyDict_GetItem(core->sampled_callers, rest) : NULL;
    PyObject *trace_id = is_tuple_of(known, 2) ? PyUnicode_Substring(parameters, trace_at, call_at - 1) : NULL;
    PyObject *call_id = trace_id ? PyUnicode_Substring(parameters, call_at, end) : NULL;
    if (call_id)
      origin = PyTuple_Pack(ORIGIN_FIELDS, PyTuple_GetItem(known, WEIGHT), PyTuple_GetItem(known, CALLER), trace_id,
                            call_id, Py_None, Py_False);
    Py_XDECREF(call_id);
    Py_XDECREF(trace_id);
    Py_XDECREF(rest);
  }
  Py_XDECREF(encoded);
  return origin;
}

static int decide(Core *core, PyObject *request, PyObject *parameters, long long now) {
  PyObject *request_id = CALL(core->request_id, request);
  if (!request_id) return decline_if_not_text();
  PyObject *origin = known_origin(core, parameters);
  if (!origin && !PyErr_Occurred())
    origin = PyObject_CallFunction(core->origin_of, "OOOL", request, parameters, request_id, now);
  int result = -1;
  if (is_tuple_of(origin, ORIGIN_FIELDS))
    result = PyTuple_GetItem(origin, WEIGHT) == Py_None
                 ? begin_unrecorded(core, request, PyTuple_GetItem(origin, CALLER), now)
                 : begin_recorded(core, request, request_id, origin, now);
  else if (origin)
    PyErr_SetString(PyExc_TypeError, "origin_of gave no OriginFields");
  Py_XDECREF(origin);
  Py_DECREF(request_id);
  return result;
}

/* Whether the request has taken the shortcut. */
static int enter(Core *core, PyObject *requests) {
  if (!core->usable || !PyList_CheckExact(requests) || PyList_Size(requests) != 1) return 0;
  long long now = now_ns();
  PyObject *request = PyList_GetItem(requests, 0);
  PyObject *parameters = CALL(core->parameters, request);
  if (!parameters) return decline_if_not_text();
  PyObject *caller = PyDict_GetItem(core->unsampled_callers, parameters);
  int result = caller ? begin_unrecorded(core, request, caller, now) : decide(core, request, parameters, now);
  Py_DECREF(parameters);
  return result;
}

static int is_whole(Core *core, PyObject *outputs) {
  PyObject *only = PyList_Size(outputs) == 1 ? PyList_GetItem(outputs, 0) : NULL;
  PyObject *name = only ? PyTuple_GetItem(only, 0) : NULL;
  return name ? PyObject_RichCompareBool(name, core->sole_output, Py_EQ) : -(only != NULL);
}

static PyObject *last_entry(Core *core, PyObject *request, PyObject *response, long long now) {
  PyObject *outputs = describe_tensors(core, core->output_tensors, response, 0);
  int whole = outputs ? is_whole(core, outputs) : -1;
  PyObject *missing = whole < 0 ? NULL : whole ? held(Py_None) : CALL(core->missing_outputs, request, outputs);
  PyObject *entry = missing ? Py_BuildValue("iLOO", ENDED, now, outputs, missing) : NULL;
  Py_XDECREF(missing);
  Py_XDECREF(outputs);
  return entry;
}

/* From its check on, this calls no Python code, so no other thread can take the request meanwhile. */
static int let_go(Core *core, PyObject *entry, long long now) {
  if (core->request == Py_None) return 0;
  if (entry) {
    if (PyList_Append(core->journal, entry) < 0 || PyList_Append(core->finished, core->journal) < 0) return -1;
    core->backlog += PyList_Size(core->journal);
  }
  core->idle_since_ns = now;
  if (now > core->start_ns) core->busy_ns += now - core->start_ns;
  set_field(&core->journal, Py_None);
  set_field(&core->request, Py_None);
  return 1;
}

/* Whether that was all; otherwise the recorder has to end the request. */
static int leave(Core *core, PyObject *responses) {
  if (core->request == Py_None || !PyList_CheckExact(responses) || PyList_Size(responses) != 1) return 0;
  long long now = now_ns();
  PyObject *request = core->request, *response = PyList_GetItem(responses, 0), *entry = NULL;
  int recorded = core->journal != Py_None;
  Py_INCREF(request);
  Py_INCREF(response);
  int result = has_succeeded(core, response);
  if (result > 0 && recorded)
    result = (entry = last_entry(core, request, response, now)) ? 1 : -1;
  else if (result > 0)
    result = is_usual_placement(core, OUTPUT, core->caller, core->output_tensors, response);
  if (result > 0) result = let_go(core, entry, now);
  Py_XDECREF(entry);
  Py_DECREF(response);
  Py_DECREF(request);
  return result;
}

/* Takes over `responses`, which is NULL if execute raised. `execution` is None for the request of the shortcut. */
static PyObject *end_in_full(Core *core, PyObject *execution, PyObject *responses) {
  PyObject *failure = responses ? NULL : take_error();
  PyObject *result = CALL(core->end_in_full, execution, responses ? responses : Py_None, failure ? failure : Py_None);
  Py_XDECREF(failure);
  Py_XDECREF(responses);
  return result;
}

static PyObject *execute_unsampled(const struct hook *hook, PyObject *args, PyObject *execution) {
  Core *core = hook->core;
  PyObject *result = PyObject_Call(hook->plainly, args, NULL);
  long long since = steady_ns();
  if (result && (PyObject *)Py_TYPE(result) == core->coroutine_class && !core->usable) {
    int marked = set_taken(execution, words.is_async, held(Py_True));
    PyObject *awaiting = marked < 0 ? NULL : CALL(core->await_execute, execution, result);
    if (awaiting) set_field(&result, awaiting), Py_DECREF(awaiting);
    result = observed(core, result, awaiting ? 1 : -1, since);
    if (awaiting || !result) return result;
  } else if (result) {
    int ended = end_unsampled(core, execution, result);
    result = observed(core, result, ended, since);
    if (ended > 0 || !result) return result;
  }
  return end_in_full(core, execution, result);
}

static PyObject *execute_with_spans(const struct hook *hook, PyObject *args, long long since) {
  Core *core = hook->core;
  PyObject *execution = NULL, *result = NULL;
  core->in_unrecorded_run = 0;
  int begun = begin_unsampled(core, PyTuple_GetItem(args, 1), &execution);
  CHARGE(core, since);
  if (begun >= 0 || hand_error_to(core, words._report) >= 0)
    result = execution ? execute_unsampled(hook, args, execution) : PyObject_Call(hook->in_full, args, NULL);
  Py_XDECREF(execution);
  return result;
}

static PyObject *execute(const struct hook *hook, PyObject *args) {
  Core *core = hook->core;
  long long since = steady_ns();
  int entered = enter(core, PyTuple_GetItem(args, 1));
  if (!entered) return execute_with_spans(hook, args, since);
  CHARGE(core, since);
  if (entered < 0 && hand_error_to(core, words._abandon) < 0) return NULL;

  PyObject *responses = PyObject_Call(hook->plainly, args, NULL);
  since = steady_ns();
  int left = responses ? leave(core, responses) : 0;
  CHARGE(core, since);
  if (left > 0) return responses;
  if (left < 0 && hand_error_to(core, words._abandon) < 0) {
    Py_DECREF(responses);
    return NULL;
  }
  core->in_unrecorded_run = 0;
  return end_in_full(core, Py_None, responses);
}

PyObject *execute_hook(const struct hook *hook, PyObject *args, PyObject *kwargs) {
  Core *core = hook->core;
  /* Triton calls from C, with no frame above ours. A call of the model's own is part of that request. */
  if (core->executing || has_keywords(kwargs) || PyTuple_Size(args) != 2 || PyTuple_GetItem(args, 0) != core->model ||
      PyEval_GetFrame())
    return PyObject_Call(hook->plainly, args, kwargs);
  core->executing = 1; /* A compiled model has no frames either. */
  PyObject *result = execute(hook, args);
  core->executing = 0;
  return result;
}
