"""Sets up the tritonserver that the nvidia-pytriton wheel carries, to run on this Python's environment."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import os
import platform
import shutil
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tensorhop.cli.errors import CommandError

PYTHON_VERSION = "{}.{}".format(*sys.version_info)
LIBPYTHON = f"libpython{PYTHON_VERSION}.so.1.0"


@dataclass(frozen=True)
class BundledServer:
    root: Path
    stub: Path
    libpython: Path

    def prepare(self, scratch: Path, environment: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        """Lays the backend out in the empty folder `scratch`, and returns the command and its environment."""
        backend = scratch / "backends" / "python"
        backend.mkdir(parents=True)
        for file in [*(self.root / "backends" / "python").iterdir(), self.stub]:
            if file.is_file():
                # Not a link: Triton refuses Python-based backends whose library lies outside this folder.
                shutil.copy(file, backend)
        # libpython's own folder may hold other libraries, which would then shadow the system's.
        libraries = scratch / "lib"
        libraries.mkdir()
        (libraries / self.libpython.name).symlink_to(self.libpython)
        bundled_libraries = self.root.parent.parent / "nvidia_pytriton.libs"
        command = [
            str(self.root / "bin" / "tritonserver"),
            f"--backend-directory={backend.parent}",
            f"--cache-directory={self.root / 'caches'}",
        ]
        return command, {
            **stub_environment(environment),
            "LD_LIBRARY_PATH": _search_path(libraries, bundled_libraries, environment.get("LD_LIBRARY_PATH")),
        }


def stub_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """The stub takes its packages from the first python3 on PATH, so this Python's folder goes first."""
    return {**environment, "PATH": _search_path(Path(sys.executable).parent, environment.get("PATH", os.defpath))}


def find_bundled_server() -> BundledServer:
    """Raises CommandError, with the remedy, where that server cannot run."""
    if sys.platform != "linux":
        raise CommandError(f"Triton runs on Linux only, and this is {platform.system()}; use a Linux host or image.")
    # Importing pytriton would load its own copy of the server into this process.
    spec = importlib.util.find_spec("pytriton")
    if spec is None or not spec.submodule_search_locations:
        raise CommandError("No Triton server is installed here; add one with `pip install nvidia-pytriton==0.7.0`.")
    root = Path(next(iter(spec.submodule_search_locations)), "tritonserver")
    stub = root / "python_backend_stubs" / PYTHON_VERSION / "triton_python_backend_stub"
    if not stub.is_file():
        raise CommandError(f"The installed Triton has no stub for Python {PYTHON_VERSION}; use Python 3.10 to 3.12.")
    _require_numpy_1()
    return BundledServer(root, stub, _find_libpython(root))


def _require_numpy_1() -> None:
    try:
        version = importlib.metadata.version("numpy")
    except importlib.metadata.PackageNotFoundError:
        raise CommandError("Triton's Python backend needs NumPy; add it with `pip install 'numpy<2'`.") from None
    if not version.startswith("1."):
        raise CommandError(
            f"The demo's Triton returns empty outputs under NumPy {version}; run `pip install 'numpy<2'` first."
        )


def _find_libpython(root: Path) -> Path:
    # The wheel brings a libpython for some versions, under a name of its own.
    bundled = (root.parent.parent / "nvidia_pytriton.libs").glob(f"libpython3-*.{sys.version_info[1]}.so.1.0")
    folders = [
        sysconfig.get_config_var("LIBDIR"),
        os.path.join(sys.base_prefix, "lib"),
        os.path.join(sys.base_prefix, "lib", sysconfig.get_config_var("MULTIARCH") or ""),
        *os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep),
    ]
    for candidate in [*bundled, *(Path(folder, LIBPYTHON) for folder in folders if folder)]:
        if candidate.is_file():
            return candidate.absolute()
    raise CommandError(
        f"Triton's Python backend needs {LIBPYTHON}, which this Python lacks; "
        f"run `apt install libpython{PYTHON_VERSION}`, or use a Python built with --enable-shared."
    )


def _search_path(*folders: Path | str | None) -> str:
    return os.pathsep.join(str(folder) for folder in folders if folder)
