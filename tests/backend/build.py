"""Compiles the tests' C libraries, each once in a process."""

import atexit
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from tests.support.machine import missing

SOURCES = Path(__file__).parent


def shared_library(name, sources, flags=()):
    return _compile(name, tuple(sources), tuple(flags))


@cache
def _compile(name, sources, flags):
    if not shutil.which("cc"):
        missing(f"{name} needs a C compiler.")
    folder = Path(tempfile.mkdtemp(prefix="tensorhop-built-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    command = ["cc", "-shared", "-fPIC", "-O1", "-g", *sources, "-o", folder / name, *flags, "-pthread", "-ldl"]
    subprocess.run(command, check=True)
    return folder / name
