"""Digests that tell one revision of a model from the next. Neither says anything of what it was made from."""

from __future__ import annotations

import hashlib
import itertools
import json
import os
from typing import Any

# A version's folder can hold a whole environment, and loading must not wait for that.
_MAX_FOLDERS = 100
_MAX_FILES = 200
_MAX_FILE_BYTES = 256 * 2**10


def config_digest(config: dict[str, Any]) -> str:
    return "m" + hashlib.blake2b(json.dumps(config, sort_keys=True).encode(), digest_size=6).hexdigest()


def code_digest(version_folder: str) -> str:
    """Of its Python files. Empty if there is none that can be read."""
    digest, paths = hashlib.blake2b(digest_size=6), []
    for folder, below, names in itertools.islice(os.walk(version_folder), _MAX_FOLDERS):
        below[:] = sorted(name for name in below if name != "__pycache__")
        paths += [os.path.join(folder, name) for name in sorted(names) if name.endswith(".py")]
    read = False
    for path in filter(os.path.isfile, paths[:_MAX_FILES]):
        try:
            with open(path, "rb") as file:
                digest.update(os.fsencode(os.path.relpath(path, version_folder)) + b"\0" + file.read(_MAX_FILE_BYTES))
            read = True
        except OSError:
            continue
    return digest.hexdigest() if read else ""
