"""`tensorhop demo`: the service, a recording from a GPU, and the example pipelines live on a real Triton."""

import argparse
import dataclasses

from tensorhop.cli.public import CommandError, find_bundled_server, tell
from tensorhop_app import resources
from tensorhop_app.cli import serving
from tensorhop_app.cli.live_examples import LiveExamples


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--recorded", action="store_true", help="serve only the recording from a GPU, with no Triton")
    serving.add_options(parser)


def execute(options: argparse.Namespace) -> int:
    settings = serving.settings_from(options)
    settings = dataclasses.replace(settings, recordings=(resources.gpu_recording(), *settings.recordings))
    live = None if options.recorded else _live_examples()
    if live is None:
        serving.serve_until_stopped(settings, serving.announce)
        return 0

    def on_ready(url: str) -> None:
        serving.announce(url)
        live.start(url)

    settings = dataclasses.replace(settings, triton_urls=(live.url, *settings.triton_urls))
    try:
        serving.serve_until_stopped(settings, on_ready)
    finally:
        live.stop()
    return 0


def _live_examples() -> LiveExamples | None:
    try:
        return LiveExamples(find_bundled_server())
    except CommandError as error:
        tell(str(error))
        tell("Serving only the recording from a GPU.")
        return None
