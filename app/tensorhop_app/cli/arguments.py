"""Argument types and options that several verbs share."""

import argparse
import json
import math

import msgspec

from tensorhop.cli.public import DEFAULT_HELP

_LONGEST_WATCH_S = 3600
# The API's own bound. How much history there is, only the service can say.
_FURTHEST_BACK_S = 10**9
_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def seconds(text: str) -> float:
    """A stretch of time for which a service can be watched."""
    return _seconds_up_to(_LONGEST_WATCH_S, text)


def past_seconds(text: str) -> float:
    """A stretch of time to look back on."""
    return _seconds_up_to(_FURTHEST_BACK_S, text)


def _seconds_up_to(most: int, text: str) -> float:
    try:
        value = float(text[:-1]) * _UNITS_S[text[-1]] if text[-1:] in _UNITS_S else float(text)
    except ValueError:
        value = math.nan
    if not 0 < value <= most:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a number of seconds above 0 and up to {most:,}; it may end in s, m, h or d"
        )
    return value


def add_input(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", nargs="?", metavar="INPUT", help=f"a recording, or a service's URL ({DEFAULT_HELP})")
    parser.add_argument("--source", metavar="NAME", help="read only this server or recording of the service")
    add_window(parser)


def add_window(parser: argparse.ArgumentParser) -> None:
    description = "read only the last S seconds, or a time such as 12h or 7d (default: all)"
    parser.add_argument("--window", type=past_seconds, metavar="S", help=description)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_formats(parser: argparse.ArgumentParser) -> None:
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print the result as JSON")
    formats.add_argument("--markdown", action="store_true", help="print the result as Markdown, for a pull request")


def print_json(result: msgspec.Struct | dict[str, object]) -> None:
    print(json.dumps(msgspec.to_builtins(result), indent=2), flush=True)
