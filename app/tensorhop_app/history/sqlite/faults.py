"""Tells the store's faults apart, and says each in one sentence with its remedy.

SQLite's errors are known by their text, because Python 3.10 does not give their codes.
"""

import errno
import shutil
import sqlite3
import zlib
from pathlib import Path

import msgspec

_NEARLY_FULL_BYTES = 2**20


def is_damage(error: Exception) -> bool:
    if isinstance(error, msgspec.ValidationError):
        return False  # sound JSON in a form that this release does not know, which costs only that read
    # SQLite's "corrupt" and "not a database" are the errors that Python gives no subclass of DatabaseError.
    return type(error) is sqlite3.DatabaseError or isinstance(error, zlib.error | msgspec.DecodeError | UnicodeError)


def is_lock(error: Exception) -> bool:
    return isinstance(error, sqlite3.OperationalError) and "is locked" in str(error)


def why_unwritable(path: Path | None, error: Exception) -> str:
    problem, remedy = _diagnose(path, error)
    effect = "wait in memory" if is_lock(error) else "are not kept"
    return (
        f"The store {path or 'in memory'} {problem or 'cannot be written'} ({_text(error)}), so new traces {effect}: "
        f"{remedy}, and it carries on by itself."
    )


def why_abandoned(path: Path | None, error: Exception) -> str:
    problem, remedy = ("is damaged", "move it away") if is_damage(error) else _diagnose(path, error)
    return (
        f"The store {path} {problem or 'cannot be opened'} ({_text(error)}), so it is left as it is and new traces are "
        f"kept in memory: {remedy} and restart tensorhop."
    )


def why_gone(path: Path | None) -> str:
    return (
        f"The store {path} has been deleted, moved or replaced, so a restart will not find its traces: "
        "restart tensorhop to store new ones there."
    )


def _diagnose(path: Path | None, error: Exception) -> tuple[str | None, str]:
    """The problem, where it is known, and the remedy."""
    text = str(error)
    if is_lock(error):
        return "is locked by another program", "end that program's transaction"
    if isinstance(error, MemoryError):
        return "has run out of memory", "give the service more"
    if _is_full(path, error):
        return "is on a full disk", "free some space there"
    if "readonly" in text:
        return "is read-only", "let this user write to it and to its folder"
    if "unable to open" in text:
        return None, "check its folder's permissions and the limit on open files"
    if "disk I/O error" in text or isinstance(error, OSError):
        return None, "check the disk, this user's quota and the limit on a file's size"
    return None, "undo any change that another program made to it"


def _is_full(path: Path | None, error: Exception) -> bool:
    if "disk is full" in str(error) or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return True
    # SQLite says that only of the database and its log. With no room for another of its files it is less clear.
    if path is None or not any(text in str(error) for text in ("disk I/O error", "unable to open")):
        return False
    try:
        return shutil.disk_usage(path.parent).free < _NEARLY_FULL_BYTES
    except OSError:
        return False


def _text(error: Exception) -> str:
    return str(error) or type(error).__name__
