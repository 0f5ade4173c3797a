"""Traces each error in a request to where it began."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from tensorhop.common.wire import ENDED_EARLY, MAX_ERROR_LENGTH
from tensorhop_app.analysis.patterns import per_pattern
from tensorhop_app.analysis.trace import Trace, TraceNode

Kind = Literal["error", "bad_call", "bad_request", "overload", "missing_output", "cancelled"]

# What Triton and its Python backend put around an error's own words.
_WRAPPING = re.compile(
    r"\[request id: [^\]]*\] |Failed to process the request\(s\) for model( instance)? '[^']*', message: "
    r"|in ensemble '[^']*', |Model \S+ - Error when running inference: |TritonModelException: "
)
_FRAME = re.compile(r"^ +(\S.*\.py)\((\d+)\): ", re.MULTILINE)
# A callee's own error comes back without these words.
_REFUSED_CALL = re.compile(r"Model \S+ - Error when running inference: |Failed for execute the inference request")
_MISFIT = re.compile(r"in ensemble '[^']*', .*\binputs?\b.* model '([^']+)'")
_OVERLOAD = re.compile(r"Exceeds maximum queue size|Request timeout expired")
_DEAD_STUB = re.compile(r"Stub process '([^']*)' is not healthy")
_NOT_READY = re.compile(r"Failed for execute the inference request\. Model '[^']*' is not ready")


class Failure(NamedTuple):
    node: TraceNode  # where the fix lies
    kind: Kind
    failed: str  # the model whose request failed
    message: str
    line: str | None
    reached_client: bool


@per_pattern
def failed_models(trace: Trace) -> list[str]:
    """Also those whose error a caller handled."""
    failed = set()
    for node in trace.observed:
        if node.error:
            failed.add(node.model)
        for call in node.span.calls:
            if call.error:
                failed.add(call.model)
    return sorted(failed)


def failures_in(trace: Trace) -> Iterator[Failure]:
    """One for each cause. A model that only passes on its callee's error is not one."""
    failed = {node: text for node in trace.observed if (text := node.error)}
    explained = {node.call.id for node in failed if node.call}
    lone_calls = [(n, call) for n in trace.observed for call in n.span.calls if call.error and call.id not in explained]
    if not failed and not lone_calls:
        return
    inner: dict[TraceNode | None, list[TraceNode]] = defaultdict(list)
    for node in failed:
        inner[node.parent].append(node)
    callers = {node for node, _ in lone_calls}
    for node, text in failed.items():
        if node.span.cancelled:
            # An ensemble's steps are cancelled with it.
            if node.parent is None or not node.parent.span.cancelled:
                yield Failure(node, "cancelled", node.model, "", None, _reaches_client(node, failed))
        elif not (inner[node] or node in callers or _ended_with_its_ensemble(node, text, failed)):
            yield _failure(node, text, trace, _reaches_client(node, failed))
    callees = {node.call.id: node for node in trace.nodes if node.call and not node.ensemble}
    for node, call in lone_calls:
        callee, message = callees.get(call.id), _own_words(call.error or "")
        failure = Failure(node, "bad_call", call.model, message, call.line, _reaches_client(node, failed))
        if "cancelled" in message.lower():
            yield failure._replace(kind="cancelled")
        elif _OVERLOAD.search(message):
            yield failure._replace(kind="overload")
        elif callee is None or callee.config is None or _REFUSED_CALL.match(call.error or ""):
            yield failure
        elif callee.counted and not callee.reported:
            yield failure._replace(node=callee, kind="error", line=None)
        # Otherwise the callee failed, and its own trace says so.


def _ended_with_its_ensemble(node: TraceNode, text: str, failed: dict[TraceNode, str]) -> bool:
    """A step that was still waiting when another failed."""
    return text == ENDED_EARLY and any(other.parent is node.parent and failed[other] != text for other in failed)


def dead_instance(error: str) -> str | None:
    """The one that this error says has no stub."""
    found = _DEAD_STUB.search(error)
    return found[1] if found else None


def was_not_ready(error: str) -> bool:
    """A BLS call's callee is not loaded or, from Triton 25.12, has a dead stub or says that it is not ready."""
    return _NOT_READY.match(error) is not None


def _own_words(text: str) -> str:
    return " ".join(_WRAPPING.sub("", text.partition("\nAt:\n")[0][:MAX_ERROR_LENGTH]).split())


def _reaches_client(node: TraceNode, failed: dict[TraceNode, str]) -> bool:
    above: TraceNode | None = node
    for _ in range(len(failed) + 1):
        if above is None or above not in failed:
            break
        above = above.parent
    return above is None


def _failure(node: TraceNode, text: str, trace: Trace, reached_client: bool) -> Failure:
    served, parent = node.served, node.parent
    failure = Failure(node, "error", node.model, _own_words(text), node.span.error_line, reached_client)
    if served is None:
        return failure
    if served.has_steps:
        steps = (step for step in trace.observed if step.parent is node and step.span.missing)
        if step := next(steps, None):
            return failure._replace(node=step, kind="missing_output", message=step.span.missing[0])
        if misfit := _MISFIT.search(text):  # Such a step is refused before it has a span.
            return failure._replace(kind="bad_call", failed=misfit[1])
    elif served.refused and _OVERLOAD.search(text):
        return failure._replace(kind="overload")
    elif served.refused and parent is not None:
        return failure._replace(node=parent, kind="bad_call", line=node.call.line if node.call else None)
    elif served.refused:
        return failure._replace(kind="bad_request")
    return failure._replace(line=failure.line or _line_in(served.error or "", f"{node.model}/{served.version}/"))


def _line_in(text: str, folder: str) -> str | None:
    """The Python backend lists an exception's frames, innermost first."""
    for path, number in _FRAME.findall(text[:MAX_ERROR_LENGTH]):
        _, found, file = f"/{path}".rpartition(f"/{folder}")
        if found:
            return f"{folder}{file}:{number}"
    return None
