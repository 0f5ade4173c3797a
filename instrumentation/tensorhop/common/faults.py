"""Where every fault of ours ends: logged once, counted, and kept from the model."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Iterator

from tensorhop.common.setting_values import keeps_error_text

count = 0
_logged: set[object] = set()
_strict = os.environ.get("TENSORHOP_STRICT") == "1"
_MAX_LOGGED = 100


def report() -> None:
    """Call from `except Exception`, which lets KeyboardInterrupt and SystemExit through."""
    global count
    count += 1
    kind, _, trace = sys.exc_info()
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    site = (kind, trace and trace.tb_frame.f_code.co_filename, trace and trace.tb_lineno)
    if site not in _logged:
        import traceback

        # Its message, or that of the model's error which was being handled, may quote a request.
        frames = "".join(traceback.format_tb(sys.exc_info()[2]))
        text = traceback.format_exc() if keeps_error_text(os.environ) else f"{frames}{kind and kind.__name__}"
        warn_once(site, "internal fault, which does not affect the model:\n" + text)
    if _strict:
        raise


@contextlib.contextmanager
def contained() -> Iterator[None]:
    """For a thread of our own, which must go on even where a test has faults raised again."""
    try:
        yield
    except Exception:
        with contextlib.suppress(Exception):
            report()


def warn_once(key: object, message: str) -> None:
    if key in _logged or len(_logged) >= _MAX_LOGGED:
        return
    _logged.add(key)
    try:
        # Not pb_utils.Logger: it waits for the server, which may be gone.
        os.write(2, f"tensorhop: {message}\n".encode(errors="backslashreplace"))
    except OSError:
        pass
