/* What the shortcut's source files share. __init__.py says what it is for, and _core.pyi what each field holds.
 *
 * Everything here runs with the GIL held, on Python's stable ABI. Any call into Python or Triton can let another
 * thread change the core, so a field that is needed after a call is read again, or held.
 */
#ifndef TENSORHOP_CORE_H
#define TENSORHOP_CORE_H

#define Py_LIMITED_API 0x03080000
#include <Python.h>

/* clang-format off */
#define CORE_OBJECTS(X) \
  X(request) X(journal) X(caller) X(trace_id) X(context_tail) \
  X(parameters) X(request_id) X(inputs) X(output_tensors) X(has_error) X(name) X(to_dlpack) \
  X(as_numpy) X(device) X(response_class) X(array_class) \
  X(model) X(execute_plainly) X(construct_plainly) X(exec_plainly) \
  X(execute_in_full) X(end_in_full) X(construct_in_full) X(exec_in_full) X(answer_in_full) X(glance_in_full) \
  X(unsampled_callers) X(sampled_callers) X(built) X(callees) X(call_counters) X(user_files) X(without_dlpack) \
  X(input_placements) X(output_placements) X(call_input_placements) X(call_output_placements) \
  X(context_key) X(context_head) X(unrecorded_context) X(sole_output) X(began) X(called) X(answered) X(ended) \
  X(origin_of) X(tail_of) X(callee_of) X(line_of) X(preference_of) X(plain_types) X(missing_outputs) \
  X(fingerprint) X(watch_unrecorded) X(finished) X(sweep) X(wake) X(catch_up) X(abandon) X(report)

#define WORDS(X) \
  X(inputs) X(parameters) X(model_name) X(model_version) X(preferred_memory) X(f_code) X(co_filename)
/* clang-format on */

#define DECLARE(name) PyObject *name;

/* No object field is ever null: None stands for nothing. */
typedef struct {
  PyObject_HEAD
  long long start_ns, idle_since_ns, requests, calls_under_way, backlog, max_backlog, max_entries, max_built;
  unsigned long long next_id;
  char usable, executing, in_unrecorded_run;
  CORE_OBJECTS(DECLARE)
} Core;

extern struct words {
  WORDS(DECLARE)
  PyObject *empty, *zero;
} words;

#define ID_LENGTH 16
#define CALL(...) PyObject_CallFunctionObjArgs(__VA_ARGS__, NULL)

static inline PyObject *held(PyObject *value) {
  Py_INCREF(value);
  return value;
}

/* Unless said otherwise, these return a new reference or a number from 0; or NULL or -1, with an error set. */
long long now_ns(void);
PyObject *new_id(Core *core);
void set_field(PyObject **field, PyObject *value);
int succeeded(PyObject *result);
int is_tuple_of(PyObject *value, Py_ssize_t size);
PyObject *take_error(void);
int hand_error_to(PyObject *handler);
int jot(Core *core, PyObject *journal, PyObject *entry);

PyObject *glance(Core *core, PyObject *getter, PyObject *holder, int incoming);
int is_usual_placement(Core *core, PyObject *known, PyObject *peer, PyObject *getter, PyObject *holder);
int has_succeeded(Core *core, PyObject *response);

PyObject *execute_hook(Core *core, PyObject *args, PyObject *kwargs);
PyObject *construct_hook(Core *core, PyObject *args, PyObject *kwargs);
PyObject *exec_hook(Core *core, PyObject *args, PyObject *kwargs);

#endif
