"""Messages whose holes hold names, dtypes, shapes and sizes, and no values.

A client's text can read like one of them, so what fills a hole is kept only if something vouches for it.
"""

from __future__ import annotations

import builtins
import re
from typing import Callable, Iterator, NamedTuple

from tensorhop.masking.templates import Range

_SLOTS = {
    "name": r"[^'\n]{0,256}",
    "word": r"[\w.-]{1,256}",
    "names": r"\[[^\]\n]{0,400}\]",
    "shape": r"\[[-\d, ]{0,200}\]",
    "number": r"-?\d{1,20}",
    "syntax": r"[A-Z][a-z ,:'{}\[\]]{5,70}\.",  # one of RapidJSON's fixed sentences
    "id": r"[^\]\n]{0,256}",
    "code": r"-?\d{1,3}",
}
# What Triton, its backends and ONNX Runtime put before another message.
_WRAPPERS = """\
[request id: {id}]
in ensemble '{name}',
Failed to process the request(s) for model '{name}', message:
Failed to process the request(s) for model instance '{name}', message:
Model {word} - Error when running inference:
Failed for execute the inference request. Model '{name}' is not ready.
Internal:
Unable to parse '{word}':
Traceback (most recent call last):
onnx runtime error {code}:
[Errno {code}]"""
_ONNX_RUNTIME_WRAPPERS = """\
[ONNXRuntimeError] : {code} : {word} :
Non-zero status code returned while running {word} node. Name:'{name}' Status Message:"""
_TRITON = """\
unexpected shape for input '{name}' for model '{name}'. Expected {shape}, got {shape}
inference input '{name}' data-type is '{name}', but model '{name}' expects '{name}'
unexpected inference input '{name}' for model '{name}'
unexpected inference output '{name}' for model '{name}'
expected {number} inputs but got {number} inputs for model '{name}'
expected number of inputs between {number} and {number} but got {number} inputs for model '{name}'
Got input(s) {names}, but missing required input(s) {names}
inference request batch-size must be <= {number} for '{name}'
input '{name}' batch size does not match other inputs for '{name}'
input '{name}' has no shape but model requires batch dimension for '{name}'
input '{name}' already exists in request
input byte size mismatch for input '{name}' for model '{name}'. Expected {number}, got {number}
unexpected total byte size {number} for input '{name}', expecting {number}
unexpected size for input '{name}', expecting {number} additional bytes for model '{name}'
expected {number} string elements for inference input '{name}', got {number}
expected {number} string elements for inference input '{name}' for model '{name}', got {number}
All input dimensions should be specified for input '{name}' for model '{name}', got {shape}
Request for unknown model: '{name}' is not found
Request for unknown model: '{name}' has no available versions
Request for unknown model: '{name}' version {number} is not found
Request for unknown model: '{name}' version {number} is not at ready state
inference request to model '{name}' must specify a non-zero or non-empty correlation ID
to model '{name}' must specify the START flag on the first request of the sequence
unexpected deadlock, at least one output is not set while no more ensemble steps can be made
Stub process '{name}' is not healthy.
Model {word} is using the decoupled.
failed to parse the request JSON buffer: {syntax} at {number}
attempt to access JSON non-{word} as {word}
invalid datatype for input {word}
Unable to find shared memory region: '{name}'
Exceeds maximum queue size
Request timeout expired"""
_ONNX_RUNTIME = """\
Unexpected input data type. Actual: (tensor({word})) , expected: (tensor({word}))
Got invalid dimensions for input: {word} for the following indices
index: {number} Got: {number} Expected: {number}
Invalid rank for input: {word} Got: {number} Expected: {number}"""
_PYTHON = """\
No module named
object of type '{word}' has no len()
'{word}' object has no attribute '{word}'
'{word}' object has no attribute
'{word}' object is not subscriptable
'{word}' object is not iterable
'{word}' object is not callable
unsupported operand type(s) for {name}: '{word}' and '{word}'"""
# The mixin's own, and Triton's of one word. These count only at a message's end.
_WHOLE = """\
The caller cancelled it.
An error without a message.
execute returned a value in a decoupled model.
execute did not return a list of one response for each request.
execute returned a {word} in place of a response.
Cancelled
CANCELLED"""
# Dtypes, and the types and operators that such messages name most often.
_COMMON = """\
BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FP16 FP32 FP64 BF16 BYTES INVALID <id_unknown>
NoneType function method module generator coroutine builtin_function_or_method Tensor ndarray numpy.ndarray
numpy.float32 numpy.float64 numpy.int32 numpy.int64 numpy.bytes_ numpy.str_ TritonModelException TritonError
c_python_backend_utils.Tensor c_python_backend_utils.TritonModelException <module> <lambda> <listcomp> <dictcomp>
<genexpr> + - * / // % @ & | ^ << >> += -= *= /="""
COMMON_NAMES = {*_COMMON.split(), "** or pow()", *(name for name, v in vars(builtins).items() if isinstance(v, type))}
_NUMBERS = ("shape", "number")


class Found(NamedTuple):
    span: Range
    holes: list[tuple[str, Range]]  # each with its kind

    def doubtful(self, message: str, is_known: Callable[[str], bool]) -> list[Range]:
        """The holes that may hold a value. Shapes and sizes count only beside names, all of which are known."""
        names = [(kind, hole) for kind, hole in self.holes if kind not in (*_NUMBERS, "code")]
        unknown = []
        for kind, (start, end) in names:
            text = message[start:end]
            listed = [name.strip(" '") for name in text[1:-1].split(",") if name] if kind == "names" else [text]
            if not all(map(is_known, listed)):
                unknown.append((start, end))
        return unknown + [hole for kind, hole in self.holes if kind in _NUMBERS and (unknown or not names)]


class Messages:
    def __init__(self, lines: str, at_the_end: str = "") -> None:
        self._kinds = re.findall(r"\{(\w+)\}", lines + at_the_end)
        self._pattern = re.compile(_pattern(lines) + (f"|(?:{_pattern(at_the_end)})$" if at_the_end else ""))

    def found_in(self, message: str) -> Iterator[Found]:
        for match in self._pattern.finditer(message):
            holes = [(kind, match.span(group)) for group, kind in enumerate(self._kinds, 1) if match.start(group) >= 0]
            yield Found(match.span(), holes)


def _pattern(lines: str) -> str:
    alternatives = "|".join(map(re.escape, lines.splitlines()))
    return re.sub(r"\\\{(\w+)\\\}", lambda slot: f"({_SLOTS[slot[1]]})", alternatives)


# Another message begins after a wrapper, and not after the others.
WRAPPERS, KNOWN = Messages(_WRAPPERS), Messages(f"{_TRITON}\n{_PYTHON}", _WHOLE)
ONNX_WRAPPERS, ONNX_KNOWN = Messages(_ONNX_RUNTIME_WRAPPERS), Messages(_ONNX_RUNTIME)
