/* The hook on building a BLS request, and that on executing one while the model's own is taking the shortcut. */
#include "core.h"

/* In every Python, though its headers show it to the stable ABI only from 3.10. */
PyAPI_FUNC(int) PyFrame_GetLineNumber(struct _frame *frame);

#define TRUST_NS 100000000 /* as long as registry.py trusts an answer */

PyObject *callee_of(Core *core, PyObject *model, PyObject *arguments) {
  if (PyDict_GetItem(arguments, words.model_version)) return CALL_METHOD(core->bls, words.callee, arguments);
  PyObject *key = Py_BuildValue("Oi", model, -1);
  if (!key) return NULL;
  PyObject *answer = PyDict_GetItem(core->callees, key);
  Py_DECREF(key);
  if (!is_tuple_of(answer, 2) || steady_ns() * 1e-9 >= PyFloat_AsDouble(PyTuple_GetItem(answer, 0)))
    return CALL_METHOD(core->bls, words.callee, arguments);
  return held(PyTuple_GetItem(answer, 1));
}

int takes_context(PyObject *callee) {
  PyObject *spans = PyTuple_GetItem(callee, 0);
  return spans ? PyObject_IsTrue(spans) : -1;
}

/* Takes over `construction`, which may be NULL. */
static int remember(Core *core, PyObject *request, PyObject *construction) {
  PyObject *key = construction ? PyLong_FromVoidPtr(request) : NULL;
  int result = key && PyDict_SetItem(core->constructions, key, construction) == 0 ? 1 : -1;
  Py_XDECREF(key);
  Py_XDECREF(construction);
  return result;
}

/* 0 if Triton refuses the arguments, which are then to raise what they would without us. */
static int construct(const struct hook *hook, PyObject *args, PyObject *arguments, PyObject *context) {
  if (context != Py_None) {
    PyObject *own = PyDict_GetItem(arguments, words.parameters);
    PyObject *parameters = own && own != Py_None ? PyDict_Copy(own) : PyDict_New();
    int failed = !parameters || PyDict_SetItem(parameters, words.context_key, context) < 0 ||
                 PyDict_SetItem(arguments, words.parameters, parameters) < 0;
    Py_XDECREF(parameters);
    if (failed) return -1;
  }
  long long since = steady_ns();
  int constructed = succeeded(PyObject_Call(hook->plainly, args, arguments));
  hook->core->hooks_ns -= steady_ns() - since; /* Triton's own time, within what construct_hook charges. */
  if (constructed > 0) return 1;
  if (!PyErr_ExceptionMatches(PyExc_Exception)) return -1;
  PyErr_Clear();
  return 0;
}

/* The inputs are not ours to keep, and the model may go on to change its parameters. */
static int strip(PyObject *arguments) {
  if (PyDict_GetItem(arguments, words.parameters) && PyDict_DelItem(arguments, words.parameters) < 0) return -1;
  return PyDict_DelItem(arguments, words.inputs);
}

static PyObject *lone_context(Core *core, PyObject *call_id) {
  if (call_id == words.empty) return held(core->unrecorded_context);
  return PyUnicode_FromFormat("%S:%U%S", core->trace_id, call_id, core->context_tail);
}

static PyObject *span_context(Core *core, PyObject *span, PyObject *call_id) {
  if (call_id == words.empty) return unsampled_context(core, span);
  PyObject *weight = PyObject_GetAttr(span, words.weight), *tail = weight ? CALL(core->tail_of, weight) : NULL;
  PyObject *trace_id = tail ? PyObject_GetAttr(span, words.trace_id) : NULL;
  PyObject *context = trace_id ? PyUnicode_FromFormat("%S:%U%S", trace_id, call_id, tail) : NULL;
  Py_XDECREF(trace_id);
  Py_XDECREF(tail);
  Py_XDECREF(weight);
  return context;
}

