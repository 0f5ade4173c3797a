"""The command line of a benchmark that has several parts."""

import argparse
from collections.abc import Collection


def chosen(
    module: str, description: str | None, known: Collection[str], fewest_rounds: int = 2
) -> tuple[list[str], int]:
    """The parts that were named, if any, and the number of rounds."""
    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(known)}; default: all that can run")
    parser.add_argument("--rounds", type=int, default=8, help="turns that each server takes (default 8)")
    options = parser.parse_args()
    if not set(options.names) <= set(known) or options.rounds < fewest_rounds:
        parser.error(f"choose from {', '.join(known)}, and rounds from {fewest_rounds} up")
    return options.names, options.rounds
