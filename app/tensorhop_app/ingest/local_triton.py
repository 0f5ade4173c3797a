"""The mixin's settings in a watched Triton that runs on this machine as this user. Nothing else of it is kept."""

import contextlib
import os
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from tensorhop.common.setting_values import describe_settings
from tensorhop_app.model.wire import MixinSettings


def local_settings(url: str) -> tuple[MixinSettings | None, bool]:
    """And whether it instruments every model. None unless exactly one tritonserver was given that port."""
    parts = urlsplit(url)
    if parts.hostname not in ("127.0.0.1", "localhost", "::1"):
        return None, False
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if process.stat().st_uid == os.getuid() and _http_port(process) == str(parts.port):
                entries = os.fsdecode((process / "environ").read_bytes()).split("\0")
                found.append({name: text for name, _, text in (entry.partition("=") for entry in entries)})
    if len(found) != 1:
        return None, False
    return msgspec.convert(describe_settings(found[0]), MixinSettings), found[0].get("TENSORHOP_AUTO", "") not in (
        "",
        "0",
    )


def _http_port(process: Path) -> str | None:
    program, *words = (
        os.fsdecode((process / "cmdline").read_bytes()).replace("--http-port=", "--http-port\0").split("\0")
    )
    if os.path.basename(program) != "tritonserver":
        return None
    return words[words.index("--http-port") + 1] if "--http-port" in words else "8000"
