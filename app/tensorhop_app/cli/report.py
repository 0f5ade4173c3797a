"""`tensorhop report`: what the dashboard knows, as a file to attach to a ticket or to open in Perfetto."""

import argparse
import json
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from tensorhop.cli.public import NO_TRAFFIC, CommandError, printable, tell
from tensorhop.wire import RELEASE
from tensorhop_app.cli import arguments
from tensorhop_app.cli.inputs import Input, open_input
from tensorhop_app.cli.output_file import replacing
from tensorhop_app.export.reports import chrome_trace, html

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
    busy = any(node["requests"] for node in report["graph"]["nodes"])
    if busy and page:
        files["html"] = _write(page, html.render(report))
    if busy and options.chrome_trace:
        ids = [trace["id"] for trace in report["traces"]] + [row["id"] for row in rows[:_CHROME_TRACES]]
        trace_events = chrome_trace.render(_fetch(traffic, ids))
        files["chrome_trace"] = _write(options.chrome_trace, json.dumps(trace_events))

    if options.json:
        arguments.print_json({**report, "files": files})
    elif busy:
        print(printable(report["verdict"]["text"]))
        print(f"Wrote {' and '.join(files.values())}.")
    if not busy:
        tell(f"{traffic.name} has no traffic to report, so nothing was written.")
    return 0 if busy else NO_TRAFFIC


def _gather(traffic: Input, rows: list[dict[str, Any]]) -> dict[str, Any]:
    diagnosis = traffic.read("findings")
    return {
        "input": traffic.name,
        "written_at": datetime.now(timezone.utc).strftime("%Y-%m-%d %H:%M UTC"),
        "version": RELEASE,
        **diagnosis,
        "caveats": list(dict.fromkeys(_caveats(traffic.read("status")))),
        "summary": traffic.read("summary"),
        "graph": traffic.read("graph"),
        "traces": _examples(traffic, diagnosis["findings"], rows),
    }


def _examples(traffic: Input, findings: list[dict[str, Any]], rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """One request for each finding, then a request of median duration for each model that has none yet."""
    examples = {}
    for finding in findings:
        if trace := next(filter(None, map(traffic.trace, finding["examples"])), None):
            examples[trace["id"]] = trace
    shown = {trace["model"] for trace in examples.values()}
    others: dict[str, list[str]] = {}
    for row in sorted(rows, key=lambda row: row["duration_ns"]):
        if row["model"] not in shown and not row["partial"]:
            others.setdefault(row["model"], []).append(row["id"])
    typical = [ids[len(ids) // 2] for ids in others.values()]
    return [*examples.values(), *_fetch(traffic, typical[:_MODELS_WITH_EXAMPLES])]


def _caveats(status: dict[str, Any]) -> Iterator[str]:
    """What a reader who cannot ask must know before trusting the figures."""
    for process in [*status["instances"], *status["servers"]]:
        probe = process["probe"]
        if probe["state"] == "off":
            yield f"The copy probe was off in some processes. {probe['reason'] or ''} {probe['remedy'] or ''}".rstrip()
    if status["unreported"]:
        yield f"These Python models never reported: {', '.join(entry['model'] for entry in status['unreported'])}."
    if dropped := sum(status["dropped"].values()):
        yield f"{dropped:,} spans were dropped, so some requests are missing or incomplete."


def _fetch(traffic: Input, ids: list[str]) -> list[dict[str, Any]]:
    return [trace for trace in map(traffic.trace, dict.fromkeys(ids)) if trace]


def _write(path: Path, content: str) -> str:
    with replacing(path) as partial:
        partial.write_text(content, encoding="utf-8", errors="replace")
    return str(path)
