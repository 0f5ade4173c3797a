"""The `tensorhop` command, run as a user runs it."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tensorhop.cli.loopback import free_port
from tests.support.machine import clean_environment
from tests.support.wait import until

PROGRAM = (sys.executable, "-m", "tensorhop.cli")


def closed_url():
    return f"http://127.0.0.1:{free_port()}"


def _environment(env):
    # Never the default address, where a developer's own service may be listening.
    return clean_environment({"TENSORHOP_URL": closed_url(), "TENSORHOP_STRICT": "1", **(env or {})})


def tensorhop(*arguments, env=None, cwd=None, program=PROGRAM):
    """Runs to the end. No input may end in a traceback. With --json, the result has `.json`."""
    command = [str(word) for word in (*program, *arguments)]
    done = subprocess.run(command, env=_environment(env), cwd=cwd, capture_output=True, text=True, timeout=180)
    assert "Traceback" not in done.stderr, done.stderr
    done.json = json.loads(done.stdout) if "--json" in command and done.stdout else None
    return done


class Running:
    """A command in the background, in a process group of its own as under a shell."""

    def __init__(self, *arguments, env=None, cwd=None, program=PROGRAM):
        self._output = tempfile.NamedTemporaryFile(prefix="tensorhop-test-", mode="ab")  # noqa: SIM115
        # Everything that the command starts inherits this, which finds it even after it was orphaned.
        self._mark = f"STARTED_BY_TEST={self._output.name}"
        self.process = subprocess.Popen(
            [str(word) for word in (*program, *arguments)],
            env={**_environment(env), "STARTED_BY_TEST": self._output.name},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._output,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, exception_type, *_):
        try:
            self.process.terminate()
            self.process.wait(90)
        finally:
            for pid in self.processes():
                os.kill(pid, signal.SIGKILL)
            if exception_type:
                print(self.output()[-6000:])
            self._output.close()

    def output(self):
        return Path(self._output.name).read_text(errors="replace")

    def wait_for(self, pattern, timeout=120):
        until(lambda: self.process.poll() is not None or re.search(pattern, self.output()), timeout)
        match = re.search(pattern, self.output())
        assert match, f"The command ended without printing {pattern!r}:\n{self.output()}"
        return match

    def dashboard_url(self):
        return self.wait_for(r"dashboard is at (\S+)")[1]

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)
        return self.process.wait(120)

    def processes(self):
        """The command lines, by pid, of the command and of all that it started."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            try:
                if self._mark.encode() in (folder / "environ").read_bytes().split(b"\0"):
                    found[int(folder.name)] = (folder / "cmdline").read_text(errors="replace").replace("\0", " ")
            except OSError:
                continue
        return found
