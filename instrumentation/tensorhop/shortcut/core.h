/* What the shortcut's source files share. __init__.py says what it is for, and _core.pyi what each shared field holds.
 *
 * Everything here runs with the GIL held, on Python's stable ABI. Any call into Python or Triton can let another
 * thread change the core, so a field that is needed after a call is read again, or held.
 */
#ifndef TENSORHOP_CORE_H
#define TENSORHOP_CORE_H

#define Py_LIMITED_API 0x03080000
#include <Python.h>

/* clang-format off */
#define SHARED_OBJECTS(X) \
  X(request) X(journal) X(model) X(finished) \
  X(parameters) X(request_id) X(inputs) X(output_tensors) X(has_error) X(name) X(to_dlpack) \
  X(as_numpy) X(device) X(response_class) X(array_class) X(plain_types) \
  X(unsampled_callers) X(sampled_callers) X(placements) X(constructions) X(callees) X(call_counters) X(user_files) \
  X(without_dlpack) X(unrecorded_context) X(sole_output) \
  X(origin_of) X(tail_of) X(line_of) X(describe_in_full) X(missing_outputs) X(fingerprint) X(watch_unrecorded) \
  X(watch_recorded) X(layout) X(end_in_full) X(handover) X(bls) \
  X(latest) X(led_caller) X(watch) X(finish) X(await_execute) \
  X(tensor_class) X(sender_class) X(coroutine_class) X(origin_class) X(span_class) X(execution_class) \
  X(ownership) X(open) X(recorded) X(by_request) X(by_tensor) X(by_thread) X(by_sender) X(threads) X(read) X(batch)

#define OWN_OBJECTS(X) X(caller) X(trace_id) X(context_tail)

#define HOOKS(X) \
  X(execute) X(construct) X(exec) X(async_exec) X(inputs) X(response) X(sender) X(send) X(note) X(as_numpy)

#define WORDS(X) \
  X(inputs) X(parameters) X(model_name) X(model_version) X(preferred_memory) X(f_code) X(co_filename) \
  X(_wake_on_entry) X(_catch_up) X(_answer_in_full) X(_abandon) X(_report) X(callee) X(preference) X(sweep) \
  X(_answer_unsampled) X(add_done_callback) X(cancelled) X(exception) X(result) X(get) X(set) X(pop) X(note) \
  X(current) X(response_sent) X(busy_since_ns) X(caller) X(call_id) X(request) X(origin) X(execution) X(index) \
  X(start_ns) X(end_ns) X(idle_since_ns) X(size) X(spans) X(batch) X(batch_calls) X(is_async) X(weight) X(trace_id) \
  X(error) X(rescheduled) X(responses) X(first_response_ns) X(last_seen_ns) X(senders) X(turns)
/* clang-format on */

#define DECLARE(name) PyObject *name;

/* No object field is ever null: None stands for nothing. */
typedef struct {
  PyObject_HEAD
  long long idle_since_ns, requests, calls_under_way, backlog, max_entries, hooks_ns, busy_ns;
  char usable, attached, decoupled, tracking;
  SHARED_OBJECTS(DECLARE)

  /* Python does not see the rest. */
  char executing, in_unrecorded_run;
  long long start_ns, sweep_at;
  unsigned long long next_id;
  OWN_OBJECTS(DECLARE)
} Core;

/* `plainly` is what the hook stands in for, and `in_full` the Python hook that does all that it can do, and more. */
struct hook {
  Core *core;
  PyObject *plainly, *in_full;
};

extern struct words {
  WORDS(DECLARE)
  PyObject *empty, *zero, *context_key;
} words;

enum { BEGAN, CALLED, ANSWERED, ENDED };              /* journal.py's kinds of entry */
enum role { INPUT, OUTPUT, CALL_INPUT, CALL_OUTPUT }; /* the recorder's ROLES */
/* hooks/bls_requests.py's Construction */
enum { REQUEST, ARGUMENTS, CONTEXT, CALL_ID, CALLEE, SHORTCUT_NS, CONSTRUCTION_FIELDS };

#define CONTEXT_KEY "tensorhop_context" /* as in spans/context.py */
#define ID_LENGTH 16
#define CALL_METHOD(...) PyObject_CallMethodObjArgs(__VA_ARGS__, NULL)
#define CALL(...) PyObject_CallFunctionObjArgs(__VA_ARGS__, NULL)
#define BLANK(type, ...) blank(type, (PyObject *[]){__VA_ARGS__, NULL})

static inline int has_keywords(PyObject *kwargs) { return kwargs && PyDict_Size(kwargs); }

static inline PyObject *held(PyObject *value) {
  Py_INCREF(value);
  return value;
}

/* As overhead.py's, with a reading of steady_ns. */
#define CHARGE(core, since) ((core)->hooks_ns += steady_ns() - (since))

/* Unless said otherwise, these return a new reference or a number from 0; or NULL or -1, with an error set. */
long long now_ns(void);
long long steady_ns(void);
PyObject *new_id(Core *core);
void set_field(PyObject **field, PyObject *value);
int succeeded(PyObject *result);
int is_tuple_of(PyObject *value, Py_ssize_t size);
int is_id(const char *text);
int decline_if_not_text(void);
PyObject *take_error(void);
int hand_error_to(Core *core, PyObject *method);
int append_entry(Core *core, PyObject *journal, PyObject *entry);

/* tensors.c */
PyObject *describe_tensors(Core *core, PyObject *getter, PyObject *holder, int incoming);
PyObject *describe_all(Core *core, PyObject *args);
int is_usual_placement(Core *core, enum role role, PyObject *peer, PyObject *getter, PyObject *holder);
int has_succeeded(Core *core, PyObject *response);

/* attributes.c */
PyObject *blank(PyObject *type, PyObject *const *fields);
int set_taken(PyObject *object, PyObject *name, PyObject *value);
int set_number(PyObject *object, PyObject *name, long long number);
long long number_at(PyObject *object, PyObject *name);
int is_none_at(PyObject *object, PyObject *name);
PyObject *of_execution(PyObject *span, PyObject *name);

/* ownership.c */
PyObject *look_up(PyObject *table, PyObject *key);
int open_span(Core *core, PyObject *span, PyObject *request, long long now);
int close_span(Core *core, PyObject *span, long long now);
int enter_spans(Core *core, PyObject *spans);
int response_sent(Core *core, PyObject *span);
PyObject *current_span(Core *core, PyObject *inputs, int *shared);

/* unsampled.c and unsampled_calls.c */
int begin_unsampled(Core *core, PyObject *requests, PyObject **execution);
int end_unsampled(Core *core, PyObject *execution, PyObject *responses);
PyObject *unsampled_context(Core *core, PyObject *span);
PyObject *call_unsampled(const struct hook *hook, PyObject *args, PyObject *kwargs, int is_async);

/* calls.c */
PyObject *callee_of(Core *core, PyObject *model, PyObject *arguments);
int takes_context(PyObject *callee);
PyObject *construction_of(Core *core, PyObject *request);

/* hooks.c */
PyObject *as_method(Core *core, PyObject *args);
PyObject *pass_on(const struct hook *hook, PyObject *args, PyObject *kwargs, int outcome);
PyObject *observed(Core *core, PyObject *result, int outcome, long long since);

#define DECLARE_HOOK(kind) PyObject *kind##_hook(const struct hook *hook, PyObject *args, PyObject *kwargs);
HOOKS(DECLARE_HOOK)

#endif
