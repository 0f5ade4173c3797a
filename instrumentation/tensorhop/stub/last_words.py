"""Has Python write down where it stood when the stub crashes, unless the model has its own plans for that."""

from __future__ import annotations

import faulthandler
import os
import re

from tensorhop.common.processes import CRASH_SIGNALS, read_entry


def write_stack_on_a_crash(file: int) -> None:
    """Call after initialize. The process still dies of the same signal, and a later handler replaces ours."""
    masks = re.findall(r"^Sig(?:Cgt|Ign):\s*(\w+)", read_entry(os.getpid(), "status"), re.MULTILINE)
    if masks and not any(int(mask, 16) >> (number - 1) & 1 for mask in masks for number in CRASH_SIGNALS):
        faulthandler.enable(file, all_threads=False)
