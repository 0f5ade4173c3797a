"""The data directory, which one service at a time may use."""

import errno
import fcntl
import os
from pathlib import Path
from typing import BinaryIO

from tensorhop_app.settings import StartupError

DATABASE_NAME = "traces.sqlite"
_LOCK_NAME = "lock"


def claim(data_dir: Path) -> BinaryIO:
    """Holds the directory until the returned file is closed or the process dies. A full disk raises OSError."""
    database = data_dir / DATABASE_NAME
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not os.access(database if database.exists() else data_dir, os.R_OK | os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        lock = (data_dir / _LOCK_NAME).open("ab")
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise StartupError(
            f"Traces cannot be kept in {data_dir} ({error.strerror}): pass a --data-dir that this user can write to."
        ) from error
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        raise StartupError(f"Another tensorhop is using {data_dir}: stop it, or pass another --data-dir.") from None
    except OSError as error:
        lock.close()
        raise StartupError(
            f"{data_dir} cannot be locked ({error.strerror}): pass a --data-dir on a local disk."
        ) from error
    return lock
