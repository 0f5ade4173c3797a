"""Argument types and options that several verbs share."""

import argparse
import json
import math

import msgspec

from tensorhop.cli.public import DEFAULT_HELP

_LONGEST_WINDOW_S = 3600


def seconds(text: str) -> float:
    """A stretch of time that the service can look back on or record."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value <= _LONGEST_WINDOW_S:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0 and up to {_LONGEST_WINDOW_S}")
    return value


def add_input(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", nargs="?", metavar="INPUT", help=f"a recording, or a service's URL ({DEFAULT_HELP})")
    parser.add_argument("--source", metavar="NAME", help="read only this server or recording of the service")
    add_window(parser)


def add_window(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--window", type=seconds, metavar="S", help="read only the last S seconds (default: all)")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_formats(parser: argparse.ArgumentParser) -> None:
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print the result as JSON")
    formats.add_argument("--markdown", action="store_true", help="print the result as Markdown, for a pull request")


def print_json(result: msgspec.Struct | dict[str, object]) -> None:
    print(json.dumps(msgspec.to_builtins(result), indent=2), flush=True)
