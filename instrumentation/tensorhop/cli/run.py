"""`tensorhop run`: a Triton server with the tap and the copy probe loaded, and every Python model instrumented."""

from __future__ import annotations

import argparse
import contextlib
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn
from urllib.parse import urlsplit

from tensorhop.cli.bundled_server import find_bundled_server
from tensorhop.cli.environments import check_execution_environments, check_stub_environment
from tensorhop.cli.errors import CommandError
from tensorhop.cli.loopback import answers, port_in_use
from tensorhop.cli.process_group import ProcessGroup
from tensorhop.cli.service_address import DEFAULT_HELP, service_url
from tensorhop.cli.service_support import why_service_cannot_run
from tensorhop.cli.terminal import interrupt_if_stopped, interrupt_on_stop_signals, tell
from tensorhop.common import server_flags
from tensorhop.probe.locate import library_path, server_environment
from tensorhop.tap import locate as tap

# Triton gives requests 30 s to finish, then unloads its models.
_SERVER_GRACE_S = 60
_SERVICE_GRACE_S, _STUCK_SERVICE_GRACE_S = 15, 2
_SERVICE_START_S = 60
_OTHER_SERVICE_START_S = 5


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s [options] -- tritonserver FLAG...\n       %(prog)s [options] --model-repository DIR [-- FLAG...]"
    )
    add = parser.add_argument
    add("--model-repository", action="append", metavar="DIR", help="serve DIR with the demo extra's Triton")
    add("--url", help=f"the service to report to ({DEFAULT_HELP})")
    add("--no-service", action="store_true", help="start no service, even if none answers")
    add("--host", help="the address that a service started here listens on (default: the one in --url)")
    keep = parser.add_mutually_exclusive_group().add_argument
    keep("--data-dir", metavar="DIR", help="where a service started here keeps its data (default: your data folder)")
    keep("--in-memory", action="store_true", help="have a service started here keep nothing between runs")
    add("--no-check", action="store_true", help="skip the checks of the models' Python environments")
    add("command", nargs=argparse.REMAINDER, help="the server's command, or with --model-repository its further flags")


def execute(options: argparse.Namespace) -> int:
    url = service_url(options.url)
    interrupt_on_stop_signals()
    with contextlib.ExitStack() as stack:
        command, environment = _server(options, instrumented_environment(url), stack)
        _warn(options, command, environment)
        service = _ensure_service(options, url, server_flags.http_url(command), stack)
        if service is None and not options.model_repository:
            _become(command, environment)
        try:
            server = ProcessGroup(command, environment, end_with_thread=True)
        except OSError as error:
            raise CommandError(f"{command[0]} cannot be run: {error.strerror}.") from None
        stack.callback(server.stop, _SERVER_GRACE_S)
        if service is not None:
            stack.callback(service.wake)  # first, so that it takes the server's last requests
        _supervise(server, service)
    status = server.process.returncode
    return status if status >= 0 else 128 - status


def instrumented_environment(url: str) -> dict[str, str]:
    return tap.preloaded({**os.environ, **server_environment(), "TENSORHOP_AUTO": "1", "TENSORHOP_URL": url})


def _server(
    options: argparse.Namespace, environment: dict[str, str], stack: contextlib.ExitStack
) -> tuple[list[str], dict[str, str]]:
    words: list[str] = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not options.model_repository:
        if not words or words[0].startswith("-"):
            raise CommandError("Name a server: `tensorhop run -- tritonserver ...`, or `--model-repository DIR`.")
        if shutil.which(words[0]) is None:
            raise CommandError(f"There is no program {words[0]}; without Triton, use `run --model-repository DIR`.")
        return words, environment

    if words and not words[0].startswith("-"):
        raise CommandError(f"With --model-repository only flags may follow; to run {words[0]}, put it all after `--`.")
    for repository in options.model_repository:
        if "://" not in repository and not os.path.isdir(repository):
            raise CommandError(f"The model repository {repository} is not a folder.")
    flags = [f"--model-repository={repository}" for repository in options.model_repository]
    flags += [*server_flags.loopback_defaults(words), *words]
    for kind, (address, port) in server_flags.listeners(flags).items():
        if port.isdigit() and int(port) < 2**16 and port_in_use(address, int(port)):
            raise CommandError(f"Port {port} is in use; give Triton another with `-- --{kind}-port=N`.")
    bundled = find_bundled_server()
    scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="tensorhop-run-"))
    command, environment = bundled.prepare(Path(scratch), environment)
    return [*command, *flags], environment


