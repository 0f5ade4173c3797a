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
  X(end_in_full) X(handover) X(bls)

#define OWN_OBJECTS(X) \
  X(caller) X(trace_id) X(context_tail) \
  X(execute_plainly) X(execute_in_full) X(construct_plainly) X(construct_in_full) X(exec_plainly) X(exec_in_full)

#define WORDS(X) \
  X(inputs) X(parameters) X(model_name) X(model_version) X(preferred_memory) X(f_code) X(co_filename) \
  X(_wake_on_entry) X(_catch_up) X(_answer_in_full) X(_abandon) X(_report) X(callee) X(preference) X(sweep)
/* clang-format on */

#define DECLARE(name) PyObject *name;

/* No object field is ever null: None stands for nothing. */
typedef struct {
  PyObject_HEAD
  long long idle_since_ns, requests, calls_under_way, backlog, max_entries, hooks_ns, busy_ns;
  char usable;
  SHARED_OBJECTS(DECLARE)

  /* Python does not see the rest. */
  char executing, in_unrecorded_run;
  long long start_ns, sweep_at;
  unsigned long long next_id;
  OWN_OBJECTS(DECLARE)
} Core;

extern struct words {
  WORDS(DECLARE)
  PyObject *empty, *zero, *context_key;
} words;

enum { BEGAN, CALLED, ANSWERED, ENDED };              /* journal.py's kinds of entry */
enum role { INPUT, OUTPUT, CALL_INPUT, CALL_OUTPUT }; /* the recorder's ROLES */

#define CONTEXT_KEY "tensorhop_context" /* as in spans/context.py */
#define ID_LENGTH 16
#define CALL_METHOD(...) PyObject_CallMethodObjArgs(__VA_ARGS__, NULL)
#define CALL(...) PyObject_CallFunctionObjArgs(__VA_ARGS__, NULL)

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
PyObject *take_error(void);
int hand_error_to(Core *core, PyObject *method);
int append_entry(Core *core, PyObject *journal, PyObject *entry);

PyObject *describe_tensors(Core *core, PyObject *getter, PyObject *holder, int incoming);
int is_usual_placement(Core *core, enum role role, PyObject *peer, PyObject *getter, PyObject *holder);
int has_succeeded(Core *core, PyObject *response);

PyObject *execute_hook(Core *core, PyObject *args, PyObject *kwargs);
PyObject *construct_hook(Core *core, PyObject *args, PyObject *kwargs);
PyObject *exec_hook(Core *core, PyObject *args, PyObject *kwargs);

#endif
