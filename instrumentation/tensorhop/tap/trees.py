"""Turns a tree's records into its requests. docs/formats.md describes what is sent of each."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

from tensorhop.common.wire import MAX_ERROR_LENGTH, MAX_GPUS, MAX_NAME_LENGTH
from tensorhop.tap import shared
from tensorhop.tap.looks import DTYPES, Look, Looked, add_non_finite, add_padding
from tensorhop.tap.settings import WEIGHT_ONE
from tensorhop.tap.shared import Flag, Record

_KINDS = ("AUTO", "CPU", "GPU", "MODEL")
_PINNED, _GPU = 1, 2
_RARE_FLAGS = Flag.STEP | Flag.PARENT_GUESSED | Flag.CANCELLED | Flag.CACHED | Flag.HAS_STEPS | Flag.STREAMED


def _device(memory: int, number: int) -> str:
    return f"gpu:{min(number, MAX_GPUS - 1)}" if memory == _GPU else "cpu"


class Buffer:
    """A tensor, and where Triton held it. Its address stays in this process."""

    address = size = made_ns = 0
    look: Look | None = None
    device = held_on = memory = "cpu"  # for an output, `device` is where its backend had it

    def __init__(self, role: str, name: str, at_ns: int, dtype: int, shape: tuple[int, ...]) -> None:
        self.role = role
        self.name = name[:MAX_NAME_LENGTH]
        self.dtype = DTYPES[dtype] if dtype < len(DTYPES) else DTYPES[0]
        self.shape = [size if size < 2**62 else -1 for size in shape]
        self.at_ns = at_ns

    def place(self, address: int, size: int, memory: int, number: int, in_client_region: int) -> None:
        self.address, self.size = address, size
        if memory == _GPU:
            self.device = self.held_on = _device(memory, number)
            self.memory = "gpu"
        elif memory == _PINNED or in_client_region:
            self.memory = "pinned" if memory == _PINNED else "system_shm"


class BackendRun(NamedTuple):
    """One time that a backend was given a request."""

    start_ns: int
    instance: str
    thread: int
    size: int
    place: int
    items: int
    all_items: int
    kind: int
    device: int
    idle_since_ns: int
    led: int
    mixin_records: int


class Request:
    """Times are Unix nanoseconds."""

    flags = end_ns = responses = outputs = first_response_ns = input_end_ns = output_start_ns = parse_ns = encode_ns = 0
    error: str | None = None
    truncated = probed = False

    def __init__(self, record: Record, name_of: Callable[[int], str]) -> None:
        _, self.id, self.arrived_ns, _, words, self.request_id = record
        self.parent_id, model, caller, self.weight, self.version, self.call_id = words
        self.model = name_of(model)
        self.caller = None if caller == shared.NO_MODEL else name_of(caller)
        self.tensors: list[Buffer] = []
        self.executions: list[BackendRun] = []
        self.returns: list[int] = []
        self.requested: list[str] = []
        self.response_times: list[int] = []
        self.copies: list[dict[str, Any]] = []
        self._unsent: dict[int, list[Buffer]] = {}  # by their response
        self._outputs: dict[int, Buffer] = {}  # by their record

    def add(self, record: Record, offset_ns: int) -> None:
        position, _, at_ns, kind, words, text = record
        at_ns += offset_ns
        if kind == shared.INPUT:
            tensor = Buffer("input", text, at_ns, words[0], words[6:])
            tensor.place(*words[1:6])
            self.tensors.append(tensor)
        elif kind == shared.OUTPUT:
            tensor = self._outputs[position] = Buffer("output", text, at_ns, words[0], words[2:])
            self._unsent.setdefault(words[1], []).append(tensor)
        elif kind == shared.BUFFER and words[0] in self._outputs:
            tensor = self._outputs[words[0]]
            tensor.place(*words[1:6])
            tensor.device, tensor.made_ns = _device(*words[6:8]), at_ns
        elif kind == shared.LOOK:
            for tensor in reversed(self._unsent.get(words[0], []) if words[0] else self.tensors):
                if tensor.name == text:
                    tensor.look = Look._make(words[1:])
                    break
        elif kind == shared.RESPONSE:
            # A response that was deleted unsent can leave outputs under a pointer that is used again.
            for tensor in {tensor.name: tensor for tensor in self._unsent.pop(words[0], ())}.values():
                tensor.at_ns = at_ns
                self.tensors.append(tensor)
            self.response_times.append(at_ns)
        elif kind == shared.EXECUTION:
            idle_since_ns = words[7] and words[7] + offset_ns
            self.executions.append(BackendRun._make((at_ns, text, *words[:7], idle_since_ns, *words[8:])))
        elif kind == shared.RETURNED:
            self.returns.append(at_ns)
        elif kind == shared.REQUESTED:
            self.requested.append(text)
        elif kind == shared.FAILURE:
            self.error = text[:MAX_ERROR_LENGTH]
        elif kind == shared.ENDED:
            self.end_ns, self.flags, self.responses = at_ns, words[0], words[1]
            self.first_response_ns, self.input_end_ns, self.output_start_ns = [t and t + offset_ns for t in words[2:5]]
            self.outputs, self.truncated = min(words[5], shared.MAX_OUTPUTS), words[5] > shared.MAX_OUTPUTS
            self.parse_ns, self.encode_ns = words[6:8]

    @property
    def start_ns(self) -> int:
        return self.executions[0].start_ns if self.executions else self.arrived_ns


class Tree(NamedTuple):
    requests: list[Request]  # the root first, and each after its parent
    whole: bool

    @property
    def end_ns(self) -> int:
        return max(max([request.end_ns, *request.returns]) for request in self.requests)


def read_tree(records: list[Record], whole: bool, name_of: Callable[[int], str], offset_ns: int) -> Tree | None:
    """`records` have the latest first. None if the root's are gone."""
    requests: dict[int, Request] = {}
    for record in reversed(records):
        node, kind = record[1], record[3]
        if kind == shared.BEGAN:
            request = requests[node] = Request(record, name_of)
            request.arrived_ns += offset_ns
        elif node in requests:
            requests[node].add(record, offset_ns)
    ended = [request for request in requests.values() if request.end_ns]
    if not ended or ended[0].parent_id != ended[0].id:
        return None
    _mark_cuda_shared_memory(ended)
    return Tree(ended, whole and len(ended) == len(requests))


