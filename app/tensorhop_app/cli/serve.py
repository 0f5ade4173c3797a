"""`tensorhop serve`: the service."""

import argparse

from tensorhop_app.cli import serving


def configure(parser: argparse.ArgumentParser) -> None:
    serving.add_options(parser)


def execute(options: argparse.Namespace) -> int:
    serving.serve_until_stopped(serving.settings_from(options), serving.announce)
    return 0
