"""`tensorhop doctor`: whether models can be instrumented and copies measured here, and what to do if not."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import platform
import shutil
import textwrap
from collections.abc import Iterator

from tensorhop import __version__
from tensorhop.cli.bundled_server import find_bundled_server, stub_environment
from tensorhop.cli.checks import Check
from tensorhop.cli.environments import check_execution_environments, check_stub_environment
from tensorhop.cli.errors import CommandError
from tensorhop.cli.service_address import DEFAULT_HELP, service_url
from tensorhop.cli.service_checks import check_service, probe_check
from tensorhop.cli.terminal import printable
from tensorhop.common import settings
from tensorhop.probe.locate import diagnose, library_path
from tensorhop.tap import locate as tap


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model-repository", action="append", default=[], metavar="DIR", help="check each EXECUTION_ENV_PATH in DIR")
    add("--url", help=f"the service to ask about running models ({DEFAULT_HELP})")
    add("--json", action="store_true", help="print the checks as JSON")


def execute(options: argparse.Namespace) -> int:
    url = service_url(options.url)
    checks = [
        Check("tensorhop", "ok", f"Version {__version__} on Python {platform.python_version()}."),
        *_check_server(),
        *check_execution_environments(options.model_repository),
        *_check_probe(),
        _check_tap(),
        *check_service(url),
    ]
    healthy = all(check.state != "problem" for check in checks)
    if options.json:
        print(json.dumps({"ok": healthy, "checks": [dataclasses.asdict(check) for check in checks]}, indent=2))
    else:
        for check in checks:
            print(printable(f"{check.state:8} {check.name}: {check.detail}"))
            if check.remedy:
                print(textwrap.indent(printable(check.remedy), " " * 9))
    return 0 if healthy else 1


def _check_server() -> Iterator[Check]:
    environment = dict(os.environ)
    if installed := shutil.which("tritonserver"):
        yield Check("Triton", "ok", f"{installed}, for `tensorhop run -- tritonserver ...`.")
    else:
        try:
            find_bundled_server()
        except CommandError as error:
            yield Check("Triton", "warning", "There is no tritonserver on PATH.", str(error))
        else:
            environment = stub_environment(environment)
            yield Check("Triton", "ok", "The demo extra's server, for `tensorhop run --model-repository DIR`.")
    yield check_stub_environment(environment, [installed] if installed else [])


def _check_tap() -> Check:
    if tap.library_path() is None:
        remedy = "Install a C compiler, and then tensorhop again."
        return Check("Tap", "warning", "It is not built, so only Python models are seen.", remedy)
    if not settings.tap_wanted(os.environ):
        return Check("Tap", "note", "A setting in this environment turns it off, so only Python models are seen.")
    return Check("Tap", "ok", "It is built, so `tensorhop run` sees every request of every backend.")


def _check_probe() -> Iterator[Check]:
    probe = diagnose()
    if probe["state"] == "off":
        yield probe_check("Copy probe", probe)
    elif probe["state"] == "waiting":
        yield Check("Copy probe", "note", f"It is built, and was not tried. {probe['reason']}")
    else:
        yield Check("Copy probe", "ok", f"{library_path()} can measure copies.")