def _mark_cuda_shared_memory(requests: list[Request]) -> None:
    """A frontend has no other GPU memory to offer. An ensemble hands its inputs to its steps as they are."""
    root = requests[0]
    if not root.flags & Flag.FROM_FRONTEND:
        return
    own = [tensor for tensor in root.tensors if tensor.memory == "gpu"]
    if not own:
        return
    addresses = {tensor.address for tensor in own if tensor.role == "input"}
    passed = [tensor for step in requests[1:] for tensor in step.tensors if tensor.address in addresses]
    for tensor in own + passed:
        tensor.memory = "cuda_shm"


def tree_to_wire(tree: Tree, salt: int) -> dict[str, Any]:
    requests = [_request_to_wire(request, salt) for request in tree.requests]
    return {"weight": tree.requests[0].weight / WEIGHT_ONE, "whole": tree.whole, "requests": requests}


def _request_to_wire(request: Request, salt: int) -> dict[str, Any]:
    """Fields at their default are left out."""
    flags = request.flags
    fields: dict[str, Any] = {
        "id": f"{request.id ^ salt:016x}",
        "model": request.model,
        "arrived_ns": request.arrived_ns,
        "end_ns": max(request.end_ns, request.start_ns),
        "error": request.error,
    }
    if request.parent_id != request.id:
        fields["parent_id"] = f"{request.parent_id ^ salt:016x}"
    if request.parse_ns:
        fields["parse_ns"], fields["encode_ns"] = request.parse_ns, request.encode_ns
    if request.call_id:
        fields["call_id"] = f"{request.call_id:016x}"
    if request.caller:
        fields["caller"] = request.caller
    if 0 < request.version < 2**63:
        fields["version"] = str(request.version)
    if request.responses:
        fields["responses"] = request.responses
    if request.tensors:
        fields["tensors"] = _tensors_to_wire(request)
    if request.executions:
        fields["execution"] = _execution_to_wire(request)
    if flags & _RARE_FLAGS or request.request_id or request.truncated or request.probed or request.copies:
        fields.update(item for item in _rare_fields(request).items() if item[1])
    if request.requested and request.executions and not (flags & Flag.STREAMED or request.error or request.truncated):
        sent = {tensor.name for tensor in request.tensors if tensor.role == "output"}
        if not sent.issuperset(request.requested):
            fields["missing"] = [name[:MAX_NAME_LENGTH] for name in request.requested if name not in sent]
            fields["names_outputs"] = bool(flags & Flag.NAMES_OUTPUTS)
    return fields


