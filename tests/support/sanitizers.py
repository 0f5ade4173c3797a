"""What a test needs to run C under each sanitizer."""

import contextlib
import ctypes
import subprocess
from collections.abc import Iterator
from pathlib import Path

from tests.support.machine import missing

ADDR_NO_RANDOMIZE, QUERY = 0x40000, 0xFFFFFFFF
# Triton is not built with them. It leaks, deletes through a base class, and has atomics that they cannot see.
SANITIZERS = {
    "address,undefined": ("libasan.so", "ASAN_OPTIONS", "detect_leaks=0:new_delete_type_mismatch=0"),
    "thread": ("libtsan.so", "TSAN_OPTIONS", "ignore_noninstrumented_modules=1:detect_deadlocks=0"),
}


def runtime_of(name: str) -> str:
    path = subprocess.run(["cc", f"-print-file-name={name}"], capture_output=True, text=True).stdout.strip()
    return path if Path(path).is_absolute() else missing(f"The C compiler has no {name}.")


@contextlib.contextmanager
def fixed_addresses() -> Iterator[None]:
    """For new processes. Before GCC 14, the sanitizers cannot start under the randomness of recent kernels."""
    personality = ctypes.CDLL(None).personality
    before = personality(QUERY)
    personality(before | ADDR_NO_RANDOMIZE)
    try:
        yield
    finally:
        personality(before)