/* For the request that is taking the shortcut, or else for the span of the one that the model is working on. */
static int build(const struct hook *hook, PyObject *args, PyObject *arguments, PyObject *callee, int *constructed) {
  Core *core = hook->core;
  int wanted = takes_context(callee), shared, result = -1;
  if (wanted < 0) return -1;
  int lone = core->request != Py_None;
  PyObject *span = lone ? NULL : current_span(core, PyDict_GetItem(arguments, words.inputs), &shared);
  if (!lone && !span) return -(PyErr_Occurred() != NULL);
  long long shortcut_ns = lone ? core->start_ns : 0;
  int unrecorded = lone ? core->journal == Py_None : is_none_at(span, words.weight);
  PyObject *request = PyTuple_GetItem(args, 0), *context = NULL;
  PyObject *call_id = unrecorded < 0 ? NULL : unrecorded ? held(words.empty) : new_id(core);
  if (call_id)
    context = !wanted ? held(Py_None) : lone ? lone_context(core, call_id) : span_context(core, span, call_id);
  if (context) result = construct(hook, args, arguments, context);
  if (result > 0) {
    *constructed = 1;
    PyObject *weak = strip(arguments) < 0 ? NULL : PyWeakref_NewRef(request, NULL);
    result = remember(core, request,
                      weak ? Py_BuildValue("OOOOOL", weak, arguments, context, call_id, callee, shortcut_ns) : NULL);
    Py_XDECREF(weak);
  }
  Py_XDECREF(context);
  Py_XDECREF(call_id);
  Py_XDECREF(span);
  return result;
}

static int has_plain_type(Core *core, PyObject *value) {
  Py_ssize_t count = PyTuple_CheckExact(core->plain_types) ? PyTuple_Size(core->plain_types) : 0;
  for (Py_ssize_t index = 0; index < count; index++)
    if (PyTuple_GetItem(core->plain_types, index) == (PyObject *)Py_TYPE(value)) return 1;
  return 0;
}

/* As hooks/arguments.py's PlainTypes. */
static int is_plain(Core *core, PyObject *value) {
  PyObject *key, *item;
  Py_ssize_t at = 0;
  int plain = 1;
  if (PyList_CheckExact(value))
    while (plain && at < PyList_Size(value)) plain = has_plain_type(core, PyList_GetItem(value, at++));
  else if (PyTuple_CheckExact(value))
    while (plain && at < PyTuple_Size(value)) plain = has_plain_type(core, PyTuple_GetItem(value, at++));
  else if (PyDict_CheckExact(value))
    while (plain && PyDict_Next(value, &at, &key, &item))
      plain = has_plain_type(core, key) && has_plain_type(core, item);
  else
    plain = has_plain_type(core, value);
  return plain;
}

static int are_usual_arguments(Core *core, PyObject *kwargs) {
  PyObject *model = PyDict_GetItem(kwargs, words.model_name), *inputs = PyDict_GetItem(kwargs, words.inputs);
  PyObject *own = PyDict_GetItem(kwargs, words.parameters), *key, *value;
  if (!model || !inputs || (own && own != Py_None && !PyDict_CheckExact(own))) return 0;
  for (Py_ssize_t at = 0; PyDict_Next(kwargs, &at, &key, &value);)
    if (!is_plain(core, value) && PyUnicode_Compare(key, words.model_name) != 0) return 0;
  return 1;
}

/* As an exact str. NULL, with no error, leaves the rarer forms to Python. */
static PyObject *usual_name(PyObject *given) {
  PyObject *name = PyUnicode_Check(given) ? PyUnicode_FromObject(given)
                   : PyBytes_Check(given) ? PyUnicode_DecodeUTF8(PyBytes_AsString(given), PyBytes_Size(given), NULL)
                                          : NULL;
  if (name && PyUnicode_FindChar(name, 0, 0, PY_SSIZE_T_MAX, 1) != -1) Py_CLEAR(name);
  if (!name) PyErr_Clear();
  return name;
}

/* How `request` was built, or NULL, maybe with an error. */
PyObject *construction_of(Core *core, PyObject *request) {
  PyObject *key = PyLong_FromVoidPtr(request);
  PyObject *construction = key ? PyDict_GetItem(core->constructions, key) : NULL;
  Py_XDECREF(key);
  if (!is_tuple_of(construction, CONSTRUCTION_FIELDS)) return NULL;
  Py_INCREF(construction);
  PyObject *referent = CALL(PyTuple_GetItem(construction, REQUEST));
  Py_XDECREF(referent);
  if (referent != request) Py_CLEAR(construction);
  return construction;
}

