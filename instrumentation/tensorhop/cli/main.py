"""The `tensorhop` command. Each verb is a module with `configure(parser)` and `execute(options) -> exit status`."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from tensorhop import __version__
from tensorhop.cli.errors import FAILED, INTERRUPTED, CommandError
from tensorhop.cli.service_support import why_service_cannot_run
from tensorhop.cli.terminal import tell
from tensorhop.common.urls import without_url_secrets

VERBS = {
    "demo": "Run the example pipelines on a real Triton, with traffic and the dashboard",
    "run": "Run a Triton server with every Python model instrumented",
    "serve": "Run the service: dashboard, API and metrics",
    "record": "Save a stretch of a service's traffic to a file",
    "open": "Serve recordings in the dashboard",
    "report": "Write one self-contained HTML file, or a trace for Perfetto",
    "compare": "Show findings fixed and new, and the change in latency and copied bytes",
    "check": "Fail when traffic breaks a budget, or when there is none",
    "doctor": "Check that models can be instrumented and copies measured here",
}
_STANDARD_LIBRARY_VERBS = ("run", "doctor")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse's own status is 2, which `check` gives to "no traffic".
        self.exit(FAILED, f"{self.prog}: {without_url_secrets(message)}; see `{self.prog} --help`.\n")


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # An ASCII locale has no "µs".
    try:
        status = _dispatch(list(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
        return status
    except CommandError as error:
        tell(str(error))
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python flushes once more at exit, and must not complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED


def _dispatch(arguments: list[str]) -> int:
    # Only the chosen verb is imported: the others may need packages that a Triton image lacks.
    verb = _verb_parser().parse_args(arguments[:1]).verb
    if verb in _STANDARD_LIBRARY_VERBS:
        module = importlib.import_module(f"tensorhop.cli.{verb}")
    elif reason := why_service_cannot_run():
        raise CommandError(f"`{verb}` cannot run here: {reason}")
    else:
        module = importlib.import_module(f"tensorhop_app.cli.{verb}")
    parser = _Parser(prog=f"tensorhop {verb}", description=VERBS[verb] + ".", allow_abbrev=False)
    module.configure(parser)
    return int(module.execute(parser.parse_args(arguments[1:])))


def _verb_parser() -> _Parser:
    parser = _Parser(
        prog="tensorhop",
        description="See where tensors are, which copies happen and what they cost in NVIDIA Triton.",
        epilog="verbs:\n" + "\n".join(f"  {verb:9}{summary}" for verb, summary in VERBS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"tensorhop {__version__}")
    parser.add_argument("verb", metavar="VERB", choices=VERBS, help="one of those below; each takes --help")
    return parser
