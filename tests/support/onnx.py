"""Small models for NVIDIA's ONNX Runtime backend, written field by field as onnx.proto numbers them."""

import itertools

import numpy as np

from tests.support.repository import ON_CPU

_TYPES = {"float32": 1, "int64": 7}
_IR_VERSION, _OPERATOR_SET = 8, 13


def model(repository, name, operations, *, width=-1, batch=0, config=ON_CPU):
    """
    X passes through `operations`, each an operator's name and its constant operands, to give Y. Both are FP32 vectors
    of `width`, or rows of them if `batch`, the max_batch_size, is given.
    """
    declared = ("FP32", [width])
    config = f"max_batch_size: {batch}\n{config}"
    repository._config(name, 'backend: "onnxruntime"\n', {"X": declared}, {"Y": declared}, config, 1)
    graph = _field(2, name) + _steps(operations)
    axes = [_field(2, "rows")] * bool(batch) + [_field(1, width) if width > 0 else _field(2, "width")]
    kind = _field(1, _field(1, _TYPES["float32"]) + _field(2, b"".join(_field(1, axis) for axis in axes)))
    graph += _field(11, _field(1, "X") + _field(2, kind)) + _field(12, _field(1, "Y") + _field(2, kind))
    whole = _field(1, _IR_VERSION) + _field(7, graph) + _field(8, _field(2, _OPERATOR_SET))
    (repository.path / name / "1" / "model.onnx").write_bytes(whole)


def _steps(operations):
    names = ["X", *(f"T{number}" for number in range(1, len(operations))), "Y"]
    fields = b""
    for (operator, *operands), (taken, given) in zip(operations, itertools.pairwise(names), strict=True):
        constants = {f"{given}_{number}": np.asarray(operand) for number, operand in enumerate(operands)}
        inputs = b"".join(_field(1, name) for name in (taken, *constants))
        fields += _field(1, inputs + _field(2, given) + _field(3, f"to_{given}") + _field(4, operator))
        for name, array in constants.items():
            head = b"".join(_field(1, size) for size in array.shape) + _field(2, _TYPES[array.dtype.name])
            fields += _field(5, head + _field(8, name) + _field(9, array.tobytes()))
    return fields


def _field(number, value):
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
