"""Requests fail or are refused, grouped by where the error began."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from tensorhop_app import units
from tensorhop_app.analysis.failures import dead_instance, failed_models, failures_in, was_not_ready
from tensorhop_app.analysis.trace import Trace
from tensorhop_app.rules import words
from tensorhop_app.rules.base import Detailed, Facts, Finding, Group, Occurrence, Severity
from tensorhop_app.structs.wire import Config
from tensorhop_app.totals.keys import OTHER, Occurrences

_RULE = "failing_requests"
_MAX_MESSAGE, _WORDS_OF_A_CAUSE = 300, 8
_QUOTED, _DIGIT = re.compile(r"""'[^']*'|"[^"]*"|\[[^\]]*\]"""), re.compile(r"\d")
_WRONG_DTYPE = re.compile(r"input '([^']+)' data-type is '(\w+)', but model .* expects '(\w+)'")


def concerns(trace: Trace) -> bool:
    return bool(failed_models(trace))


def observe(trace: Trace) -> Iterator[Occurrence]:
    for node, kind, failed, message, line, reached_client in failures_in(trace):
        if dead_instance(message):
            continue
        message = message[:_MAX_MESSAGE]
        # One line that raises is one cause, whatever values its message quotes.
        cause = "" if kind == "error" and line else _gist(message)
        yield Occurrence(node, None, line, Detailed((kind, failed, cause, reached_client), message))


def is_overload(key: Occurrences) -> bool:
    return key.rule == _RULE and isinstance(key.variant, Detailed) and key.variant.fault[0] == "overload"


def _gist(message: str) -> str:
    plain = [word for word in _QUOTED.sub("", message).split() if not _DIGIT.search(word)]
    return " ".join(plain[:_WORDS_OF_A_CAUSE])


def same_causes(noted: Iterable[Occurrences]) -> dict[Occurrences, tuple[str | None, tuple[Any, ...]]]:
    """The line and fault of errors that were seen both with a line and without, so that they make one finding.

    The tap knows no line for an error that a model returns, and in a burst the mixin passes some requests over.
    """
    alike: dict[tuple[Any, ...], list[Occurrences]] = defaultdict(list)
    for key in noted:
        if key.rule == _RULE and isinstance(key.variant, Detailed) and key.variant.fault[0] == "error":
            (_, failed, _, reached_client), message = key.variant
            alike[key.model, failed, _gist(str(message)), reached_client].append(key)
    merged = {}
    for (_, failed, gist, reached_client), found in alike.items():
        if any(key.line is None for key in found):
            lines = {key.line for key in found} - {None}
            # Where several lines say the same, it is not known how to share those errors among them.
            line = lines.pop() if len(lines) == 1 else None
            merged.update(dict.fromkeys(found, (line, ("error", failed, "" if line else gist, reached_client))))
    return merged


def _count(group: Group, facts: Facts) -> float:
    """Every failed request is recorded, up to a limit past which only the weights and the exact counts can tell."""
    kind, failed = group.variant[0][:2]
    errors = facts.requests.get(failed, (0, None))[1]
    if errors is None:
        return min(group.count, group.seen + facts.passed_over) if kind == "bad_call" else group.count
    others = [other for key, other in facts.faults.items() if key[1] == _RULE and other is not group]
    passes_on = any(facts.requests.get(callee, (0, None))[1] != 0 for callee in facts.callees.get(failed, ()))
    passes_on |= any(key[:2] == (failed, "crashed") for key in facts.faults)
    is_only_cause = not passes_on and not any(failed in (other.model, other.variant[0][1]) for other in others)
    if kind == "error" and is_only_cause and errors and errors - group.seen <= facts.passed_over:
        return errors
    unexplained = errors - sum(other.seen for other in others if other.variant[0][1] == failed)
    return min(group.count, max(group.seen, unexplained))


def refused_for_a_death(facts: Facts, model: str) -> list[Group]:
    """The calls to `model` that never began, since one of its stubs is dead. Its `crashed` finding counts them."""
    groups = (group for key, group in facts.faults.items() if key[1] == _RULE and model in facts.deaths)
    return [one for one in groups if one.variant[0][:2] == ("bad_call", model) and was_not_ready(one.variant[1])]