def _rare_fields(request: Request) -> dict[str, Any]:
    flags, streamed = request.flags, request.flags & Flag.STREAMED
    return {
        "step": bool(flags & Flag.STEP),
        "parent_guessed": bool(flags & Flag.PARENT_GUESSED),
        "request_id": request.request_id[:MAX_NAME_LENGTH],
        "cancelled": bool(flags & Flag.CANCELLED),
        "cached": bool(flags & Flag.CACHED),
        "has_steps": bool(flags & Flag.HAS_STEPS),
        "truncated": request.truncated,
        "probed": request.probed,
        "response_ns": streamed and request.response_times,
        "first_response_ns": streamed and request.first_response_ns,
        "copies": request.copies,
    }


def _execution_to_wire(request: Request) -> dict[str, Any]:
    first = request.executions[0]
    return {
        "start_ns": first.start_ns,
        "input_end_ns": request.input_end_ns,
        "output_start_ns": request.output_start_ns,
        "idle_since_ns": first.idle_since_ns,
        "instance": first.instance,
        "kind": _KINDS[first.kind % len(_KINDS)],
        "device_id": first.device if first.device < MAX_GPUS else 0,
        "batch_size": first.size,
        "batch_index": first.place,
        "times": len(request.executions),
        "led": bool(first.led),
        "mixin_spans": sum(execution.mixin_records for execution in request.executions),
    }


def _tensors_to_wire(request: Request) -> list[dict[str, Any]]:
    """A stream's like tensors are counted in one, unless copies refer to them."""
    tensors: list[dict[str, Any]] = []
    recent: dict[tuple[Any, ...], dict[str, Any]] = {}
    inputs: list[Looked] = []
    for tensor in request.tensors:
        key = (tensor.name, tensor.role, tensor.dtype, tensor.size, tensor.memory, *tensor.shape)
        if key in recent:
            recent[key]["count"] = recent[key].get("count", 1) + 1
            add_non_finite(recent[key], tensor.look)
            continue
        fields = {
            "name": tensor.name,
            "role": tensor.role,
            "dtype": tensor.dtype,
            "shape": tensor.shape,
            "bytes": tensor.size,
            "device": tensor.device,
            "at_ns": request.start_ns if tensor.role == "input" else tensor.at_ns,
            "memory": tensor.memory,
        }
        if tensor.held_on != tensor.device:
            fields["held_on"] = tensor.held_on
        add_non_finite(fields, tensor.look)
        if tensor.look is not None and tensor.role == "input":
            inputs.append(Looked(fields, tensor.look))
        tensors.append(fields)
        if tensor.device == tensor.held_on == "cpu" and not request.copies:
            recent[key] = fields
    add_padding(inputs)
    return tensors