static int sweep(Core *core) {
  PyObject *limit = CALL_METHOD(core->bls, words.sweep);
  long long sweep_at = limit ? PyLong_AsLongLong(limit) : -1;
  Py_XDECREF(limit);
  if (sweep_at < 0) return -1;
  core->sweep_at = sweep_at;
  return 1;
}

static int construct_named(const struct hook *hook, PyObject *args, PyObject *kwargs, PyObject *model,
                           int *constructed) {
  Core *core = hook->core;
  if (PyDict_Size(core->constructions) > core->sweep_at && sweep(core) < 0) return -1;
  PyObject *known = construction_of(core, PyTuple_GetItem(args, 0));
  Py_XDECREF(known);
  if (known || PyErr_Occurred()) return known ? 0 : -1; /* pybind11 ignores a second __init__. */
  PyObject *arguments = PyDict_Copy(kwargs);
  int named = arguments && PyDict_SetItem(arguments, words.model_name, model) == 0;
  PyObject *callee = named ? callee_of(core, model, arguments) : NULL;
  int result = callee ? build(hook, args, arguments, callee, constructed) : -1;
  Py_XDECREF(callee);
  Py_XDECREF(arguments);
  return result;
}

PyObject *construct_hook(const struct hook *hook, PyObject *args, PyObject *kwargs) {
  Core *core = hook->core;
  long long since = steady_ns();
  int usual = core->attached && kwargs && PyTuple_Size(args) == 1 && are_usual_arguments(core, kwargs);
  PyObject *model = usual ? usual_name(PyDict_GetItem(kwargs, words.model_name)) : NULL;
  int constructed = 0, result = model ? construct_named(hook, args, kwargs, model, &constructed) : 0;
  Py_XDECREF(model);
  CHARGE(core, since);
  if (result < 0 && hand_error_to(core, words._report) < 0) return NULL;
  return constructed ? held(Py_None) : PyObject_Call(hook->in_full, args, kwargs);
}

/* As construction_of, but only if it was built by the request that is taking the shortcut now. */
static PyObject *constructed_here(Core *core, PyObject *request) {
  PyObject *construction = construction_of(core, request);
  if (construction && PyLong_AsLongLong(PyTuple_GetItem(construction, SHORTCUT_NS)) != core->start_ns)
    Py_CLEAR(construction);
  return construction;
}

/* The file and line of the user's code that is calling. */
static PyObject *calling_line(Core *core) {
  PyObject *frame = (PyObject *)PyEval_GetFrame();
  if (!frame) return CALL(core->line_of, Py_None);
  PyObject *code = PyObject_GetAttr(frame, words.f_code);
  PyObject *path = code ? PyObject_GetAttr(code, words.co_filename) : NULL;
  PyObject *file = path ? PyDict_GetItem(core->user_files, path) : NULL, *line = NULL;
  if (file && PyObject_IsTrue(file) > 0)
    line = Py_BuildValue("Oi", file, PyFrame_GetLineNumber((void *)frame));
  else if (path)
    line = CALL(core->line_of, frame);
  Py_XDECREF(path);
  Py_XDECREF(code);
  return line;
}

static int append_call(Core *core, PyObject *journal, PyObject *request, PyObject *construction, PyObject *model) {
  PyObject *arguments = PyTuple_GetItem(construction, ARGUMENTS), *callee = PyTuple_GetItem(construction, CALLEE);
  /* Executing it again is another call, which needs another id. */
  PyObject *used = PyTuple_Pack(CONSTRUCTION_FIELDS, PyTuple_GetItem(construction, REQUEST), arguments,
                                PyTuple_GetItem(construction, CONTEXT), words.empty, callee, words.zero);
  if (remember(core, request, used) < 0) return -1;
  PyObject *memory = PyDict_GetItem(arguments, words.preferred_memory);
  PyObject *preference = memory ? CALL_METHOD(core->bls, words.preference, memory) : held(Py_None);
  PyObject *line = preference ? calling_line(core) : NULL;
  PyObject *inputs = line ? describe_tensors(core, core->inputs, request, 0) : NULL;
  PyObject *entry = !inputs ? NULL
                            : Py_BuildValue("iOOOLOOO", CALLED, PyTuple_GetItem(construction, CALL_ID), model, callee,
                                            now_ns(), line, preference, inputs);
  Py_XDECREF(inputs);
  Py_XDECREF(line);
  Py_XDECREF(preference);
  return append_entry(core, journal, entry);
}

