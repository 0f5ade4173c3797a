"""The compiled probe over a simulated driver: what it records, what it leaves alone, and when it says it is blind."""

import json
import re
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

import tensorhop
from tensorhop.probe import states
from tensorhop.probe.ring import CAPACITY
from tests.backend.build import shared_library
from tests.support import simulated_gpu
from tests.support.machine import clean_environment, stub_pythons
from tests.support.sanitizers import SANITIZERS, fixed_addresses

PACKAGE = Path(tensorhop.__file__).parent
PRELUDE = """\
import ctypes, json, os, sys, threading, time
from tensorhop.probe import frames, locate, states
from tensorhop.probe.ring import Owner, Ring
driver, LARGE = ctypes.CDLL("libcuda.so.1", use_errno=True), 2**20
HOST, DEVICE, ARRAY, UNIFIED = 1, 2, 3, 4

def words(*values):
    kept.append((ctypes.c_uint64 * len(values))(*values))
    return ctypes.addressof(kept[-1])
kept = []

def call(name, *arguments):
    return driver[name](*map(ctypes.c_uint64, arguments))

def allocate(name="cuMemAlloc_v2", size=LARGE):
    call(name, words(0), size)
    return kept[-1][0]

def start(recording=True):
    global probe, ring, gpu, host
    probe, ring = locate.attach()[0], Ring.of_process(os.getpid())
    ring.claim(Owner.MIXIN), ring.record(recording)
    kept.append(ctypes.create_string_buffer(os.urandom(LARGE), LARGE))
    host, gpu = ctypes.addressof(kept[-1]), allocate()

def settled():
    now = time.time_ns()
    while ring.settled_ns() < now:
        time.sleep(0.01)
    return ring.read()

def sizes():
    return [[copy.to_wire()["direction"], copy.bytes] for copy in settled()]

def counter(name):
    return ctypes.c_int.in_dll(driver, "simulated_" + name)

def cube(source_type, source, target_type, target, width, height=1, depth=1):
    side = lambda kind, address: [0, 0, 0, 0, kind, address * (kind == HOST), address * (kind != HOST), 0, 0, 0, 0]
    return words(*side(source_type, source), *side(target_type, target), width, height, depth)

def graph(*nodes):
    return words(len(nodes), words(*(word for node in nodes for word in node)))

def instantiate(made):
    call("cuGraphInstantiateWithFlags", words(0), made)
    return made
"""


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    simulated = simulated_gpu.environment(tmp_path_factory.mktemp("gpu"))
    return clean_environment({**simulated, "LD_PRELOAD": None, "PYTHONPATH": PACKAGE.parent})


