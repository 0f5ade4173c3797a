"""Requests fail or are refused, grouped by where the error began."""

import re
from collections.abc import Iterator

from tensorhop_app.analysis.failures import failures_in
from tensorhop_app.analysis.trace import Trace
from tensorhop_app.model.wire import Config
from tensorhop_app.rules import words
from tensorhop_app.rules.base import Detailed, Facts, Finding, Group, Occurrence, Severity

NEEDS_GPU = False
_MAX_MESSAGE, _WORDS_OF_A_CAUSE = 300, 8
_QUOTED, _DIGIT = re.compile(r"""'[^']*'|"[^"]*"|\[[^\]]*\]"""), re.compile(r"\d")


def concerns(trace: Trace) -> bool:
    return any(
        node.span.error or (node.served and node.served.error) or any(call.error for call in node.span.calls)
        for node in trace.observed
    )


def observe(trace: Trace) -> Iterator[Occurrence]:
    for node, kind, failed, message, line, reached_client in failures_in(trace):
        message = message[:_MAX_MESSAGE]
        # One line that raises is one cause, whatever values its message quotes.
        cause = "" if kind == "error" and line else _gist(message)
        yield Occurrence(node, None, line, Detailed((kind, failed, cause, reached_client), message))


def _gist(message: str) -> str:
    plain = [word for word in _QUOTED.sub("", message).split() if not _DIGIT.search(word)]
    return " ".join(plain[:_WORDS_OF_A_CAUSE])


def explain(group: Group, facts: Facts) -> Finding | None:
    (kind, failed, _, reached_client), message = group.variant
    model, at = group.model, words.at(group.line)
    # Every failed request is recorded, up to a limit past which only the weights and the exact counts can tell.
    requests, errors = facts.requests.get(failed, (0, None))
    count = min(group.count, max(group.seen, errors)) if errors is not None else group.count
    share = min(1.0, count / requests) if requests else None
    some = f"{count:,.0f} of {requests:,.0f}" if count <= requests else f"{count:,.0f}"
    calls = f"{some} request{'s' * (max(count, requests) != 1)}"
    if kind == "cancelled" and not (reached_client and failed == model):
        advice = f"Compare how long the caller waits with the latency of {failed}."
        summary = f"{calls} to {failed} ended by being cancelled."
        return Finding("info", summary, advice, cause=kind, counted=(count, share))
    if kind == "cancelled":
        summary = f"Clients gave up on {calls} to {model} before any response."
        advice = (
            "A client gives up when its deadline passes or it disconnects. "
            f"Open an example to see where {model} spent the time, and shorten that or raise the clients' deadline."
        )
    elif kind == "error":
        summary = f"{model} failed {calls}{at}: {message}"
        advice = f"Open an example to see the inputs on which {model} fails."
    elif kind == "missing_output":
        summary = f"{failed} failed {calls}, because its step {model} gave no output named {message}."
        advice = f"Return a tensor named {message} from {model}, or correct the output_map in {failed}/config.pbtxt."
    elif kind == "overload":
        summary = f"Triton refused {calls} to {model} in its queue: {message}"
        advice = f"{model} cannot keep up. Give it more instances, or raise the limits in its queue policy."
    else:
        sender = f", sent by {model}{at}" if kind == "bad_call" else ""
        summary = f"Triton refused {calls} to {failed}{sender}: {message}"
        advice = _what_it_takes(failed, facts.catalog.configs.get(failed), facts.catalog.configs.get(model), kind)
    if not reached_client:
        summary = f"{summary.rstrip('.')}. A caller handled it, and its client got an answer."
    severity: Severity = "info" if not reached_client else "critical" if (share or 0) >= 0.2 else "warning"
    return Finding(severity, summary, advice, cause=kind, counted=(count, share))


def _what_it_takes(model: str, config: Config | None, senders: Config | None, kind: str) -> str:
    if config is None:
        return f"No model called {model} is known to be loaded. Check the name, and the server's log for a failed load."
    batch = (-1,) if config.max_batch_size else ()
    inputs = ", ".join(f"{tensor.name} ({tensor.dtype} {list(batch + tensor.dims)})" for tensor in config.inputs)
    declared = f"{model} takes {inputs or 'no input'}, and gives {', '.join(t.name for t in config.outputs) or 'none'}."
    if kind == "bad_request":
        return f"{declared} Correct what the client sends."
    if senders is not None and senders.steps:
        return f"{declared} Correct the step before it, or the ensemble's input_map."
    return (
        f"{declared} A BLS output keeps its own name; to pass it on under another, without a copy:\n"
        '    pb_utils.Tensor.from_dlpack("NAME", tensor.to_dlpack())'
    )
