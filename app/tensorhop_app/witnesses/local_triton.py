"""The mixin's settings in a watched Triton that runs on this machine as this user. Nothing else of it is kept."""

import contextlib
from urllib.parse import urlsplit

import msgspec

from tensorhop.common import processes, server_flags
from tensorhop.common.setting_values import describe_environment
from tensorhop_app.structs.wire import MixinSettings

LOOPBACK = ("127.0.0.1", "localhost", "::1")


def local_settings(url: str) -> tuple[MixinSettings | None, bool]:
    """And whether it instruments every model. None unless exactly one tritonserver was given that port."""
    parts = urlsplit(url)
    found = []
    for pid in processes.all_pids() if parts.hostname in LOOPBACK else ():
        command = processes.command_line(pid)
        if server_flags.is_tritonserver(command) and server_flags.port(command, "http") == str(parts.port):
            with contextlib.suppress(OSError):
                found.append(processes.initial_environment(pid))
    if len(found) != 1:
        return None, False
    described = describe_environment(found[0])
    return msgspec.convert(described["settings"], MixinSettings), described["instruments_all"]
