"""Where copies were not measured."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from tensorhop_app.rules.words import few
from tensorhop_app.structs import api
from tensorhop_app.structs.api.problems import COPY_FIGURES, COPY_TIME, HOST_BYTES, problem
from tensorhop_app.structs.wire import ProbeState
from tensorhop_app.totals import keys
from tensorhop_app.views.window import Window


def problems(window: Window) -> Iterator[api.Problem]:
    if not window.gpu_seen and window.has_requests:
        detail = "So nothing is known of the copies that these models make on one"
        yield problem("no_gpu", "info", "No GPU was seen", detail, hides=COPY_FIGURES)
    # Without a GPU there is nothing for a probe to miss.
    if not (window.gpu_seen or any(s.process.kind == "GPU" for one in window.sources for s in one.processes.values())):
        return
    runs, unmeasured = window.totals.by_model(keys.OwnTime), defaultdict[str, set[str]](set)
    for key, count, _ in (*window.totals.rows(keys.Unmeasured), *window.of_no_version.rows(keys.Unmeasured)):
        # The probe misses the request in which it starts. As in a sample, the others then stand for that one.
        if key.cause != "missed" or 2 * count >= runs[key.model].count:
            unmeasured[key.cause].add(key.model)
    unmeasured["unrecorded"] = {
        model for model in window.compute if window.compute[model].count > 0 >= runs[model].count
    }
    unmeasured["unrecorded"] -= window.catalog.ensembles.keys()

    off = [
        state.process
        for source in window.sources
        for key, name in source.instance_states(window.now_ns).items()
        if (state := source.processes[key]).process.probe.state == "off" and name == "reporting"
    ]
    explained = unmeasured["probe_off"] | {process.model for process in off if window.is_present}
    if explained:
        title = f"The copy probe was off in {few(sorted(explained))}, so copies that the code makes were not seen"
        why = _reasons(process.probe for process in off)
        yield problem("probe_off", "warning", title, *why, hides=COPY_FIGURES, models=explained)
    if unmeasured["server_probe_off"]:
        title = "The copy probe was off in tritonserver, so its copies are inferred"
        why = _reasons(source.server_probe for source in window.sources)
        yield problem("server_probe_off", "warning", title, *why, hides=(HOST_BYTES, COPY_TIME))
    if unmeasured["lost_copies"]:
        detail = "Copies came faster than they could be read, so some are missing or inferred"
        models = () if "" in unmeasured["lost_copies"] else unmeasured["lost_copies"]
        yield problem("lost_copies", "warning", "The probe lost copies", detail, hides=COPY_FIGURES, models=models)

    for cause, severity, reason in (
        ("no_mixin", "info", "No mixin reported these requests. `tensorhop run` instruments every Python model"),
        ("unprobed_backend", "info", "That takes the tap and the probe in tritonserver, which `tensorhop run` loads"),
        ("truncated", "info", "Its requests had more calls, tensors or copies than a span holds"),
        ("missed", "info", "The probe or a span missed at least half of the requests"),
        ("unrecorded", "info", "None of its requests has been recorded. TENSORHOP_SAMPLE=1 records all"),
    ):
        if own := sorted(unmeasured[cause] - explained):
            title = f"Copies inside {few(own)} were not all seen"
            yield problem(cause, severity, title, reason, hides=COPY_FIGURES, models=own)
        explained |= unmeasured[cause]


def _reasons(probes: Iterable[ProbeState | None]) -> list[str | None]:
    """Only of the probes that are still off. Totals keep no reason."""
    off = [probe for probe in probes if probe and probe.state == "off"]
    return list(dict.fromkeys(text for probe in off for text in (probe.reason, probe.remedy)))