@pytest.fixture
def run(env, tmp_path):
    """Runs code, which ends by setting `result`, as repository/m/1/model.py."""

    def run(code, python=sys.executable, program=None, **more):
        script = tmp_path / "répertoire/m/1/model.py"
        script.parent.mkdir(parents=True, exist_ok=True)
        script.write_text(PRELUDE + dedent(code) + "\nprint(json.dumps(result))")
        options = {"env": env | more, "capture_output": True, "text": True, "timeout": 120}
        done = subprocess.run([program or python, script], executable=python, **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def test_a_copy_has_its_direction_memory_addresses_and_content(run):
    up, down, within, is_same = run("""
        start()
        pinned = allocate("cudaHostAlloc")
        call("cuMemcpyHtoDAsync_v2", gpu, host, 5000, 0), call("cudaMemcpy", pinned, gpu, 128, 4)
        call("cudaMemcpyAsync", gpu + 64, gpu, 64, 3, 0), call("cudaMemcpy", pinned, host, 9, 4)
        call("cuMemcpyHtoDAsync_v2", gpu, host, 0, 0)
        copies = settled()
        probe.tensorhop_probe_fingerprint.restype = ctypes.c_uint64
        same = probe.tensorhop_probe_fingerprint(ctypes.string_at(host, 5000), ctypes.c_uint64(5000))
        is_own = lambda copy: copy.thread == threading.get_ident() and gpu in (copy.source, copy.target)
        result = [dict(copy.to_wire(), own=is_own(copy)) for copy in copies]
        result.append(copies[0].fingerprint == same != 0)
    """)
    keys = ("direction", "bytes", "from_device", "to_device", "pinned", "own")
    assert [up[key] for key in keys] == ["h2d", 5000, "cpu", "gpu:0", False, True]
    assert [down[key] for key in keys] == ["d2h", 128, "gpu:0", "cpu", True, True]
    assert [within[key] for key in keys] == ["d2d", 64, "gpu:0", "gpu:0", False, True]
    assert up["asked_ns"] <= up["start_ns"] < up["start_ns"] + up["duration_ns"] <= up["returned_ns"] and is_same


def test_outside_a_recorded_request_nothing_is_kept_and_small_copies_take_no_events(run):
    assert run("""
        start(recording=False)
        call("cuMemcpyHtoDAsync_v2", gpu, host, LARGE, 0)
        result = [sizes(), counter("events_recorded").value]
        ring.record(True)
        for size in (4096, LARGE):
            call("cuMemcpyDtoHAsync_v2", host, gpu, size, 0)
            result += [sizes(), counter("events_recorded").value]
    """) == [[], 0, [["d2h", 4096]], 0, [["d2h", 2**20]], 2]


@pytest.mark.parametrize(("target", "size"), [("host", 8), ("host", 2**20), ('allocate("cudaHostAlloc")', 2**20)])
def test_the_wait_for_earlier_kernels_is_no_part_of_the_transfer(run, target, size):
    kernel_ns, transfer_ns = 600_000_000, 300_000_000
    copy = run(f"""
        start()
        target = {target}
        call("cuMemcpyHtoDAsync_v2", gpu, host, LARGE, 0)
        call("simulated_kernel", {kernel_ns})
        call("cuMemcpyDtoHAsync_v2", target, gpu, {size}, 0)
        result = settled()[-1].to_wire()
    """)
    assert size <= copy["duration_ns"] + 1000 < transfer_ns < copy["start_ns"] - copy["asked_ns"]


RARE = {
    "peer": ('"cuMemcpyPeerAsync", gpu, 1, gpu + 64, 2, 48, 0', [["d2d", 48]]),
    "array": ('"cuMemcpyHtoA_v2", 7, 0, host, 40', [["h2d", 40]]),
    "2d": ('"cuMemcpy2D_v2", words(0, 0, UNIFIED, 0, gpu, 0, 64, 0, 0, HOST, host, 0, 0, 32, 24, 10)', [["d2h", 240]]),
    "3d": ('"cuMemcpy3DAsync_v2_ptsz", cube(HOST, host, ARRAY, 0, 8, 4, 3), 0', [["h2d", 96]]),
    "batch of 12.8": (
        '"cuMemcpyBatchAsync", words(gpu, host), words(host, gpu), words(5, 6), 2, 11, 12, 13, 14, 15',
        [["h2d", 5], ["d2h", 6]],
    ),
    "batch of 13": ('"cuMemcpyBatchAsync_v2", words(gpu), words(gpu + 9), words(7), 1, 11, 12, 13, 14', [["d2d", 7]]),
    "3d batch": (
        '"cuMemcpy3DBatchAsync_v2", 1, words(1, host, 0, 0, 0, 1, gpu, 0, 0, 0, 2, 3, 4, 0), 0, 14',
        [["h2d", 24]],
    ),
}


def test_every_form_of_copy_is_read_and_passed_on_with_its_result_and_its_errno(run):
    found = run(f"""
        start()
        driver.simulated_argument.restype, result = ctypes.c_uint64, []
        for text in {[text for text, _ in RARE.values()]}:
            name, *arguments = eval(text)
            for error in (0, 719):
                counter("result").value = error
                ctypes.set_errno(0)
                assert (call(name, *arguments), ctypes.get_errno()) == (error, 33), name
                assert list(map(driver.simulated_argument, range(len(arguments)))) == arguments, name
            result.append(sizes())
        result.append(ring.lost())
    """)
    assert found == [*(copies for _, copies in RARE.values()), 0]


def test_a_capture_is_not_disturbed_from_its_own_thread_or_another_and_its_copies_do_not_count(run):
    assert run("""
        start()
        call("simulated_capture", 0x50)
        call("cuMemcpyHtoDAsync_v2", gpu, host, LARGE, 0x50)
        call("simulated_kernel", 10**7)
        call("cuMemcpyDtoHAsync_v2", host, gpu, LARGE, 0x60), call("cuMemcpyDtoHAsync_v2", host, gpu, 4, 0x60)
        result = [sorted(sizes()), ring.lost(), counter("violations").value]
        call("cuThreadExchangeStreamCaptureMode", words(0))
        result.append(kept[-1][0])
    """) == [[["d2h", 4], ["d2h", 2**20]], 0, 0, 0]


def test_a_graph_gives_its_copies_at_each_launch_as_they_are_by_then(run):
    steps = run("""
        start(recording=False)
        def made(size):
            inner = graph((1, cube(DEVICE, gpu, UNIFIED, host, 2 * size)))
            return graph((0, 0), (1, cube(HOST, host, DEVICE, gpu, size)), (4, inner))
        executable, result = instantiate(made(100)), []
        upload = ctypes.c_uint64.from_address(executable + 8).value + 16
        ring.record(True)
        for name, *arguments in [
            ("cuGraphExecNodeSetParams", upload - 16, 0),
            ("cuGraphExecUpdate_v2", made(200), 0),
            ("cuGraphExecMemcpyNodeSetParams", upload, cube(HOST, host, DEVICE, gpu, 7), 0),
            ("cuGraphNodeSetEnabled", upload, 0),
            ("cuGraphExecNodeSetParams", upload, 0),
            ("cuGraphExecDestroy",),
        ]:
            call(name, executable, *arguments), call("cuGraphLaunch", executable, 0)
            result.append([[size for _, size in sizes()], ring.lost()])
        call("cuGraphLaunch", instantiate(graph((13, 0))), 0)
        result.append([sizes(), ring.lost()])
    """)
    assert steps == [[[100, 200], 0], [[200, 400], 0], [[7, 400], 0], [[400], 0], [[], 1], [[], 2], [[], 3]]


def test_no_event_is_touched_once_its_context_has_ended(run):
    assert run("""
        start()
        for _ in range(3):
            call("cuMemcpyHtoDAsync_v2", gpu, host, LARGE, 0), call("cuDevicePrimaryCtxReset_v2", 0)
        result = [[copy.is_timed for copy in settled()], counter("violations").value]
    """) == [[True] * 3, 0]


def test_a_forked_child_copies_on_and_leaves_the_ring_to_its_parent(run):
    assert run("""
        start()
        call("cuMemcpyHtoDAsync_v2", gpu, host, LARGE, 0)
        if not os.fork():
            os._exit(call("cuMemcpyHtoDAsync_v2", gpu, host, 5, 0) or call("cuDevicePrimaryCtxReset_v2", 0))
        result = [os.wait()[1], sizes()]
    """) == [0, [["h2d", 2**20]]]


def test_the_ring_is_bounded_and_counts_what_it_drops(run):
    sizes, lost = run("""
        start()
        for size in range(1, 10001):
            call("cuMemcpyPeerAsync", gpu, 1, gpu, 1, size, 0)
        result = [[copy.bytes for copy in settled()], ring.lost()]
    """)
    assert CAPACITY - 1 <= len(sizes) <= CAPACITY
    assert (sizes, lost) == (list(range(10001 - len(sizes), 10001)), 10000 - len(sizes))


@pytest.mark.parametrize("python", stub_pythons(), ids=lambda path: Path(path).parent.parent.name)
def test_each_threads_copy_gets_the_users_line_and_never_a_librarys(run, python):
    enabled, lines = run(
        """
        from tensorhop.collector.copy_sites import site_of
        root = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + "/"
        text = "def library(size): driver.cuMemcpyPeerAsync(*map(ctypes.c_uint64, (gpu, 1, gpu, 1, size, 0)))"
        exec(compile(text, root + "m/env/site-packages/lib.py", "exec"))
        start()
        enabled = frames.enable_lines(probe)
        def work():
            for _ in range(200):
                library(sys._getframe().f_lineno)
                list(library(sys._getframe().f_lineno) for _ in "x")
        threads = [threading.Thread(target=work) for _ in range(8)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        sites = [(site_of(ring.stack(copy.stack), root), copy.bytes) for copy in settled()]
        result = enabled, [(site.frames[0][0], site.frames[0][1] - line, site.library) for site, line in sites]
        """,
        python,
    )
    assert enabled and lines == [["m/1/model.py", 0, "lib"]] * 3200


LINKED = """
#include <dlfcn.h>
int cuMemcpyHtoDAsync_v2(), cuGetProcAddress_v2();
static int (*by_name)(), (*by_handle)();
void look_up(void) {
  cuGetProcAddress_v2("cuMemcpyHtoDAsync", &by_name, 12000, 0L, 0L);
  by_handle = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemcpyHtoDAsync_v2");
}
void copy(long gpu, long host) {
  cuMemcpyHtoDAsync_v2(gpu, host, 1L, 0L), by_name(gpu, host, 2L, 0L), by_handle(gpu, host, 3L, 0L);
}
"""


@pytest.mark.parametrize("when", ["before", "after", "injected"])
def test_a_library_is_seen_however_and_whenever_it_finds_the_drivers_functions(run, env, tmp_path, when):
    (source := tmp_path / "linked.c").write_text(LINKED)
    flags = [f"{env['SIMULATED_GPU']}/lib/libcuda.so.1", "-Wl,-z,now,-z,relro"]
    load = f"library = ctypes.CDLL({str(shared_library('liblinked.so', [source], flags))!r}); library.look_up()"
    steps = {"before": [load, "start()"], "after": ["start()", load], "injected": [load, "driver.cuInit(0)", "start()"]}
    code = "\n".join([*steps[when], "library.copy(*map(ctypes.c_uint64, (gpu, host)))", "result = sizes()"])
    assert run(code, program="tritonserver" if when == "injected" else None) == [["h2d", size] for size in (1, 2, 3)]


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        ("", "", None),
        ("driver.cuInit(0)", "", states.LATE["reason"]),
        ("", 'call("cuMemcpyFromTheFuture", 1)', "called cuMemcpyFromTheFuture, which the probe does not know"),
        ("ctypes.CDLL(LAYER, os.RTLD_GLOBAL)", "", "Another library stands in for the CUDA driver's cuMemcpy2D_v2"),
        ("ctypes.CDLL(TWIN).tensorhop_probe_attach()", "", "Another library stands in for the CUDA driver's"),
    ],
    ids=["on", "late", "unknown function", "preloaded layer", "redirecting layer"],
)
def test_where_it_could_miss_a_copy_it_passes_all_through_and_says_why(run, tmp_path, before, after, reason):
    (source := tmp_path / "layer.c").write_text("int cuMemcpy2D_v2(void) { return 0; }")
    (twin := tmp_path / "twin.so").write_bytes((PACKAGE / "probe" / "libtensorhop_probe.so").read_bytes())
    state, sizes, arrived = run(f"""
        LAYER, TWIN = {str(shared_library("liblayer.so", [source]))!r}, {str(twin)!r}
        {before}
        start()
        {after}
        ring = locate.attach()[1]  # and not the twin's
        call("cudaMemcpy", gpu, host, 8, 1), call("cudaMemcpy", host + 8, gpu, 8, 2)
        result = states.of_ring(ring.header()), sizes(), ctypes.string_at(host, 8) == ctypes.string_at(host + 8, 8)
    """)
    assert arrived and (state, len(sizes)) == (states.ON, 2) if reason is None else (arrived and not sizes)
    assert reason is None or (state["state"] == "off" and reason in state["reason"])


def test_attaching_does_not_start_cuda_and_the_driver_attaches_it_to_no_other_program(run):
    assert run('locate.attach()\nresult = call("cuDeviceGetCount", words(0))') == 3
    assert run("driver.cuInit(0)\nresult = Ring.of_process(os.getpid()) is None")


@pytest.mark.parametrize("sanitizer", SANITIZERS)
def test_it_runs_clean_under_the_sanitizers(env, tmp_path, sanitizer):
    flags = ["-O1", "-g", f"-fsanitize={sanitizer}"]
    probe = shared_library("libtensorhop_probe.so", sorted(PACKAGE.glob("probe/*.c")), [*flags, "-fvisibility=hidden"])
    program = tmp_path / "stress"
    subprocess.run(["cc", *flags, Path(__file__).with_name("probe_stress.c"), "-o", program, "-pthread"], check=True)
    _, variable, options = SANITIZERS[sanitizer]
    with fixed_addresses():
        done = subprocess.run([program, probe], env=env | {variable: options}, capture_output=True, text=True)
    assert not re.search("Sanitizer|runtime error", done.stderr), done.stderr
    assert (done.returncode, done.stdout) == (0, "2400 0 0\n")
