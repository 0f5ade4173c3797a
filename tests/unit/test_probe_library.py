"""The compiled probe over a mock CUPTI: its records, its bounded buffer, its source lines and its refusals."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

import tensorhop
from tensorhop.collector.probe_rings import ProbeRings
from tensorhop.common import settings
from tensorhop.common.setting_values import SWITCHES
from tensorhop.probe import locate, states
from tensorhop.probe.ring import CAPACITY
from tests.support.machine import clean_environment, missing, stub_pythons
from tests.support.wait import until

MOCK = Path(__file__).with_name("mock_cupti.c")
PRELUDE = """\
import ctypes, json, os, sys, threading, time
from tensorhop.probe import frames, locate, states
from tensorhop.probe.ring import Ring
cupti = ctypes.CDLL(os.environ["TENSORHOP_CUPTI"])
copy = cupti.mock_copy
copy.argtypes = [ctypes.c_int] + [ctypes.c_uint64] * 3
probe = locate.load()
def start():
    probe.tensorhop_probe_start()
    return Ring.of_process(os.getpid())
def settled(ring):
    now = time.time_ns()
    while ring.header().settled_ns < now:
        time.sleep(0.01)
    return ring.read()
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    if not shutil.which("cc") or not locate.library_path():
        missing("The probe needs a C compiler.")
    folder = tmp_path_factory.mktemp("cupti")
    for output, flags in (("libcupti.so.13", ["-shared", "-fPIC"]), ("tritonserver", ["-DSERVER"])):
        subprocess.run(["cc", *flags, MOCK, "-o", folder / output, "-pthread", "-ldl"], check=True)
    return folder


