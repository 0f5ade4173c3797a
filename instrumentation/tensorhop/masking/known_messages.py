"""Messages whose holes hold names, dtypes, shapes and sizes, and no values. They are kept whole."""

from __future__ import annotations

import re

_SLOTS = {
    "name": r"[^'\n]{0,256}",
    "word": r"[\w.-]{1,256}",
    "names": r"\[[^\]\n]{0,400}\]",
    "shape": r"\[[-\d, ]{0,200}\]",
    "number": r"-?\d{1,20}",
    "syntax": r"[A-Z][a-z ,:'{}\[\]]{5,70}\.",  # one of RapidJSON's fixed sentences
    "id": r"[^\]\n]{0,256}",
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
onnx runtime error {number}:
[ONNXRuntimeError] : {number} : {word} :
Non-zero status code returned while running {word} node. Name:'{name}' Status Message:
[Errno {number}]"""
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


def _pattern(lines: str) -> str:
    return re.sub(r"\\\{(\w+)\\\}", lambda slot: _SLOTS[slot[1]], "|".join(map(re.escape, lines.splitlines())))


# Another message begins after a wrapper, and not after the others.
WRAPPER = re.compile(_pattern(_WRAPPERS))
KNOWN = re.compile(_pattern(f"{_TRITON}\n{_ONNX_RUNTIME}\n{_PYTHON}") + f"|(?:{_pattern(_WHOLE)})$")
