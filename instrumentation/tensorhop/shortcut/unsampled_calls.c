/* The BLS calls of a request that has a span but is not recorded. Each is counted, and its placements are checked. */
#include "core.h"

/* What handover.py's _answer_unsampled needs to know of a call, should its answer be unusual. */
enum { CORE, SPAN, MODEL, START_NS, SHARED, IS_ASYNC };

/* As hooks/bls_requests.py's context_for, for a span that is not recorded. */
PyObject *unsampled_context(Core *core, PyObject *span) {
  if (core->led_caller == Py_None) return held(core->unrecorded_context);
  PyObject *origin = PyObject_GetAttr(span, words.origin);
  PyObject *id = origin ? PyObject_GetAttr(origin, words.call_id) : NULL;
  int named = id ? PyObject_IsTrue(id) : -1;
  PyObject *context = named < 0 ? NULL : named ? PyUnicode_FromFormat(":%S:0:%S", id, core->led_caller) : held(Py_None);
  Py_XDECREF(id);
  Py_XDECREF(origin);
  return context;
}

/* Whether the request was built with the context that it needs now. */
static int has_right_context(Core *core, PyObject *span, PyObject *construction, PyObject *model) {
  PyObject *callee = callee_of(core, model, PyTuple_GetItem(construction, ARGUMENTS));
  int wanted = callee ? takes_context(callee) : -1;
  PyObject *context = wanted < 0 ? NULL : wanted ? unsampled_context(core, span) : held(Py_None);
  int right = context ? PyObject_RichCompareBool(context, PyTuple_GetItem(construction, CONTEXT), Py_EQ) : -1;
  Py_XDECREF(context);
  Py_XDECREF(callee);
  return right;
}

static int is_usual_call(Core *core, PyObject *span, PyObject *request, PyObject *construction, PyObject *model) {
  int usual = is_none_at(span, words.weight);
  if (usual <= 0) return usual;
  PyObject *listed = of_execution(span, words.batch_calls); /* for the sampled requests of its batch */
  Py_XDECREF(listed);
  if (listed != Py_None) return listed ? 0 : -1;
  usual = has_right_context(core, span, construction, model);
  return usual > 0 ? is_usual_placement(core, CALL_INPUT, model, core->inputs, request) : usual;
}

/* NULL, maybe with an error, unless the call has been taken, and counted. */
static PyObject *begin_call(Core *core, PyObject *request, PyObject *construction, int is_async) {
  PyObject *model = PyDict_GetItem(PyTuple_GetItem(construction, ARGUMENTS), words.model_name), *call = NULL;
  PyObject *counter = model ? PyDict_GetItem(core->call_counters, model) : NULL; /* never removed */
  if (!counter) return NULL;
  int shared;
  PyObject *inputs = PyDict_Size(core->open) > 1 ? CALL(core->inputs, request) : held(Py_None);
  PyObject *span = inputs ? current_span(core, inputs, &shared) : NULL;
  if (span && is_usual_call(core, span, request, construction, model) > 0)
    call = Py_BuildValue("OOOLOO", core, span, model, now_ns(), shared ? Py_True : Py_False,
                         is_async ? Py_True : Py_False);
  if (call && succeeded(PyIter_Next(counter)) < 0) Py_CLEAR(call);
  Py_XDECREF(span);
  Py_XDECREF(inputs);
  return call;
}

static int answered(Core *core, PyObject *call, PyObject *response) {
  PyObject *model = PyTuple_GetItem(call, MODEL);
  int usual = has_succeeded(core, response);
  if (usual > 0) usual = is_usual_placement(core, CALL_OUTPUT, model, core->output_tensors, response);
  if (usual) return usual;
  return succeeded(CALL_METHOD(core->handover, words._answer_unsampled, PyTuple_GetItem(call, SPAN), model,
                               PyTuple_GetItem(call, START_NS), PyTuple_GetItem(call, SHARED),
                               PyTuple_GetItem(call, IS_ASYNC), response));
}

static int future_answered(Core *core, PyObject *call, PyObject *future) {
  PyObject *cancelled = CALL_METHOD(future, words.cancelled);
  Py_XDECREF(cancelled);
  if (cancelled != Py_False) return cancelled ? 1 : -1;
  PyObject *error = CALL_METHOD(future, words.exception);
  Py_XDECREF(error);
  if (error != Py_None) return error ? 1 : -1;
  PyObject *response = CALL_METHOD(future, words.result);
  int result = response ? answered(core, call, response) : -1;
  Py_XDECREF(response);
  return result;
}

static PyObject *future_done(PyObject *call, PyObject *future) {
  Core *core = (Core *)PyTuple_GetItem(call, CORE);
  long long since = steady_ns();
  return observed(core, held(Py_None), core->attached ? future_answered(core, call, future) : 1, since);
}

/* Added before the model can await the future, so it runs before the model resumes. */
static int await_answer(PyObject *call, PyObject *future) {
  static PyMethodDef definition = {"future_done", future_done, METH_O, NULL};
  PyObject *callback = PyCFunction_NewEx(&definition, call, NULL);
  int result = callback ? succeeded(CALL_METHOD(future, words.add_done_callback, callback)) : -1;
  Py_XDECREF(callback);
  return result;
}

PyObject *call_unsampled(const struct hook *hook, PyObject *args, PyObject *kwargs, int is_async) {
  Core *core = hook->core;
  if (!core->attached || core->request != Py_None || has_keywords(kwargs) || PyTuple_Size(args) != 1)
    return PyObject_Call(hook->in_full, args, kwargs);
  long long since = steady_ns();
  PyObject *request = PyTuple_GetItem(args, 0), *construction = construction_of(core, request);
  PyObject *call = construction ? begin_call(core, request, construction, is_async) : NULL;
  Py_XDECREF(construction);
  CHARGE(core, since);
  if (!call) return pass_on(hook, args, NULL, -(PyErr_Occurred() != NULL));
  PyObject *result = PyObject_Call(hook->plainly, args, NULL);
  if (result) {
    since = steady_ns();
    result = observed(core, result, is_async ? await_answer(call, result) : answered(core, call, result), since);
  }
  Py_DECREF(call);
  return result;
}

PyObject *async_exec_hook(const struct hook *hook, PyObject *args, PyObject *kwargs) {
  return call_unsampled(hook, args, kwargs, 1);
}
