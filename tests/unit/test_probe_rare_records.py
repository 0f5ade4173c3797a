"""The compiled probe over a mock CUPTI that captures graphs, batches copies and keeps WSL's clock."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from tensorhop.probe import locate, states
from tests.support.machine import clean_environment, missing

PRELUDE = """\
import ctypes, json, os, time
from tensorhop.probe import locate, states
from tensorhop.probe.ring import Ring
cupti = ctypes.CDLL(os.environ["TENSORHOP_CUPTI"])
copy, call = cupti.mock_copy, cupti.mock_call
copy.argtypes = [ctypes.c_int] + [ctypes.c_uint64] * 3
BEGIN_CAPTURE, END_CAPTURE, COPY_WITHOUT_RECORD, LAUNCH_GRAPH = range(4)
probe, timing = locate.load(), ctypes.c_int.in_dll(cupti, "mock_timing")
resting = ctypes.c_int.in_dll(probe, "tensorhop_probe_resting")
if os.environ["DEFERRED"]:
    probe.tensorhop_probe_defer_timing()
ring = Ring.at(probe.tensorhop_probe_start())
def settled():
    now = time.time_ns()
    while ring.header().settled_ns < now and states.of_ring(ring.header()) is states.ON:
        time.sleep(0.01)
    return ring.read()
def copy_slowly_without_records():
    for _ in range(8):
        call(COPY_WITHOUT_RECORD, 0)
        time.sleep(0.1)
"""
INVALIDATED, WRONG_THREAD = 901, 908


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs code that ends by setting `result`."""
    if not shutil.which("cc") or not locate.library_path():
        missing("The probe needs a C compiler.")
    library = tmp_path_factory.mktemp("cupti") / "libcupti.so.13"
    source = Path(__file__).with_name("mock_cupti_rare.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library, "-pthread", "-ldl"], check=True)

    def run(code, deferred=False):
        command = [sys.executable, "-c", f"{PRELUDE}{dedent(code)}\nprint(json.dumps(result))"]
        env = clean_environment({"TENSORHOP_CUPTI": library, "DEFERRED": "yes" * deferred})
        return json.loads(subprocess.check_output(command, env=env, timeout=120))

    return run


def test_copies_captured_into_a_graph_are_neither_lost_nor_a_takeover(run):
    state, lost, sizes = run(f"""
        call(BEGIN_CAPTURE, 0)
        call(END_CAPTURE, {WRONG_THREAD})
        copy(1, 1, 2, 100)  # on another stream
        copy_slowly_without_records()
        call(END_CAPTURE, 0)
        records = settled()
        copy(2, 1, 2, 200)
        sizes = [record.bytes for record in records + settled() if record.call_start_ns]
        result = states.of_ring(ring.header()), ring.header().lost, sizes
    """)
    assert (state, lost, sizes) == (states.ON, 0, [100, 200])


def test_once_no_capture_is_open_calls_without_records_are_a_takeover(run):
    state = run(f"""
        call(END_CAPTURE, 0)  # of one that began before the probe
        call(BEGIN_CAPTURE, 1)
        call(BEGIN_CAPTURE, 0), call(END_CAPTURE, 0)
        call(BEGIN_CAPTURE, 0), call(END_CAPTURE, {INVALIDATED})
        while states.of_ring(ring.header()) is states.ON:
            copy_slowly_without_records()
        result = states.of_ring(ring.header())
    """)
    assert state == states.DISPLACED


@pytest.mark.parametrize(
    ("function", "count", "copies"),
    [
        ("cuMemcpyBatchAsync_v2", 3, 3),
        ("cuMemcpy3DBatchAsync_ptsz", 7, 7),
        ("cuMemcpyBatchAsync", 0, 1),
        ("cuMemcpyBatchAsync", 50_000, 1024),
        ("cuMemcpyHtoDAsync_v2", 3, 1),  # Before CUPTI 12.8, what lies there is the next record.
    ],
)
def test_a_batched_record_counts_each_copy_and_keeps_its_totals(run, function, count, copies):
    records = run(f"""
        name = ctypes.c_char_p.in_dll(cupti, "mock_function")
        name.value = b"{function}"
        ctypes.c_uint64.in_dll(cupti, "mock_copy_count").value = {count}
        copy(1, 1, 2, 100_000)
        result = [record.to_wire() for record in settled()]
    """)
    assert len(records) == copies
    assert sum(record["bytes"] for record in records) == sum(record["duration_ns"] for record in records) == 100_000
    assert records[-1]["start_ns"] + records[-1]["duration_ns"] == records[0]["start_ns"] + 100_000
    assert len({record["asked_ns"] for record in records}) == 1


@pytest.mark.parametrize("on_wsl", [0, 1])
def test_a_transfer_is_timed_in_unix_time_on_either_clock(run, on_wsl):
    (record,) = run(f"""
        ctypes.c_int.in_dll(cupti, "mock_on_wsl").value = {on_wsl}
        copy(2, 1, 2, 5000)
        result = [record.to_wire() for record in settled()]
    """)
    assert record["duration_ns"] == 5000
    assert abs(record["start_ns"] - record["returned_ns"]) < 1e9


@pytest.mark.parametrize("deferred", [False, True])
def test_at_rest_copies_are_neither_kept_nor_lost(run, deferred):
    code = """
        for size, resting.value in ((32, 0), (64, 1), (128, 0)):
            copy(2, 1, 2, size)
        result = [record.bytes for record in settled()], ring.header().lost
        """
    assert run(code, deferred) == [[32, 128], 0]


@pytest.mark.parametrize(
    ("step", "times"),
    [
        ("call(LAUNCH_GRAPH, 0)", True),
        ("resting.value = 1; call(LAUNCH_GRAPH, 0)", False),
        ("cupti.mock_copy_on(8, *map(ctypes.c_uint64, (1, 2, 64)), 0, 0)", True),
        ("cupti.mock_copy_on(8, *map(ctypes.c_uint64, (1, 2, 64)), 1, 0)", False),
    ],
)
def test_a_graph_or_a_second_gpu_starts_the_timing_and_what_came_before_is_not_vouched_for(run, step, times):
    code = f"""
        copy(1, 1, 2, 64)
        before = time.time_ns()
        {step}
        settled()
        result = bool(timing.value), ring.header().on_since_ns > before
        """
    assert run(code, deferred=True) == [times, times]


def test_the_timing_does_not_start_during_a_capture(run):
    code = """
        call(BEGIN_CAPTURE, 0)
        call(COPY_WITHOUT_RECORD, 0)
        result = [len(settled()), timing.value]
        call(END_CAPTURE, 0)
        result += [len(settled()), timing.value]
        """
    assert run(code, deferred=True) == [0, 0, 0, 1]
