"""`tensorhop record`: saves a stretch of a service's traffic."""

import argparse
import contextlib
import gzip
import shlex
import time
from pathlib import Path

from tensorhop.cli.public import (
    DEFAULT_HELP,
    FAILED,
    NO_TRAFFIC,
    CommandError,
    interrupt_on_stop_signals,
    service_url,
    tell,
)
from tensorhop_app.cli import arguments
from tensorhop_app.cli.inputs import RecordedInput
from tensorhop_app.cli.listener import CATCH_UP_S, Listener
from tensorhop_app.cli.output_file import replacing
from tensorhop_app.structs.recording import INCOMPLETE


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("url", nargs="?", metavar="URL", help=f"the service ({DEFAULT_HELP})")
    add("-o", "--output", type=Path, metavar="FILE", help="default: tensorhop-DATE-TIME.jsonl.gz")
    add("--seconds", type=arguments.seconds, default=30.0, metavar="S", help="default: 30; Ctrl-C ends it sooner")
    add("--source", metavar="NAME", help="record only this server")
    arguments.add_json(parser)


def execute(options: argparse.Namespace) -> int:
    path = options.output or Path(time.strftime("tensorhop-%Y%m%d-%H%M%S.jsonl.gz"))
    interrupt_on_stop_signals()
    with replacing(path) as partial:
        failure = _record(options, partial)
        requests = RecordedInput(partial).summary().most_requests
        if not requests:
            partial.unlink()

    if failure:
        tell(f"{failure} No limit can pass on this recording.")
    size = path.stat().st_size if requests else 0
    if options.json:
        file = str(path) if requests else None
        arguments.print_json({"file": file, "bytes": size, "requests": requests, "complete": not failure})
    elif requests:
        print(f"Saved {requests:,.0f} requests to {path}; see them with `tensorhop open {shlex.quote(str(path))}`.")
    if not requests:
        tell("No request arrived, so nothing was saved; send traffic while recording, or run `tensorhop doctor`.")
    return FAILED if failure else 0 if requests else NO_TRAFFIC


def _record(options: argparse.Namespace, path: Path) -> str | None:
    """Returns why the recording may lack some of its traffic, which the file then says too."""
    url = service_url(options.url)
    listener = Listener(url, options.source, path, compress=True)
    listener.start(after_a_lull=False)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            tell(f"Recording {url} for {options.seconds:g} s.")
            listener.listen_for(options.seconds)
        tell("Waiting for each server's next report.")
        failure = " ".join(f"{sentence}." for sentence in listener.hear_again(CATCH_UP_S))
    except KeyboardInterrupt:
        failure = "The recording ended early, before each server had reported."
    except CommandError as error:
        failure = f"The recording ended early. {error}"
    finally:
        listener.stop()
    if failure:
        with gzip.open(path, "ab") as file:
            file.write(INCOMPLETE)
    return failure or None
