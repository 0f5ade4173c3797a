"""A tapped server from outside: its children, the memory that its tap shares, and how it ends."""

import contextlib
import os
import re
import shutil
import signal
import time
from collections import Counter
from pathlib import Path

from tensorhop.common.processes import all_pids, command_line
from tensorhop.tap.locate import library_path
from tensorhop.tap.shared import COUNTS, Shared
from tests.support.machine import missing
from tests.support.wait import until


def copy_of_tap(folder, library=None):
    """The path of the tap, or of another build of it, in a copy of the package, where its collector is looked for."""
    own = Path(library_path() or missing("The tap is not built."))
    shutil.copytree(own.parent.parent, folder / "tensorhop")
    return Path(shutil.copy(library or own, folder / "tensorhop" / "tap" / own.name))


def children(pid):
    """Their command lines, by pid."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if int((folder / "stat").read_text().rpartition(")")[2].split()[1]) == pid:
                found[int(folder.name)] = (folder / "cmdline").read_text(errors="replace")
    return found


def stub_of(server_pid, model_folder):
    [pid] = [pid for pid, command in children(server_pid).items() if f"{model_folder}/" in command]
    return pid


def collectors(server_pid):
    """One that a stub has started is nobody's child."""
    ending = rf"/collector/__main__\.py\x00(tap|stub)\x00{server_pid}\x00"
    return [pid for pid in all_pids() if re.search(ending, "\0".join(command_line(pid)))]


def shared_memory(triton):
    """It can be read whatever becomes of the collector and the server."""
    (collector,) = until(lambda: collectors(triton.pid))
    with open(f"/proc/{collector}/fd/3", "r+b") as file:
        return Shared(file.fileno())


def counts(shared):
    """By (model, "requests") and (model, "errors")."""
    found = Counter()
    for model in range(shared.model_count()):
        for kind in ("requests", "errors"):
            found[shared.name_of(model), kind] += shared.counts_of(model)[COUNTS.index(kind)]
    return +found


def counts_in_service(service):
    nodes = service.get("/api/v1/graph")["nodes"]
    return +Counter({(node["model"], kind): node[kind] for node in nodes for kind in ("requests", "errors")})


def left_open(shared, timeout=30):
    """The models of the requests that the tap still holds, once all that will end have had time to."""
    deadline = time.monotonic() + timeout
    while (found := [shared.name_of(node.model) for _, node in shared.nodes()]) and time.monotonic() < deadline:
        time.sleep(0.02)
    return found


def ask_to_stop(triton):
    os.kill(triton.pid, signal.SIGTERM)


def exit_status(triton):
    """Negative for a signal. Nothing is reaped or killed, so what the server left behind can still be seen."""
    ended = until(lambda: os.waitid(os.P_PID, triton.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG), timeout=120)
    return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status
