"""`tensorhop report`: what the dashboard knows, as a file to attach to a ticket or to open in Perfetto."""

import argparse
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path

from msgspec.structs import asdict

from tensorhop.cli.public import NO_TRAFFIC, CommandError, printable, tell
from tensorhop.wire import RELEASE
from tensorhop_app.cli import arguments
from tensorhop_app.cli.inputs import Input, open_input
from tensorhop_app.cli.output_file import replacing
from tensorhop_app.export.reports import chrome_trace, html
from tensorhop_app.model import api
from tensorhop_app.model.report import Report

_DEFAULT_FILE = Path("tensorhop-report.html")
_LISTED_TRACES = 1000
_CHROME_TRACES = 200
_MODELS_WITH_EXAMPLES = 20


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_input(parser)
    add = parser.add_argument
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help=f"the HTML file (default, if no other output: {_DEFAULT_FILE})",
    )
    add("--chrome-trace", type=Path, metavar="FILE", help=f"the examples and the newest {_CHROME_TRACES} requests")
    arguments.add_json(parser)


def execute(options: argparse.Namespace) -> int:
    page = options.output or (None if options.json or options.chrome_trace else _DEFAULT_FILE)
    paths = [Path(path).resolve() for path in (options.input, page, options.chrome_trace) if path]
    if len(set(paths)) < len(paths):
        raise CommandError("One file is named twice, and would be overwritten; give each output a name of its own.")
    traffic = open_input(options.input, options.source, options.window)
    rows = traffic.traces(_LISTED_TRACES)
    report = _gather(traffic, rows)

    files = {}
    busy = any(node.requests for node in report.graph.nodes)
    if busy and page:
        files["html"] = _write(page, html.render(report))
    if busy and options.chrome_trace:
        ids = [trace.id for trace in report.traces] + [row.id for row in rows[:_CHROME_TRACES]]
        files["chrome_trace"] = _write(options.chrome_trace, chrome_trace.render(_fetch(traffic, ids)))

    if options.json:
        arguments.print_json({**asdict(report), "files": files})
    elif busy:
        print(printable(report.verdict.text))
        print(f"Wrote {' and '.join(files.values())}.")
    if not busy:
        tell(f"{traffic.name} has no traffic to report, so nothing was written.")
    return 0 if busy else NO_TRAFFIC


def _gather(traffic: Input, rows: list[api.TraceRow]) -> Report:
    diagnosis = traffic.findings()
    return Report(
        input=traffic.name,
        written_at=datetime.now(timezone.utc).strftime("%Y-%m-%d %H:%M UTC"),
        version=RELEASE,
        sampled=diagnosis.sampled,
        verdict=diagnosis.verdict,
        findings=diagnosis.findings,
        healthy=diagnosis.healthy,
        caveats=list(dict.fromkeys(_caveats(traffic.status()))),
        summary=traffic.summary(),
        graph=traffic.graph(),
        traces=_examples(traffic, diagnosis.findings, rows),
    )


def _examples(traffic: Input, findings: list[api.Finding], rows: list[api.TraceRow]) -> list[api.Trace]:
    """One request for each finding, then a request of median duration for each model that has none yet."""
    examples = {}
    for finding in findings:
        if trace := next(filter(None, map(traffic.trace, finding.examples)), None):
            examples[trace.id] = trace
    shown = {trace.model for trace in examples.values()}
    others: dict[str, list[str]] = {}
    for row in sorted(rows, key=lambda row: row.duration_ns):
        if row.model not in shown and not row.partial:
            others.setdefault(row.model, []).append(row.id)
    typical = [ids[len(ids) // 2] for ids in others.values()]
    return [*examples.values(), *_fetch(traffic, typical[:_MODELS_WITH_EXAMPLES])]


def _caveats(status: api.Status) -> Iterator[str]:
    """What a reader who cannot ask must know before trusting the figures."""
    for probe in [instance.probe for instance in status.instances] + [server.probe for server in status.servers]:
        if probe.state == "off":
            yield f"The copy probe was off in some processes. {probe.reason or ''} {probe.remedy or ''}".rstrip()
    if status.unreported:
        yield f"These Python models never reported: {', '.join(entry.model for entry in status.unreported)}."
    if dropped := sum(status.dropped.values()):
        yield f"{dropped:,} spans were dropped, so some requests are missing or incomplete."


def _fetch(traffic: Input, ids: list[str]) -> list[api.Trace]:
    return [trace for trace in map(traffic.trace, dict.fromkeys(ids)) if trace]


def _write(path: Path, content: str) -> str:
    with replacing(path) as partial:
        partial.write_text(content, encoding="utf-8", errors="replace")
    return str(path)