/* In a long request, the callee may have been replaced since by a model that would not hide the context. */
static int has_same_callee(Core *core, PyObject *construction, PyObject *model) {
  if (now_ns() - core->start_ns < TRUST_NS) return 1;
  PyObject *callee = callee_of(core, model, PyTuple_GetItem(construction, ARGUMENTS));
  int same = callee ? PyObject_RichCompareBool(callee, PyTuple_GetItem(construction, CALLEE), Py_EQ) : -1;
  Py_XDECREF(callee);
  return same;
}

/* Whether the call has been taken, and counted. */
static int begin_call(Core *core, PyObject *journal, PyObject *request, PyObject *construction, PyObject *model) {
  PyObject *counter = PyDict_GetItem(core->call_counters, model); /* never removed */
  int usual = counter ? has_same_callee(core, construction, model) : 0;
  if (usual <= 0) return usual;
  int taken = journal == Py_None ? is_usual_placement(core, CALL_INPUT, model, core->inputs, request)
                                 : append_call(core, journal, request, construction, model);
  return taken > 0 ? succeeded(PyIter_Next(counter)) : taken;
}

static int answer_in_full(Core *core, PyObject *journal, PyObject *call_id, PyObject *model, long long start_ns,
                          PyObject *outcome) {
  PyObject *start = PyLong_FromLongLong(start_ns);
  if (!start) return -1;
  int result = succeeded(CALL_METHOD(core->handover, words._answer_in_full, journal, call_id, model, start, outcome));
  Py_DECREF(start);
  return result;
}

static int end_call(Core *core, PyObject *journal, PyObject *call_id, PyObject *model, long long start_ns,
                    PyObject *outcome) {
  int usual = has_succeeded(core, outcome);
  if (usual > 0 && journal == Py_None)
    usual = is_usual_placement(core, CALL_OUTPUT, model, core->output_tensors, outcome);
  if (usual == 0) return answer_in_full(core, journal, call_id, model, start_ns, outcome);
  if (usual < 0 || journal == Py_None) return usual;
  long long end_ns = now_ns();
  PyObject *outputs = describe_tensors(core, core->output_tensors, outcome, 1);
  PyObject *entry = outputs ? Py_BuildValue("iOLO", ANSWERED, call_id, end_ns, outputs) : NULL;
  Py_XDECREF(outputs);
  return append_entry(core, journal, entry);
}

static PyObject *make_call(const struct hook *hook, PyObject *args, PyObject *journal, PyObject *call_id,
                           PyObject *model) {
  Core *core = hook->core;
  long long start_ns = now_ns();
  core->calls_under_way++;
  PyObject *response = PyObject_Call(hook->plainly, args, NULL);
  core->calls_under_way--;
  long long since = steady_ns();
  PyObject *error = response ? NULL : take_error();
  if (end_call(core, journal, call_id, model, start_ns, response ? response : error) < 0 &&
      hand_error_to(core, words._report) < 0)
    Py_CLEAR(response);
  else if (error)
    PyErr_SetObject((PyObject *)Py_TYPE(error), error);
  Py_XDECREF(error);
  CHARGE(core, since);
  return response;
}

PyObject *exec_hook(const struct hook *hook, PyObject *args, PyObject *kwargs) {
  Core *core = hook->core;
  if (core->request == Py_None) return call_unsampled(hook, args, kwargs, 0);
  if (has_keywords(kwargs) || PyTuple_Size(args) != 1) return PyObject_Call(hook->in_full, args, kwargs);
  PyObject *request = PyTuple_GetItem(args, 0), *journal = core->journal;
  long long since = steady_ns();
  Py_INCREF(journal);
  PyObject *construction = constructed_here(core, request);
  PyObject *model = construction ? PyDict_GetItem(PyTuple_GetItem(construction, ARGUMENTS), words.model_name) : NULL;
  int taken = model ? begin_call(core, journal, request, construction, model) : -(PyErr_Occurred() != NULL);
  CHARGE(core, since);
  PyObject *result = taken > 0 ? make_call(hook, args, journal, PyTuple_GetItem(construction, CALL_ID), model)
                               : pass_on(hook, args, NULL, taken);
  Py_XDECREF(construction);
  Py_DECREF(journal);
  return result;
}
