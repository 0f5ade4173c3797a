"""Ids of spans, calls and senders."""

import itertools
import os

_numbers = itertools.count(int.from_bytes(os.urandom(8), "big") >> 1)


def new_id() -> str:
    return f"{next(_numbers):016x}"
