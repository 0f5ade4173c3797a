"""`tensorhop open`: recordings in the dashboard."""

import argparse
import dataclasses
from pathlib import Path

from tensorhop_app.cli import arguments, serving


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="a recording; two can be compared")
    arguments.add_json(parser)
    # A free port, because the service that the recording came from often still has the usual one.
    serving.add_options(parser, default_port=0)


def execute(options: argparse.Namespace) -> int:
    settings = dataclasses.replace(serving.settings_from(options), recordings=(*options.files, *options.recording))

    def announce_as_json(url: str) -> None:
        arguments.print_json({"url": url, "files": [str(path) for path in settings.recordings]})

    serving.serve_until_stopped(settings, announce_as_json if options.json else serving.announce)
    return 0
