"""A request is open, and nothing in it has moved for far longer than its model ever takes.

It has no trace yet, so it is found in what the tap says is open, not in the totals.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from tensorhop_app import units
from tensorhop_app.rules.base import Detailed, Facts, Finding, Group
from tensorhop_app.rules.slow_line import citing, where
from tensorhop_app.structs.tap import OpenRequest
from tensorhop_app.witnesses.tap_state import TapState

QUIET_NS, FACTOR = 20_000_000_000, 3


def groups_of(taps: Iterable[TapState], longest_ns: Callable[[OpenRequest], int]) -> Iterator[Group]:
    """`longest_ns` says how long such a request is known to stay quiet."""
    stuck: dict[tuple[str, str], list[tuple[OpenRequest, tuple[str, ...], int]]] = defaultdict(list)
    for tap in taps:
        by_id = {request.id: request for request in tap.open}
        parents = {request.parent_id for request in tap.open}
        leaves = [request for request in tap.open if request.id not in parents]
        running = {request.model for request in tap.open if request.state != "queued"}
        for request in leaves:
            limit_ns = max(QUIET_NS, FACTOR * longest_ns(request)) if request.quiet_ns >= QUIET_NS else QUIET_NS
            if request.quiet_ns < limit_ns:
                continue
            callers = _callers(request, by_id)
            moving = tap.heard_ns - tap.served_ns.get(request.model, 0) < limit_ns
            kind: str = request.state
            if kind == "queued" and request.model in callers and not moving:
                kind = "deadlock"
            elif kind == "queued" and (moving or request.model in running):
                continue  # Its queue is long, or the request ahead of it is the one to blame.
            elif moving and tap.open_count > len(tap.open) and kind == "running":
                continue  # What it waits for may not be listed.
            behind = sum(other.state == "queued" and other.model in (request.model, *callers) for other in leaves)
            # A stream may have nothing to say, if it still can answer, holds nobody up, and no others set a pace.
            if kind == "streaming" and not (request.let_go or behind or longest_ns(request)):
                kind = "idle"
            stuck[request.model, kind].append((request, callers, behind - (request.state == "queued")))
    for (model, kind), found in stuck.items():
        request, callers, behind = max(found, key=lambda one: one[0].quiet_ns)
        # The oldest are listed, so a caller that is still open is too.
        is_orphan = request.parent_id is not None and not callers
        detail = request.responses, callers, behind, request.held_at, is_orphan
        group = Group(model, None, None, Detailed((kind,), detail), len(found))
        group.measures["cost_ns"].add(0, len(found), len(found) * request.quiet_ns)
        yield group


def _callers(request: OpenRequest, by_id: dict[str, OpenRequest]) -> tuple[str, ...]:
    """The outermost first."""
    models: list[str] = []
    while request.parent_id in by_id and len(models) < len(by_id):
        request = by_id[request.parent_id]
        models.append(request.model)
    return tuple(reversed(models))


def explain(group: Group, facts: Facts) -> Finding | None:
    (kind,), (responses, callers, behind, held_at, is_orphan) = group.variant
    model, quiet = group.model, units.duration(group.median("cost_ns") or 0)
    config = facts.catalog.configs.get(model)
    stack = "No thread was seen in its code. Seeing the line takes the mixin, with TENSORHOP_PROFILE left on."
    if held_at is not None:
        stack = "Bound the work at this line." if held_at.running else "Give the wait at this line a time limit."
        stack += " Only a new stub frees this request: restart tritonserver."
    elif config is not None and not config.is_python:
        stack = "Look at tritonserver's threads, for instance with `gdb -p PID -batch -ex 'thread apply all bt'`."
    final = (
        "A decoupled model must end every request, on error paths too:\n"
        "    sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)"
    )
    if kind == "deadlock":
        summary = f"{model} is deadlocked: a call to it has been queued for {quiet}, behind the request that made it."
        advice = f"Move what is called into a model of its own. More instances of {model} only make it rarer."
    elif kind in ("streaming", "idle"):
        sent = "responses" if responses is None else f"{responses:,} response{'s' * (responses != 1)}"
        summary = f"A stream of {model} sent {sent}, and for {quiet} neither another nor its final flag."
        advice = f"{final}\nIf it does, it is blocked. {stack}"
    elif kind == "running":
        summary = f"A request has been in {model} for {quiet} with no response and no call."
        advice = f"{final}\nIf it does, it is blocked. {stack}" if config and config.decoupled else stack
    else:
        summary = f"A request has been queued for {quiet} at {model}, which runs nothing."
        advice = (
            "Every sequence slot may be taken. End each sequence, or lower max_sequence_idle_microseconds."
            if config and config.sequence_batching
            else "Check its batcher's delay and the rate limiter's resources."
        )
    if kind == "idle":
        summary += " It holds no other request up, so it may only be idle."
        return Finding(
            "info", summary, f"If it should have ended by now, look for a path without this. {final}", cause=kind
        )
    if is_orphan and kind == "streaming":
        summary += " The request that called it has ended."
        advice = stack = (
            "`send` can block for good once a BLS caller has died or failed in the middle of a stream, so look at the "
            f"caller's findings first. Only a restart of tritonserver frees this request. If {model} is not in `send`, "
            "see that it sends the final flag on every path."
        )
    if callers:
        summary += f" {' waits for '.join((*callers, 'it'))}."
    if group.count > 1:
        summary += f" {group.count:,.0f} requests are stuck like this."
    if behind > 0 and kind != "queued":
        summary += f" {behind:,} more {'is' if behind == 1 else 'are'} queued behind."
    # With no finished request to compare it to, long work cannot be told from a hang.
    unproven = kind == "running" and not facts.has_served(model)
    if unproven:
        summary += f" No request of {model} has finished, so it may only be slow."
    finding = Finding("warning" if unproven else "critical", summary, advice, cause=kind)
    if held_at is None:
        return finding
    return citing(finding, held_at, f"It {'computes' if held_at.running else 'waits'} at {where(held_at)}.", stack)
