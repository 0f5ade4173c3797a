"""Witnesses that are absent, off or silent, and a service or a Triton that does not work."""

from collections import defaultdict
from collections.abc import Iterator

from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.rules.words import few
from tensorhop_app.structs import api
from tensorhop_app.structs.api.problems import ALL_FIGURES, COPY_FIGURES, ERRORS, LATENCY, problem
from tensorhop_app.views.unreported import unreported_models
from tensorhop_app.views.window import Window

_CANNOT_REACH = "was killed, is frozen, or cannot reach the service"


def problems(window: Window, refusing_batches: bool) -> Iterator[api.Problem]:
    store = window.history.store_state()
    if store.state == "failed":
        yield problem("store_failed", "critical", "The trace store failed", store.message)
    if refusing_batches:
        remedy = "Set TENSORHOP_TOKEN in Triton's environment to this service's"
        yield problem("token", "warning", "Reports are being refused", "Their token is missing or wrong", remedy)
    yield from _of_silence(window)
    yield from _of_taps(window)
    if window.is_present:
        yield from _of_tritons(window, refusing_batches)


def _of_silence(window: Window) -> Iterator[api.Problem]:
    """What a process has served since it was last heard is in no total."""
    servers = [source for source in window.sources if _is_silent(source, window)]
    if servers:
        names = "The recorded server" if window.recording else few([source.name for source in servers])
        title = f"{names} stopped reporting without shutting down"
        detail = f"The server or its collector {_CANNOT_REACH}. What it has served since is not counted"
        models = [model for source in servers for model in source.present_models()]
        yield problem("silent_server", "warning", title, detail, hides=ALL_FIGURES, models=models)

    heard, silent = set(), defaultdict(list)
    for source in window.sources:
        for key, state in source.instance_states(window.now_ns).items():
            instance = source.processes[key]
            if state == "reporting":
                heard.add(instance.process.model)
            elif state == "silent" and source not in servers and _is_missed(source, instance.heard_ns, window):
                silent[instance.process.model].append(instance)
    for others_report in (False, True):
        if not (models := sorted(model for model in silent if (model in heard) == others_report)):
            continue
        # A tap goes on counting and timing the requests of the instances that it leads.
        tapped = all(instance.process.sampled_by_tap for model in models for instance in silent[model])
        title = f"Some instances of {few(models)}" if others_report else few(models)
        yield problem(
            "silent_model",
            "info" if others_report else "warning",
            f"{title} stopped reporting",
            f"The process {_CANNOT_REACH}",
            hides=COPY_FIGURES if tapped else ALL_FIGURES,
            models=models,
        )


def _is_silent(source: SourceRecord, window: Window) -> bool:
    if source.tap is not None:
        return source.tap.state(window.now_ns) == "silent" and _is_missed(source, source.tap.heard_ns, window)
    states = set(source.instance_states(window.now_ns).values()) - {"unloaded", "replaced"}
    return states == {"silent"} and _is_missed(source, source.last_ns, window)


def _is_missed(source: SourceRecord, heard_ns: int, window: Window) -> bool:
    """A server that had gone before the window began is no part of it."""
    return heard_ns < window.until_ns and (not source.gone or source.last_ns >= (window.since_ns or 0))


def _of_taps(window: Window) -> Iterator[api.Problem]:
    for source in window.sources:
        if source.tap and source.tap.state(window.now_ns) == "off":
            state = source.tap.tap.state
            yield problem("tap_off", "warning", f"The tap is off at {source.name}", state.reason, state.remedy)
    # By the totals, since a window can hold traffic from before a server had the tap.
    if models := [model for model, (requests, _) in window.counts.untapped_requests.items() if requests]:
        untapped = [source.name for source in window.sources if source.is_tapped is False]
        where = f" on {few(untapped)}" if untapped and any(source.is_tapped for source in window.sources) else ""
        title = f"Without the tap{where}, stuck requests, refusals, and times in queues and other backends are not seen"
        remedy = "`tensorhop run` loads the tap"
        yield problem("no_tap", "info", title, remedy, hides=(LATENCY, ERRORS), models=models)


def _of_tritons(window: Window, refusing_batches: bool) -> Iterator[api.Problem]:
    for triton in window.tritons:
        if triton.state != "up":
            severity = "critical" if triton.state == "down" else "info"
            yield problem("triton", severity, f"Triton at {triton.url} is {triton.state}", triton.error)
    failed, unreported = defaultdict(set), defaultdict(set)
    for source in window.sources:
        for model, reason in source.failed_loads().items():
            failed[reason].add(model)
        for row in unreported_models(source, refusing_batches):
            unreported[row.reason, row.remedy].add(row.model)
    for reason, models in failed.items():
        yield problem("failed_load", "warning", f"{few(sorted(models))} failed to load", reason, models=models)
    for why, models in unreported.items():
        yield problem("unreported", "info", f"{few(sorted(models))} never reported", *why, models=models)
