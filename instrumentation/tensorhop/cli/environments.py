"""Checks that the Python environments in which Triton runs models can import tensorhop."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import tarfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tensorhop import __version__
from tensorhop.cli.checks import Check
from tensorhop.common import pbtxt, server_flags

_INSTALL = "-m pip install --no-deps` with the tensorhop wheel"
_ENV_PARAMETER = "EXECUTION_ENV_PATH"
_INQUIRY = """
import json, os, site, tensorhop
hook = any(os.path.isfile(os.path.join(folder, "tensorhop_auto.pth")) for folder in site.getsitepackages())
print(json.dumps([tensorhop.__version__, hook]))
"""
_PACKED_FILE = re.compile(r"(?:\./)?lib/python[\d.]+/site-packages/(tensorhop/__init__\.py|tensorhop_auto\.pth)")


def check_stub_environment(environment: Mapping[str, str], command: Sequence[str] = ()) -> Check:
    """The stub takes its packages from the first python3 on the server's PATH, but only those for its own version."""
    name = "Stub environment"
    python = shutil.which("python3", path=environment.get("PATH"))
    if python is None:
        return Check(name, "problem", "There is no python3 on PATH.", "Put the models' Python first on PATH.")
    version = _stubs_python_version(command, environment)
    if version and not Path(python).with_name(f"python{version}").exists():
        detail = f"Triton's Python backend is built for Python {version}, and {python} is another version."
        return Check(name, "problem", detail, f"Put a Python {version} that has tensorhop first on PATH.")
    return _check_python(name, str(Path(python).with_name(f"python{version}")) if version else python, environment)


def _stubs_python_version(command: Sequence[str], environment: Mapping[str, str]) -> str | None:
    server = shutil.which("".join(command[:1]), path=environment.get("PATH"))
    if server is None or not server_flags.is_tritonserver(command):
        return None
    folders = [
        str(Path(server).resolve().parents[1] / "backends"),
        *server_flags.values(command, "--backend-directory"),
    ]
    stub = Path(folders[-1], "python", "triton_python_backend_stub")
    linked = re.search(rb"libpython(3\.\d+)\.so", stub.read_bytes()) if stub.is_file() else None
    return linked[1].decode() if linked else None


def check_execution_environments(repositories: Sequence[str]) -> Iterator[Check]:
    models_by_path: dict[Path, list[str]] = {}
    for repository in repositories:
        if "://" in repository:
            yield Check("Model repository", "note", f"{repository} is remote, so its environments were not checked.")
        elif not os.path.isdir(repository):
            yield Check("Model repository", "problem", f"{repository} is not a folder.", "Correct the path.")
        else:
            for model in sorted(Path(repository).iterdir()):
                for path in execution_environments(model):
                    models_by_path.setdefault(path, []).append(model.name)
    for path, models in models_by_path.items():
        yield _check_execution_environment(f"EXECUTION_ENV_PATH of {', '.join(models)}", path)


def execution_environments(model: Path) -> list[Path]:
    paths = set()
    for config in [model / "config.pbtxt", *model.glob("configs/*.pbtxt")]:
        try:
            parameters = pbtxt.messages(pbtxt.read_config(str(config)), "parameters")
        except OSError:
            continue  # A model needs no config, and Triton itself reports one that it cannot read.
        for parameter in parameters:
            for value in pbtxt.messages(parameter, "value") if pbtxt.last(parameter, "key") == _ENV_PARAMETER else ():
                paths.add(Path(pbtxt.last(value, "string_value").replace("$$TRITON_MODEL_DIRECTORY", str(model))))
    return sorted(paths)


def _check_execution_environment(name: str, path: Path) -> Check:
    if os.path.isdir(path):
        return _check_python(name, str(path / "bin" / "python3"), os.environ)
    try:
        packed = _packed_files(path)
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        reason = error.strerror if isinstance(error, OSError) and error.strerror else "it is not a whole tar archive"
        return Check(name, "problem", f"{path} cannot be read: {reason}.", "Correct the path, or pack it again.")
    if len(packed) < 2:
        remedy = f"In that environment, run `python3 {_INSTALL}, then pack it again."
        return Check(name, "problem", f"{path} does not hold tensorhop and its start-up hook.", remedy)
    return Check(name, "ok", f"{path} holds tensorhop.")


def _packed_files(archive: Path) -> set[str]:
    found = set()
    with tarfile.open(archive) as members:
        for member in members:
            if match := _PACKED_FILE.fullmatch(member.name):
                found.add(match[1])
                if len(found) == 2:
                    break
    return found


def _check_python(name: str, python: str, environment: Mapping[str, str]) -> Check:
    remedy = f"Run `{python} {_INSTALL}."
    # -I, as recent stubs run: without PYTHONPATH, --user installs or the current folder.
    answer = _inquire([python, "-I"], environment)
    if answer is None:
        detail = f"{python} cannot import tensorhop."
        if _inquire([python], environment):
            detail = f"{python} finds tensorhop only through PYTHONPATH or a --user install, which the stub ignores."
        return Check(name, "problem", detail, remedy)
    version, has_hook = answer
    if not has_hook:
        return Check(name, "problem", f"{python} lacks tensorhop_auto.pth, so only the mixin works there.", remedy)
    if version != __version__:
        return Check(name, "warning", f"{python} has tensorhop {version}, and this is {__version__}.", remedy)
    return Check(name, "ok", f"{python} imports tensorhop {version}.")


def _inquire(python: list[str], environment: Mapping[str, str]) -> tuple[str, bool] | None:
    try:
        done = subprocess.run([*python, "-c", _INQUIRY], env=environment, capture_output=True, timeout=60, check=True)
        version, has_hook = json.loads(done.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        return None
    return version, has_hook
