/* What the shortcut reads of tensors and responses. `getter(holder)` gives the list of tensors. */
#include "core.h"

#include <stdint.h>
#include <string.h>

#define MAX_DIMENSIONS 16
#define MAX_NAMES 1024
#define DLPACK_CUDA 2
#define DLPACK_BFLOAT 4

struct dl_tensor {
  void *data;
  int32_t device_type, device_id, dimensions;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape;
};

/* The same in NumPy 1 and 2. */
struct numpy_array {
  PyObject_HEAD
  void *data;
};

static PyObject *describe_in_full(Core *core, PyObject *tensor, int incoming) {
  return CALL(core->describe_in_full, tensor, incoming ? Py_True : Py_False);
}

/* Name, layout, address and fingerprint, which journal.py turns into TensorFacts. */
static PyObject *packed_facts(PyObject *name, const struct dl_tensor *seen, void *data, PyObject *fingerprint) {
  int64_t layout[4 + MAX_DIMENSIONS] = {seen->device_type, seen->device_id, seen->code, seen->bits};
  for (int i = 0; i < seen->dimensions; i++) layout[4 + i] = seen->shape[i];
  PyObject *packed = PyBytes_FromStringAndSize((char *)layout, (4 + seen->dimensions) * sizeof *layout);
  PyObject *address = packed ? PyLong_FromVoidPtr(data) : NULL;
  PyObject *result = address ? PyTuple_Pack(4, name, packed, address, fingerprint) : NULL;
  Py_XDECREF(address);
  Py_XDECREF(packed);
  return result;
}

/* The probe knows a host tensor by the address of its NumPy array, which is not the one that DLPack gives. */
static PyObject *describe_for_probe(Core *core, PyObject *tensor, PyObject *name, const struct dl_tensor *seen,
                                  int incoming) {
  PyObject *array = seen->code == DLPACK_BFLOAT ? held(Py_None) : CALL(core->as_numpy, tensor);
  if (!array) return NULL;
  void *data = (PyObject *)Py_TYPE(array) == core->array_class ? ((struct numpy_array *)array)->data : NULL;
  Py_DECREF(array); /* The tensor holds it. */
  if (!data) return describe_in_full(core, tensor, incoming);
  unsigned long long bytes = (seen->bits + 7) / 8;
  for (int i = 0; i < seen->dimensions; i++) bytes *= seen->shape[i];
  if (!incoming) return packed_facts(name, seen, data, words.zero);
  PyObject *fingerprint = PyObject_CallFunction(core->fingerprint, "KK", (unsigned long long)data, bytes);
  PyObject *result = fingerprint ? packed_facts(name, seen, data, fingerprint) : NULL;
  Py_XDECREF(fingerprint);
  return result;
}

/* Clears the error of to_dlpack, and gives back the reference that it may have kept. triton/dlpack.py says why. */
static void undo_refusal(PyObject *tensor, Py_ssize_t references) {
  int kept = Py_REFCNT(tensor) > references;
  PyObject *error = take_error(), *text = kept ? PyObject_Str(error) : NULL;
  PyObject *encoded = text ? PyUnicode_AsUTF8String(text) : NULL;
  if (encoded && strstr(PyBytes_AsString(encoded), "DType code")) Py_DECREF(tensor);
  Py_XDECREF(encoded);
  Py_XDECREF(text);
  Py_DECREF(error);
  PyErr_Clear();
}

static PyObject *describe_one(Core *core, PyObject *tensor, PyObject *name, int incoming) {
  /* Strings have no DLPack form, and Triton says so with a C++ exception, which is too slow to provoke every time. */
  int refused = PySet_Contains(core->without_dlpack, name);
  if (refused) return refused < 0 ? NULL : describe_in_full(core, tensor, incoming);
  Py_ssize_t references = Py_REFCNT(tensor);
  PyObject *capsule = CALL(core->to_dlpack, tensor);
  if (!capsule) {
    if (!PyErr_ExceptionMatches(PyExc_Exception)) return NULL;
    undo_refusal(tensor, references);
    if (PySet_Size(core->without_dlpack) < MAX_NAMES && PySet_Add(core->without_dlpack, name) < 0) return NULL;
    return describe_in_full(core, tensor, incoming);
  }
  const struct dl_tensor *seen = PyCapsule_GetPointer(capsule, "dltensor");
  PyObject *result;
  if (!seen)
    result = NULL;
  else if (seen->dimensions < 0 || seen->dimensions > MAX_DIMENSIONS)
    result = describe_in_full(core, tensor, incoming);
  else if (seen->device_type == DLPACK_CUDA)
    result = packed_facts(name, seen, seen->data, words.zero);
  else if (core->device == Py_None)
    result = packed_facts(name, seen, NULL, words.zero);
  else
    result = describe_for_probe(core, tensor, name, seen, incoming);
  Py_DECREF(capsule);
  return result;
}

