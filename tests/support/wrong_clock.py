"""
The `tensorhop` command, on a clock that is ahead by as many seconds as the file WRONG_CLOCK says. No other process's
clock changes. With ACCEPT_AT_ONCE, each step is as one that has lasted.
"""

import os
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    true_ns, ahead = time.time_ns, Path(os.environ["WRONG_CLOCK"])
    time.time_ns = lambda: true_ns() + int(ahead.read_text()) * 10**9
    time.time = lambda: time.time_ns() / 1e9

    from tensorhop.cli.main import main

    if os.environ.get("ACCEPT_AT_ONCE"):
        from tensorhop_app import clock

        clock.ACCEPT_STEP_AFTER_NS = 0
    sys.exit(main())
