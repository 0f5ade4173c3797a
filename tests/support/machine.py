"""What the tests take from the machine, and what they keep out."""

import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

_DATA_HOMES = tempfile.TemporaryDirectory(prefix="tensorhop-test-data-")


def missing(reason):
    """Skips on a developer's machine. In CI a skip would hide that nothing was tested, so there it fails."""
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def has_gpu():
    smi = shutil.which("nvidia-smi")
    return bool(smi) and "GPU 0" in subprocess.run([smi, "-L"], capture_output=True, text=True).stdout


def stub_pythons():
    """This Python, and any others from 3.8 to 3.13 that pyenv has."""
    others = (path for minor in range(8, 14) for path in Path.home().glob(f".pyenv/versions/3.{minor}.*/bin/python"))
    return sorted({os.path.realpath(path) for path in (sys.executable, *others)})


def has_onnx_runtime():
    """The wheel's Triton has no such backend."""
    return "TRITON_HOME" in os.environ and os.path.isdir(f"{os.environ['TRITON_HOME']}/backends/onnxruntime")


def clean_environment(extra=None):
    """This process's environment without the developer's own settings. A value of None removes a variable."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith("TENSORHOP_") and k != "CUDA_INJECTION64_PATH"}
    # `tensorhop run` keeps its data there, which must reach neither the developer's home nor the next test.
    kept["XDG_DATA_HOME"] = os.path.join(_DATA_HOMES.name, uuid.uuid4().hex)
    return {k: str(v) for k, v in {**kept, **(extra or {})}.items() if v is not None}
