"""Writes a result beside its destination and then renames it, so that a failure never damages an earlier file."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from tensorhop.cli.public import CommandError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields the path to write. Deleting that file leaves the destination as it was."""
    try:
        if path.exists() and not path.is_file():
            raise CommandError(f"{path} is not an ordinary file; name one to write.")
        destination = path.resolve()
        partial = destination.with_name(f".{os.getpid()}.{destination.name}")
        # Created at once, so that a wrong folder is reported before a long recording and not after it.
        partial.touch(destination.stat().st_mode & 0o777 | 0o600 if destination.exists() else 0o666)
        try:
            yield partial
            if partial.exists():
                partial.replace(destination)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise CommandError(f"{path} cannot be written: {error.strerror}.") from None