def _warn(options: argparse.Namespace, command: list[str], environment: dict[str, str]) -> None:
    """Only warns: a server that is missing from the dashboard is better than one that does not start."""
    if library_path() is None:
        tell("The copy probe is not built, so copies will be inferred; install tensorhop again with a C compiler.")
    if tap.library_path() is None:
        tell("The tap is not built, so only Python models will be seen; install tensorhop again with a C compiler.")
    if options.no_check:
        return
    for check in [
        check_stub_environment(environment, command),
        *check_execution_environments(server_flags.repositories(command)),
    ]:
        if check.state != "ok":
            tell(f"{check.name}: {check.detail} {check.remedy or ''}".rstrip())


def _ensure_service(
    options: argparse.Namespace, url: str, triton_url: str | None, stack: contextlib.ExitStack
) -> ProcessGroup | None:
    if answers(f"{url}/healthz"):
        tell(f"Reporting to {url}")
        return None
    parts = urlsplit(url)
    if options.no_service:
        obstacle: str | None = "--no-service was given."
    elif parts.scheme != "http" or parts.hostname not in ("127.0.0.1", "localhost", "::1") or parts.path:
        obstacle = "that is not a plain http address on loopback."
    else:
        obstacle = why_service_cannot_run()
    if obstacle:
        tell(f"No service answers at {url} yet, and none was started: {obstacle}")
        return None

    command = [sys.executable, "-m", "tensorhop.cli", "serve", f"--host={options.host or parts.hostname}"]
    command += [f"--port={parts.port or 80}"]
    command += [f"--triton={triton_url}"] if triton_url else []
    folder = options.data_dir or (None if options.in_memory else _default_data_dir(parts.port or 80))
    service = _start_service([*command, f"--data-dir={folder}"] if folder else command, url, stack)
    if service is None and port_in_use(options.host or parts.hostname or "", parts.port or 80):
        # Another `run` that began at the same time may have been quicker.
        if _answers_within(_OTHER_SERVICE_START_S, url):
            tell(f"Reporting to {url}")
            return None
    elif service is None and folder and not options.data_dir:
        # Nobody asked for this folder, so it must not keep Triton from starting. The service has said what is wrong.
        folder, service = None, _start_service(command, url, stack)
    if service is None:
        raise CommandError(f"No service could be started at {url}; choose another --url, or pass --no-service.")
    if folder and not options.data_dir:
        tell(f"Requests are kept between runs in {folder}; --in-memory keeps none.")
    elif not folder and not options.in_memory:
        tell("Your data folder cannot be used, so nothing is kept after this run; --data-dir names another.")
    return service


def _default_data_dir(port: int) -> str | None:
    """One for each port: services that run at once differ in it, and a link leads back to the same one."""
    # The XDG specification has a relative path ignored.
    bases = (os.environ.get("XDG_DATA_HOME", ""), os.path.expanduser("~/.local/share"))
    return next((os.path.join(base, "tensorhop", f"run-{port}") for base in bases if os.path.isabs(base)), None)


def _start_service(command: list[str], url: str, stack: contextlib.ExitStack) -> ProcessGroup | None:
    """None if it gave up."""
    service = ProcessGroup(command, os.environ, end_with_thread=True)
    # One that no longer answers will not get to its shutdown either.
    stack.callback(lambda: service.stop(_SERVICE_GRACE_S if answers(f"{url}/healthz") else _STUCK_SERVICE_GRACE_S))
    if _answers_within(_SERVICE_START_S, url, service.running):
        return service
    service.stop(0)
    return None


def _answers_within(seconds: float, url: str, still_may: Callable[[], bool] = lambda: True) -> bool:
    deadline = time.monotonic() + seconds
    while not answers(f"{url}/healthz"):
        interrupt_if_stopped()
        if not still_may() or time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


def _become(command: list[str], environment: dict[str, str]) -> NoReturn:
    """With nothing to clean up, the server takes this process over, and a container's signals reach it directly."""
    interrupt_if_stopped()
    # Python ignores these two, and that would be inherited.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        raise CommandError(f"{command[0]} cannot be run: {error.strerror}.") from None


def _supervise(server: ProcessGroup, service: ProcessGroup | None) -> None:
    try:
        while server.running():
            interrupt_if_stopped()
            if service and not service.running():
                tell("The service has stopped, and Triton runs on; `tensorhop serve` starts another.")
                service = None
            time.sleep(0.2)
    except KeyboardInterrupt:
        with contextlib.suppress(OSError):  # The terminal may be what went away.
            tell("Stopping Triton; a second Ctrl-C kills it.")
