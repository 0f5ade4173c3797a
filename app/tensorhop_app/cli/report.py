"""`tensorhop report`: what the dashboard knows, as a file to attach to a ticket or to open in Perfetto."""

import argparse
from pathlib import Path

from msgspec.structs import asdict

from tensorhop.cli.public import NO_TRAFFIC, CommandError, tell
from tensorhop_app.cli import arguments
from tensorhop_app.cli.gathering import fetch, gather
from tensorhop_app.cli.inputs import open_input
from tensorhop_app.cli.output_file import replacing
from tensorhop_app.export.reports import chrome_trace, html, literal, markdown

_DEFAULT_FILE = Path("tensorhop-report.html")
_CHROME_TRACES = 200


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
    arguments.add_formats(parser)


def execute(options: argparse.Namespace) -> int:
    page = options.output or (None if options.json or options.markdown or options.chrome_trace else _DEFAULT_FILE)
    paths = [Path(path).resolve() for path in (options.input, page, options.chrome_trace) if path]
    if len(set(paths)) < len(paths):
        raise CommandError("One file is named twice, and would be overwritten; give each output a name of its own.")
    traffic = open_input(options.input, options.source, options.window)
    report = gather(traffic)

    files = {}
    busy = any(node.requests for node in report.graph.nodes) or bool(report.open_requests)
    if busy and page:
        files["html"] = _write(page, html.render(report))
    if busy and options.chrome_trace:
        ids = [trace.id for trace in report.traces] + [row.id for row in traffic.traces(_CHROME_TRACES)]
        files["chrome_trace"] = _write(options.chrome_trace, chrome_trace.render(fetch(traffic, ids)))

    grave = [problem.text for problem in report.problems if problem.severity == "critical"]
    if options.json:
        arguments.print_json({**asdict(report), "files": files})
    elif options.markdown:
        print(markdown.render(report))
    elif busy:
        for line in [*grave, report.verdict.text, *report.verdict.unseen]:
            print(literal.line(line))
        print(f"Wrote {' and '.join(files.values())}.")
    if not busy:
        tell(literal.line(" ".join([f"{traffic.name} has no traffic to report, so no file was written.", *grave])))
    return 0 if busy else NO_TRAFFIC


def _write(path: Path, content: str) -> str:
    with replacing(path) as partial:
        partial.write_text(content, encoding="utf-8", errors="replace")
    return str(path)