def explain(group: Group, facts: Facts) -> Finding | None:
    (kind, failed, _, reached_client), message = group.variant
    if any(group is other for other in refused_for_a_death(facts, failed)):
        return None
    model, at = group.model, words.at(group.line)
    requests, count = facts.requests.get(failed, (0, None))[0], _count(group, facts)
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
        advice = (
            f"Open an example to see the request's id and the shapes that {model} was given. "
            "Values are masked unless TENSORHOP_ERROR_TEXT is full, but the client got the whole message."
        )
    elif kind == "missing_output":
        summary = f"{failed} failed {calls}, because its step {model} gave no output named {message}."
        advice = f"Return a tensor named {message} from {model}, or correct the output_map in {failed}/config.pbtxt."
    elif kind == "overload":
        summary = f"Triton refused {calls} to {model} in its queue: {message}"
        advice = f"{model} cannot keep up. See what limits it, or raise the limits in its queue policy."
    else:
        sender = f", sent by {model}{at}" if kind == "bad_call" else ""
        summary = f"Triton refused {calls} to {failed}{sender}: {message}"
        advice = _what_it_takes(
            failed, facts.catalog.configs.get(failed), facts.catalog.configs.get(model), kind, message
        )
    if not reached_client:
        summary = f"{summary.rstrip('.')}. A caller handled it, and its client got an answer."
    severity: Severity = "info" if not reached_client else "critical" if (share or 0) >= 0.2 else "warning"
    return Finding(severity, summary, advice, cause=kind, counted=(count, share))


def _what_it_takes(model: str, config: Config | None, senders: Config | None, kind: str, message: str) -> str:
    if config is None and model == OTHER:
        return (
            f"`{OTHER}` stands for names that no loaded model has, and that may be a client's text. Check where the "
            "name comes from. The client got it in its error, unless a caller handled that."
        )
    if config is None:
        return f"No model called {model} is known to be loaded. Check the name, and the server's log for a failed load."
    if was_not_ready(message):
        return f"{model} was not loaded at that version, had a dead stub, or said in is_ready that it was not ready."
    inputs = ", ".join(f"{tensor.name} ({tensor.dtype} {list(config.shape_of(tensor))})" for tensor in config.inputs)
    declared = f"{model} takes {inputs or 'no input'}, and gives {', '.join(t.name for t in config.outputs) or 'none'}."
    if config.sequence_batching and "sequence" in message:
        idle = units.duration(1000 * config.sequence_idle_us or 10**9)
        return (
            f"Give each request a sequence_id, and a sequence's first sequence_start=True. {model} forgets a sequence "
            f"that has ended, or has been idle for {idle}; max_sequence_idle_microseconds sets that time."
        )
    if kind == "bad_request":
        return f"{declared} Correct what the client sends."
    if senders is not None and senders.steps:
        return f"{declared} Correct the step before it, or the ensemble's input_map."
    return f"{declared} {_passing_on(model, config, message)}"


def _passing_on(model: str, config: Config, message: str) -> str:
    if wrong := _WRONG_DTYPE.search(message):
        name, sent, wanted = wrong.groups()
        if {sent, wanted} & {"BYTES", "BF16"}:
            data_type = "STRING" if sent == "BYTES" else sent
            return f"Send it a {wanted} tensor as {name}, or have {model} take `data_type: TYPE_{data_type}` there."
        dtype = "bool_" if wanted == "BOOL" else wanted.lower().replace("fp", "float")
        return (
            f"Convert {name} from {sent}. For a GPU tensor, do that there and use from_dlpack. Otherwise:\n"
            f'    pb_utils.Tensor("{name}", tensor.as_numpy().astype(np.{dtype}))'
        )
    if "shape" in message or "batch-size" in message:
        return "Send it those shapes."
    # DLPack has no strings.
    lines = [
        f'pb_utils.Tensor("{one.name}", tensor.as_numpy())'
        if one.dtype == "BYTES"
        else f'pb_utils.Tensor.from_dlpack("{one.name}", tensor.to_dlpack())'
        for one in config.inputs[:8]
    ]
    return "\n    ".join(["A tensor keeps its own name. To pass it on under another:", *lines])
