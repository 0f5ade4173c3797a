"""`tensorhop check`: a gate for CI, which passes only on traffic that it has seen and could judge."""

import argparse
import functools
import os
import sys
import tempfile
import traceback
from pathlib import Path

from tensorhop.cli.public import BUDGET_BROKEN, NO_TRAFFIC, CommandError, service_url, tell
from tensorhop_app.cli import arguments, markdown, text
from tensorhop_app.cli.budget import LIMITS, Budget, Limit, read_budget
from tensorhop_app.cli.check_result import CheckResult
from tensorhop_app.cli.inputs import LiveInput, RecordedInput, open_input
from tensorhop_app.cli.judging import judge, judge_input
from tensorhop_app.cli.listener import CATCH_UP_S, Listener
from tensorhop_app.structs import api

_EXIT_STATUS = {"passed": 0, "broken": BUDGET_BROKEN, "unverified": BUDGET_BROKEN, "no_traffic": NO_TRAFFIC}
_Judged = tuple[CheckResult, list[api.Finding]]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 passed, 1 broken or not verifiable, 2 no traffic, 3 the command itself failed."
    arguments.add_input(parser)
    add = parser.add_argument
    add("--seconds", type=arguments.seconds, metavar="S", help="judge the service's next S seconds, not its past")
    add("--budget", type=Path, metavar="FILE", help="a TOML file of limits; the flags below replace its general ones")
    for limit in LIMITS:
        flag = "--" + limit.key.replace("_", "-")
        description = f"the {limit.label} of a model's requests, such as {limit.example}".replace("%", "%%")
        add(flag, type=functools.partial(_amount, limit), metavar="AMOUNT", help=description)
    add("--model", action="append", default=[], metavar="NAME", help="judge only this model, which must have traffic")
    arguments.add_formats(parser)


def execute(options: argparse.Namespace) -> int:
    """Python ends with status 1 after an exception, and so does Rich after a broken pipe. That reads as a verdict."""
    try:
        status = _check(options)
        sys.stdout.flush()
        return status
    except CommandError:
        raise
    except SystemExit:
        failure = "its output was closed"
    except MemoryError:
        failure = "it ran out of memory"
    except OSError as error:
        failure = str(error)
    except Exception as error:
        traceback.print_exc()
        failure = repr(error)
    # Only here has the traceback let go of what filled the memory.
    _discard_unwritable_output()
    raise CommandError(f"The check could not be finished ({failure}), which says nothing of the budget.")


def _discard_unwritable_output() -> None:
    """Python flushes once more at exit, and a failure then would replace the status."""
    try:
        if sys.stdout is not None:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _check(options: argparse.Namespace) -> int:
    budget = read_budget(options.budget) if options.budget else Budget()
    budget.general.update({lim.key: amount for lim in LIMITS if (amount := getattr(options, lim.key)) is not None})
    if not budget.general and not any(budget.models.values()):
        raise CommandError("No limit is set; give one such as --max-round-trips 0, or a --budget file that has one.")
    for model in options.model:
        if not budget.of(model):
            raise CommandError(f"The budget sets no limit for {model}; add one, or leave that --model out.")

    result, findings = _judge_next_seconds(budget, options) if options.seconds else _judge_past(budget, options)
    if options.json:
        arguments.print_json(result)
    else:
        (markdown if options.markdown else text).print_check(result, findings)
    return _EXIT_STATUS[result.result]


def _amount(limit: Limit, given: str) -> float:
    try:
        return limit.parse(given)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _judge_past(budget: Budget, options: argparse.Namespace) -> _Judged:
    traffic = open_input(options.input, options.source, options.window)
    is_live = isinstance(traffic, LiveInput) and any(source.kind == "live" for source in traffic.graph().sources)
    # A service with no live server answers from a recording that it has open, which is not the traffic meant.
    if isinstance(traffic, LiveInput) and not is_live and not options.source:
        return judge(budget, [], options.model), []
    result, findings = judge_input(budget, traffic, options.model)
    if isinstance(traffic, LiveInput) and is_live and result.result in ("passed", "unverified"):
        traffic.catch_up()
        return judge_input(budget, traffic, options.model)
    return result, findings


def _judge_next_seconds(budget: Budget, options: argparse.Namespace) -> _Judged:
    if options.window or (options.input is not None and "://" not in options.input):
        raise CommandError("--seconds watches a live service, so it goes with neither a recording nor --window.")
    url = service_url(options.input)
    with tempfile.TemporaryDirectory(prefix="tensorhop-check-") as folder:
        listener = Listener(url, options.source, Path(folder, "traffic.jsonl"))
        listener.start(after_a_lull=False)
        try:
            tell(f"Recording {url} for {options.seconds:g} s.")
            listener.listen_for(options.seconds)
            missing = listener.catch_up(CATCH_UP_S)
            with listener.paused() as path:
                return judge_input(budget, RecordedInput(path), options.model, missing)
        finally:
            listener.stop()
