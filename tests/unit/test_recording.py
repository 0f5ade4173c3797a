"""Recordings as they are saved, edited, cut short and damaged."""

import gzip
import json

import pytest

from tensorhop_app.intake.recording import BadRecording
from tests.support.batches import Clock, Stub, span
from tests.support.hub import Hub, Scope


@pytest.fixture
def lines():
    """A header and three requests, from a process that had served five before."""
    hub, stub = Hub(clock=Clock()), Stub("model")
    hub.ingest(stub.batch(*(span(0, 1) for _ in range(5))))
    with hub.subscribe(None) as subscription:
        for _ in range(3):
            hub.ingest(json.dumps(json.loads(stub.batch(span(0, 1))), indent=1).encode())
        return subscription.read()


def requests_in(path):
    hub = Hub()
    return hub.graph(Scope(hub.open_recording(path)))["nodes"][0]["requests"]


@pytest.mark.parametrize(
    "resave", [gzip.compress, bytes, lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n"), bytes.rstrip]
)
def test_a_recording_holds_its_own_stretch_of_traffic_however_it_was_saved(tmp_path, lines, resave):
    (tmp_path / "r").write_bytes(resave(lines))
    assert requests_in(tmp_path / "r") == 3


def test_one_that_was_cut_short_opens_with_a_warning(tmp_path, lines, caplog):
    (tmp_path / "r").write_bytes(lines[:-20])
    assert requests_in(tmp_path / "r") == 2 and "cut off at line 4" in caplog.text
    (tmp_path / "r").write_bytes(gzip.compress(lines)[:-6])
    assert requests_in(tmp_path / "r") == 3 and "cut off after line 4" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: b"", "not a tensorhop recording"),
        (lambda text: b"\x00\xff" + text, "not a tensorhop recording"),
        (lambda text: text.replace(b'"version":2', b'"version":3', 1), "format version 3"),
        (lambda text: text.replace(b'"end_ns"', b'"other"', 1), "line 2: .*end_ns"),
    ],
)
def test_a_bad_one_is_refused_with_the_reason(tmp_path, lines, change, message):
    (tmp_path / "r").write_bytes(change(lines))
    with pytest.raises(BadRecording, match=message):
        Hub().open_recording(tmp_path / "r")


@pytest.mark.parametrize("second", [gzip.compress, bytes, lambda text: b"\xef\xbb\xbf" + text])
@pytest.mark.parametrize("first", [gzip.compress, bytes, bytes.rstrip, lambda text: text[:-20]])
def test_two_that_were_joined_are_refused_as_such(tmp_path, lines, first, second):
    (tmp_path / "r").write_bytes(first(lines) + second(lines))
    with pytest.raises(BadRecording, match=r"two recordings that were joined, the second from line [45]\."):
        Hub().open_recording(tmp_path / "r")
