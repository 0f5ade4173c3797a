"""Records what a test's service receives."""

import contextlib
import gzip
import json
import math
import re
import tempfile
import threading
import time
from itertools import takewhile

import httpx

from tests.support.batches import Stub

# Longer than a span, its copies and Triton's statistics take to reach the service.
SETTLE_S = 1.5


@contextlib.contextmanager
def recording(service, path):
    """Error messages name model files; the temporary folder is cut from those."""
    time.sleep(SETTLE_S)
    started, end_ns = threading.Event(), math.inf

    def lines():
        with httpx.stream("GET", f"{service.url}/api/v1/record?seconds=3600", timeout=60, trust_env=False) as response:
            for line in response.iter_lines():
                started.set()
                # By when the service got it, since this thread may be behind.
                if json.loads(line).get("at_ns", 0) > end_ns:
                    return
                yield re.sub(rf"{re.escape(tempfile.gettempdir())}/\w+/", "", line).encode() + b"\n"

    thread = threading.Thread(target=lambda: path.write_bytes(gzip.compress(b"".join(lines()), mtime=0)))
    thread.start()
    assert started.wait(30)
    try:
        yield
        time.sleep(SETTLE_S)
    finally:
        end_ns = time.time_ns()
        thread.join()


@contextlib.contextmanager
def received(service):
    """Yields a list, which gets the lines of a recording of exactly what the service receives during the block."""
    lines = []
    with service.http.stream("GET", "/api/v1/record", params={"seconds": 600}) as response:
        yield lines
        service.http.post("/api/v1/events", content=Stub("marker", "elsewhere").batch(last=True)).raise_for_status()
        lines += takewhile(lambda line: '"source":"elsewhere"' not in line, response.iter_lines())
