"""Compiles the probe and the tap into the wheel. Where one does not compile, the build goes on."""

from __future__ import annotations

import os
import shlex
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

AUTO_HOOK = "tensorhop_auto.pth"
# Each is made of the C files in its folder. With it stands what is said if that fails.
LIBRARIES = {
    "tensorhop/probe/libtensorhop_probe.so": "The copy probe was not built, so copies will be inferred, not measured",
    "tensorhop/tap/libtensorhop_tap.so": "The tap was not built, so only Python models will be seen",
}


class LibraryBuildHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        instrumentation = Path(self.root, "instrumentation")
        # An editable install reads web/, models/ and the libraries from the checkout, so it gets no copies to go stale.
        # Python runs .pth files in name order, and hatchling's, which adds the checkout, starts with "_".
        build_data["force_include_editable"] = {str(instrumentation / AUTO_HOOK): AUTO_HOOK}
        for name, warning in LIBRARIES.items():
            sources = sorted(map(str, (instrumentation / name).parent.glob("*.c")))
            if self._compile(instrumentation / name, sources, warning):
                build_data["force_include"][str(instrumentation / name)] = name
                build_data["pure_python"] = False
                build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")

    def _compile(self, library: Path, sources: list[str], warning: str) -> bool:
        if not sources:
            return False
        # A running server may have the old library mapped, and writing into that file would crash it.
        partial = library.with_name(f"partial-{os.getpid()}.so")
        compiler = shlex.split(os.environ.get("CC") or "cc")
        flags = ["-shared", "-fPIC", "-O2", "-fno-plt", "-fvisibility=hidden", "-pthread"]
        try:
            subprocess.run([*compiler, *flags, *sources, "-o", str(partial), "-ldl"], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            partial.unlink(missing_ok=True)
            self.app.display_warning(f"{warning}: {error}")
            return False
        partial.replace(library)
        return True
