"""All that the service's package may import from this one, besides `tensorhop.common` and the masker."""

from tensorhop.cli.bundled_server import BundledServer, find_bundled_server
from tensorhop.cli.errors import BUDGET_BROKEN, FAILED, NO_TRAFFIC, CommandError
from tensorhop.cli.loopback import answers, free_port
from tensorhop.cli.process_group import ProcessGroup
from tensorhop.cli.run import instrumented_environment
from tensorhop.cli.service_address import DEFAULT_HELP, authorization, service_url
from tensorhop.cli.terminal import interrupt_on_stop_signals, printable, tell
from tensorhop.common import server_flags
from tensorhop.common.server import has_gpu

__all__ = [
    "BUDGET_BROKEN",
    "DEFAULT_HELP",
    "FAILED",
    "NO_TRAFFIC",
    "BundledServer",
    "CommandError",
    "ProcessGroup",
    "answers",
    "authorization",
    "find_bundled_server",
    "free_port",
    "has_gpu",
    "instrumented_environment",
    "interrupt_on_stop_signals",
    "printable",
    "server_flags",
    "service_url",
    "tell",
]
