"""The data directory, which one service at a time may use."""

import errno
import fcntl
import logging
import os
from pathlib import Path
from typing import BinaryIO

from tensorhop_app.settings import StartupError

DATABASE_NAME = "traces.sqlite"
_LOCK_NAME = "lock"
_SIDE_FILES = ("-wal", "-shm", "-journal")

log = logging.getLogger(__name__)


def claim(data_dir: Path) -> BinaryIO:
    """Holds the directory until the returned file is closed or the process dies. A full disk raises OSError."""
    database = data_dir / DATABASE_NAME
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not os.access(database if database.exists() else data_dir, os.R_OK | os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        lock = open(data_dir / _LOCK_NAME, "ab", opener=lambda path, flags: os.open(path, flags, 0o600))  # noqa: SIM115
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
    _make_private(database.resolve(), data_dir / _LOCK_NAME)
    return lock


def _make_private(database: Path, lock: Path) -> None:
    """The folder may be open to others. SQLite gives the side files that it makes the database's own mode."""
    try:
        if not database.exists():
            database.touch(0o600)
        for path in (database, lock, *(Path(f"{database}{suffix}") for suffix in _SIDE_FILES)):
            if path.is_file() and (mode := path.stat().st_mode) & 0o077:
                path.chmod(mode & 0o700)
    except OSError as error:
        log.warning("%s cannot be made private to this user (%s).", error.filename, error.strerror)
