import asyncio
import gzip
import json
import time

import pytest
from fastapi import HTTPException, Request
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorhop_app.server.body import BODY_WITHIN_S, MAX_NESTING, BodyReader, nests_too_deep

TRICKY = st.text('[]{}"\\a,', max_size=6)
VALUES = st.recursive(
    TRICKY | st.integers(), lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TRICKY, inner, max_size=3)
)


def depth(value):
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


@settings(max_examples=200)
@given(VALUES, TRICKY)
def test_nesting_is_judged_exactly_whatever_the_strings_hold(value, key):
    while depth(value) < MAX_NESTING:
        value = {key: value} if depth(value) % 2 else [key, value]
    assert not nests_too_deep(json.dumps(value).encode())
    assert nests_too_deep(json.dumps([value]).encode())


def test_brackets_that_never_close_count_too():
    assert nests_too_deep(b'{"a":' * 100_000)
    assert not nests_too_deep(b'{"spans": [{"id": "cut sh')


def request(*chunks, ends=True, **headers):
    left = list(chunks)

    async def receive():
        if not left:
            await asyncio.Event().wait()
        return {"type": "http.request", "body": left.pop(0), "more_body": bool(left) or not ends}

    raw = [(name.replace("_", "-").encode(), value.encode()) for name, value in headers.items()]
    return Request({"type": "http", "headers": raw}, receive)


async def outcome(reader, request):
    try:
        return await reader.read(request)
    except HTTPException as error:
        return error.status_code


@pytest.mark.parametrize(
    ("chunks", "headers", "expected"),
    [
        ([b"a" * 60, b"a" * 40], {}, b"a" * 100),
        ([b"a" * 60, b"a" * 41], {}, 413),
        ([], {"content_length": "101"}, 413),
        ([gzip.compress(b"a" * 100)], {"content_encoding": "gzip"}, b"a" * 100),
        ([gzip.compress(b"a" * 101)], {"content_encoding": "gzip"}, 413),
        ([gzip.compress(b"a" * 100)[:-3]], {"content_encoding": "gzip"}, 400),
        ([gzip.compress(b"a") * 2], {"content_encoding": "gzip"}, 400),
        ([b"plain"], {"content_encoding": "gzip"}, 400),
        ([b"plain"], {"content_encoding": "br"}, 415),
    ],
)
def test_a_body_is_taken_up_to_its_limit(chunks, headers, expected):
    assert asyncio.run(outcome(BodyReader(100, 1000), request(*chunks, **headers))) == expected


def test_stalled_bodies_hold_bounded_memory_for_a_bounded_time(monkeypatch):
    reader = BodyReader(100, 250)

    async def scenario():
        stalled = [asyncio.create_task(outcome(reader, request(b"a" * 100, ends=False))) for _ in range(3)]
        await asyncio.wait(stalled, return_when=asyncio.FIRST_COMPLETED)
        monkeypatch.setattr(asyncio.get_running_loop(), "time", lambda: time.monotonic() + BODY_WITHIN_S)
        return await asyncio.wait_for(asyncio.gather(*stalled), 10), await outcome(reader, request(b"a" * 100))

    assert asyncio.run(scenario()) == ([408, 408, 429], b"a" * 100)
