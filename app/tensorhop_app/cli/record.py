"""`tensorhop record`: saves a stretch of a service's traffic."""

import argparse
import shlex
import time
from pathlib import Path

from tensorhop.cli.public import DEFAULT_HELP, FAILED, NO_TRAFFIC, interrupt_on_stop_signals, service_url, tell
from tensorhop_app.cli import arguments
from tensorhop_app.cli.capture import Capture
from tensorhop_app.cli.inputs import RecordedInput
from tensorhop_app.cli.output_file import replacing


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("url", nargs="?", metavar="URL", help=f"the service ({DEFAULT_HELP})")
    add("-o", "--output", type=Path, metavar="FILE", help="default: tensorhop-DATE-TIME.jsonl.gz")
    add("--seconds", type=arguments.seconds, default=30.0, metavar="S", help="default: 30; Ctrl-C ends it sooner")
    add("--source", metavar="NAME", help="record only this server")
    arguments.add_json(parser)


def execute(options: argparse.Namespace) -> int:
    path = options.output or Path(time.strftime("tensorhop-%Y%m%d-%H%M%S.jsonl.gz"))
    capture = Capture(service_url(options.url), options.seconds, options.source)
    interrupt_on_stop_signals()
    with replacing(path) as partial:
        capture.save(partial)
        requests = RecordedInput(partial).summary().most_requests
        if not requests:
            partial.unlink()

    if capture.failure:
        tell(f"The recording ended early. {capture.failure}")
    size = path.stat().st_size if requests else 0
    if options.json:
        file = str(path) if requests else None
        arguments.print_json({"file": file, "bytes": size, "requests": requests, "complete": not capture.failure})
    elif requests:
        print(f"Saved {requests:,.0f} requests to {path}; see them with `tensorhop open {shlex.quote(str(path))}`.")
    if not requests:
        tell("No request arrived, so nothing was saved; send traffic while recording, or run `tensorhop doctor`.")
    return FAILED if capture.failure else 0 if requests else NO_TRAFFIC
