"""What in the status makes a report less than the whole truth. web/static/js/views/problems.js tells the same."""

from collections.abc import Iterable, Iterator

from tensorhop_app.model import api, units
from tensorhop_app.model.report import Problem

_SEVERITIES = ("critical", "warning", "info")


def find_problems(status: api.Status, sources: list[api.Source]) -> list[Problem]:
    found = dict.fromkeys([*_of_servers(status), *_of_probes(status, sources), *_of_models(status)])
    return sorted(found, key=lambda problem: _SEVERITIES.index(problem.severity))


def _of_servers(status: api.Status) -> Iterator[Problem]:
    if status.store.state == "failed":
        yield _problem("critical", "The trace store failed", status.store.message)
    for triton in status.tritons:
        if triton.state != "up":
            severity = "critical" if triton.state == "down" else "info"
            yield _problem(severity, f"Triton at {triton.url} is {triton.state}", triton.error)
    for tap in status.taps:
        if tap.state == "off":
            yield _problem("warning", f"The tap is off at {tap.source}", tap.reason, tap.remedy)
        elif tap.state == "silent":
            cause = "The server ended without shutting down, or cannot reach the service"
            yield _problem("warning", f"The tap at {tap.source} stopped reporting", cause)
        elif tap.state == "ended":
            yield _problem("info", f"The server {tap.source} has shut down")
    if reasons := [f"{reason} ({units.count(spans)})" for reason, spans in status.dropped.items() if spans]:
        lost = f"{units.count(sum(status.dropped.values()))} spans were dropped"
        yield _problem("warning", f"{lost}, so some requests are missing or incomplete: {', '.join(reasons)}")


def _of_probes(status: api.Status, sources: list[api.Source]) -> Iterator[Problem]:
    unprobed: dict[tuple[str | None, str | None], list[api.Instance]] = {}
    for instance in status.instances:
        if instance.probe.state == "off":
            unprobed.setdefault((instance.probe.reason, instance.probe.remedy), []).append(instance)
    # Without a GPU there is nothing for a probe to miss.
    with_gpu = {source.name for source in sources if source.gpu}
    with_gpu |= {instance.source for instance in status.instances if instance.kind.lower() == "gpu"}
    for why, instances in unprobed.items():
        severity = "warning" if any(instance.source in with_gpu for instance in instances) else "info"
        yield _problem(severity, f"The copy probe was off in {_models(instances)}", *why)
    for server in status.servers:
        if server.probe.state == "off" and server.source in with_gpu:
            title = f"The copy probe was off in tritonserver at {server.source}"
            yield _problem("warning", title, server.probe.reason, server.probe.remedy)
    if lost := sum(each.lost_copies for each in status.instances) + sum(each.lost_copies for each in status.servers):
        yield _problem("warning", f"The probe lost {units.count(lost)} copy records, so some copies are inferred")


def _of_models(status: api.Status) -> Iterator[Problem]:
    if silent := [instance for instance in status.instances if instance.state == "silent"]:
        cause = "The process ended without unloading, or cannot reach the service"
        yield _problem("warning", f"{_models(silent)} stopped reporting", cause)
    if faulty := [instance for instance in status.instances if instance.faults]:
        yield _problem("warning", f"The mixin had faults in {_models(faulty)}", "Triton's log has the first of each")
    for failed in status.failed:
        yield _problem("warning", f"{failed.model} failed to load", failed.reason)
    if status.refusing_batches:
        yield _problem("warning", "Reports are being refused, because their token is missing or wrong")
    for reason, remedy in dict.fromkeys((row.reason, row.remedy) for row in status.unreported):
        alike = (row for row in status.unreported if (row.reason, row.remedy) == (reason, remedy))
        yield _problem("info", f"These Python models never reported: {_models(alike)}", reason, remedy)


def _problem(severity: str, *sentences: str | None) -> Problem:
    return Problem(severity, " ".join(text + "." * (text[-1] not in ".!?") for text in sentences if text))


def _models(rows: Iterable[api.Instance | api.UnreportedModel]) -> str:
    return ", ".join(dict.fromkeys(row.model for row in rows))