/* Takes over `seen`, which may be NULL, and gives TensorFacts. As journal.py's _unpacked. */
static PyObject *unpacked(Core *core, PyObject *seen) {
  if (!is_tuple_of(seen, 4)) return seen;
  PyObject *layout = CALL(core->layout, PyTuple_GetItem(seen, 1)), *facts = NULL;
  if (is_tuple_of(layout, 4))
    facts = PyTuple_Pack(7, PyTuple_GetItem(seen, 0), PyTuple_GetItem(layout, 0), PyTuple_GetItem(layout, 1),
                         PyTuple_GetItem(layout, 2), PyTuple_GetItem(layout, 3), PyTuple_GetItem(seen, 2),
                         PyTuple_GetItem(seen, 3));
  else if (layout)
    PyErr_SetString(PyExc_TypeError, "layout gave no layout");
  Py_XDECREF(layout);
  Py_DECREF(seen);
  return facts;
}

static PyObject *describe_list(Core *core, PyObject *tensors, int incoming, int packed) {
  Py_ssize_t count = PyList_Size(tensors);
  PyObject *described = count < 0 ? NULL : PyList_New(0);
  for (Py_ssize_t i = 0; described && i < count; i++) {
    PyObject *tensor = PyList_GetItem(tensors, i);
    PyObject *name = tensor ? CALL(core->name, tensor) : NULL;
    PyObject *seen = name ? describe_one(core, tensor, name, incoming) : NULL;
    if (!packed) seen = unpacked(core, seen);
    if (!seen || PyList_Append(described, seen) < 0) Py_CLEAR(described);
    Py_XDECREF(seen);
    Py_XDECREF(name);
  }
  return described;
}

/* For a journal. */
PyObject *describe_tensors(Core *core, PyObject *getter, PyObject *holder, int incoming) {
  PyObject *tensors = CALL(getter, holder);
  PyObject *described = tensors ? describe_list(core, tensors, incoming, 1) : NULL;
  Py_XDECREF(tensors);
  return described;
}

/* For the recorder. */
PyObject *describe_all(Core *core, PyObject *args) {
  PyObject *tensors;
  int incoming;
  return PyArg_ParseTuple(args, "Op", &tensors, &incoming) ? describe_list(core, tensors, incoming, 0) : NULL;
}

static PyObject *placement_of(Core *core, PyObject *peer, PyObject *getter, PyObject *holder) {
  PyObject *tensors = CALL(getter, holder);
  Py_ssize_t count = tensors ? PyList_Size(tensors) : -1;
  PyObject *parts = count < 0 ? NULL : Py_BuildValue("[O]", peer);
  for (Py_ssize_t i = 0; parts && i < count; i++) {
    PyObject *tensor = PyList_GetItem(tensors, i);
    PyObject *place = tensor ? CALL(core->device, tensor) : NULL;
    if (!place || PyList_Append(parts, place) < 0) Py_CLEAR(parts);
    Py_XDECREF(place);
  }
  PyObject *placement = parts ? PyList_AsTuple(parts) : NULL;
  Py_XDECREF(parts);
  Py_XDECREF(tensors);
  return placement;
}

/* With the keys that Recorder._is_new makes. Without a GPU every tensor is on the CPU, and need not be asked. */
int is_usual_placement(Core *core, enum role role, PyObject *peer, PyObject *getter, PyObject *holder) {
  PyObject *known = PyTuple_GetItem(core->placements, role);
  if (!known) return -1;
  if (core->device == Py_None) return PySet_Contains(known, peer);
  PyObject *placement = placement_of(core, peer, getter, holder);
  int usual = placement ? PySet_Contains(known, placement) : -1;
  Py_XDECREF(placement);
  return usual;
}

/* Whether this is a response, and holds no error. */
int has_succeeded(Core *core, PyObject *response) {
  if ((PyObject *)Py_TYPE(response) != core->response_class) return 0;
  PyObject *failed = CALL(core->has_error, response);
  int result = failed ? failed == Py_False : -1;
  Py_XDECREF(failed);
  return result;
}