@pytest.fixture
def run(built, tmp_path):
    """Runs code, which ends by setting `result`, as repository/m/1/model.py."""

    def run(code, python=sys.executable):
        script = tmp_path / "répertoire/m/1/model.py"
        script.parent.mkdir(parents=True)
        script.write_text(PRELUDE + dedent(code) + "\nprint(json.dumps(result))")
        env = {"TENSORHOP_CUPTI": built / "libcupti.so.13", "PYTHONPATH": Path(tensorhop.__file__).parent.parent}
        done = subprocess.run([python, script], env=clean_environment(env), capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def test_records_carry_what_cupti_said(run):
    upload, download, peer, same_print, kernel_watched = run("""
        ring, data = start(), ctypes.create_string_buffer(os.urandom(5000), 5000)
        copy(1, 0x7000, ctypes.addressof(data), 5000), copy(2, 0x1000, 0x7000, 128), copy(10, 1, 2, 64)
        records = settled(ring)
        probe.tensorhop_probe_fingerprint.restype = ctypes.c_uint64
        staged = probe.tensorhop_probe_fingerprint(ctypes.create_string_buffer(data.raw, 5000), ctypes.c_uint64(5000))
        result = [dict(r.to_wire(), source=r.source, own=r.thread == threading.get_ident()) for r in records]
        result += [records[0].fingerprint == staged != 0, (ctypes.c_int * 5).in_dll(cupti, "mock_enabled")[3]]
    """)
    keys = ("direction", "bytes", "duration_ns", "from_device", "to_device", "pinned", "own")
    assert [upload[key] for key in keys] == ["h2d", 5000, 5000, "cpu", "gpu:1", True, True]
    assert [download[key] for key in keys] == ["d2h", 128, 128, "gpu:1", "cpu", False, True]
    assert [peer[key] for key in keys] == ["p2p", 64, 64, "gpu:2", "gpu:3", False, True]
    assert download["source"] == 0x7000 and download["asked_ns"] <= download["returned_ns"] <= download["start_ns"]
    assert same_print and not kernel_watched


def test_an_upload_from_a_bad_address_does_not_crash(run):
    assert run("ring = start()\ncopy(1, 0x7000, 8, 4096)\nresult = settled(ring)[0].fingerprint") == 0


def test_the_buffer_is_bounded_and_counts_what_it_drops(run):
    sizes, overwritten, lost = run("""
        ring = start()
        ctypes.c_int.in_dll(cupti, "mock_dropped").value = 7
        for size in range(1, 20001):
            copy(2, 1, 2, size)
        result = [[record.bytes for record in settled(ring)], ring.header().overwritten, ring.header().lost]
    """)
    assert CAPACITY - 1 <= len(sizes) <= CAPACITY
    assert sizes == list(range(20001 - len(sizes), 20001))
    assert (overwritten + len(sizes), lost) == (20000, 7)


@pytest.mark.parametrize("python", stub_pythons(), ids=lambda path: Path(path).parent.parent.name)
def test_each_threads_copy_gets_the_users_line_and_never_a_librarys(run, python):
    enabled, lines = run(
        """
        from tensorhop.collector.copy_sites import site_of
        root = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + "/"
        exec(compile("def library(size): copy(2, 1, 2, size)", root + "m/env/site-packages/lib.py", "exec"))
        enabled, ring = frames.enable_lines(probe), start()
        def work():
            for _ in range(200):
                library(sys._getframe().f_lineno)
                list(library(sys._getframe().f_lineno) for _ in "x")
        threads = [threading.Thread(target=work) for _ in range(8)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        sites = [(site_of(ring.stack(r.stack), root), r.bytes) for r in settled(ring)]
        result = enabled, [(site.frames[0][0], site.frames[0][1] - line, site.library) for site, line in sites]
        """,
        python,
    )
    assert enabled and lines == [["m/1/model.py", 0, "lib"]] * 3200


@pytest.mark.parametrize(
    ("code", "state"),
    [
        ("ring = start()", states.ON),
        ('ctypes.c_int.in_dll(cupti, "mock_subscribe_result").value = 39\nring = start()', states.TAKEN),
        ("ring = start()\ncupti.cuptiUnsubscribe(None)\nwhile ring.header().state == 1: pass", states.DISPLACED),
        ("ring = start()\nprobe.tensorhop_probe_stop()\ncopy(2, 1, 2, 3)", states.SWITCHED_OFF),
    ],
)
def test_the_state_says_why(run, code, state):
    assert run(code + "\nresult = states.of_ring(ring.header())") == state


def test_any_other_refusal_is_named_by_its_number(run):
    code = 'ctypes.c_int.in_dll(cupti, "mock_subscribe_result").value = 35\nresult = states.of_ring(start().header())'
    assert "error 35" in run(code)["reason"]


def test_the_servers_ring_is_found_and_a_later_collector_goes_on_where_the_last_one_stopped(built, monkeypatch):
    monkeypatch.setenv("CUDA_INJECTION64_PATH", locate.library_path())
    env = clean_environment({"TENSORHOP_CUPTI": built / "libcupti.so.13"})
    command = [built / "tritonserver", locate.library_path()]
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"copied\n"
        rings = ProbeRings(process.pid)
        (reading,) = until(lambda: [reading for reading in rings.read_unclaimed() if reading.copies])
        assert (reading.stub, reading.state, [copy.bytes for copy in reading.copies]) == (None, states.ON, [4096])
        assert [reading.copies for reading in ProbeRings(process.pid).read_unclaimed()] == [[]]
    assert process.returncode == 0


@pytest.mark.parametrize("name", ["TENSORHOP_PROBE", "TENSORHOP_DISABLED"])
@pytest.mark.parametrize("text", [*SWITCHES, "", " ", " True\n", "OFF ", "2", "1 0", "0 1", "o", "falsely so"])
def test_the_injected_probe_reads_a_switch_as_the_mixin_does(built, tmp_path, name, text):
    env = clean_environment({"TENSORHOP_CUPTI": built / "libcupti.so.13", "TMPDIR": tmp_path, name: text})
    command = [built / "tritonserver", locate.library_path()]
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"copied\n"
        has_flusher = len(os.listdir(f"/proc/{process.pid}/task")) > 1
    mixins = settings.read({name: {"string_value": text}})
    assert has_flusher == (mixins.probe and not mixins.disabled)
    assert process.returncode == 0
