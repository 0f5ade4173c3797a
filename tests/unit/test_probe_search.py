"""Which libcupti the probe loads. Later libraries bind to it by its name, so it must be the one that they expect."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tensorhop
from tensorhop.probe import locate
from tests.support.machine import clean_environment, missing, stub_pythons

MOCK = Path(__file__).with_name("mock_cupti.c")
SERVER, STUB = "tritonserver", "triton_python_backend_stub"
IN_PACKAGES = {12: "nvidia/cuda_cupti/lib", 13: "nvidia/cu13/lib"}
# As the CUDA driver would, and then as a library that needs CUPTI.
PROGRAM = """
import ctypes, json, os, sys, threading, time
sys.path += sys.argv[1:3]
{before}
probe = ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"])
threading.Thread(target=probe.InitializeInjection).start()
deadline = time.monotonic() + 30
while not probe.tensorhop_probe_ring() and time.monotonic() < deadline:
    time.sleep(0.001)
{after}
print(json.dumps(sorted({{line.split()[-1] for line in open("/proc/self/maps") if "/libcupti" in line}})))
"""


class Host:
    """Has `tensorhop run` in the Python `outer`, stubs with the packages `own`, and libraries in `system`."""

    def __init__(self, folder, built):
        self.folder, self._built = folder, built

    def install(self, place, major=13, name=None):
        folder = self.folder / place / (IN_PACKAGES[major] if place in ("outer", "own") else "")
        folder.mkdir(parents=True, exist_ok=True)
        return str(shutil.copy(self._built / f"libcupti.so.{major}", folder / (name or f"libcupti.so.{major}")))

    def loaded_in(self, program, *flags, chosen=None, before="", after="", python=sys.executable):
        with pytest.MonkeyPatch.context() as outer:
            outer.setattr(sys, "path", [str(self.folder / "outer")])
            outer.setattr(locate.os, "environ", clean_environment({"TENSORHOP_CUPTI": chosen, "CUDA_HOME": None}))
            env = {**locate.os.environ, **locate.server_environment()}
        env.update(LD_LIBRARY_PATH=str(self.folder / "system"), TMPDIR=str(self.folder))
        (self.folder / program).symlink_to(Path(python).resolve())
        paths = [self.folder / "own", Path(tensorhop.__file__).parent.parent]
        command = [self.folder / program, "-S", "-c", PROGRAM.format(before=before, after=after), *paths, *flags]
        return json.loads(subprocess.check_output(command, env=env, timeout=120))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    if not shutil.which("cc") or not locate.library_path():
        missing("The probe needs a C compiler.")
    folder = tmp_path_factory.mktemp("cupti")
    for name in ("libcupti.so.12", "libcupti.so.13"):
        flags = ["-shared", "-fPIC", f"-Wl,-soname,{name}"]
        subprocess.run(["cc", *flags, MOCK, "-o", folder / name, "-pthread", "-ldl"], check=True)
    return folder


@pytest.fixture
def host(tmp_path, built):
    return Host(tmp_path, built)


def test_the_server_gets_the_systems_and_so_does_its_libtorch(host):
    host.install("outer")
    system = host.install("system")
    assert host.loaded_in(SERVER, after='ctypes.CDLL("libcupti.so.13")') == [system]


@pytest.mark.parametrize("flags", ["--backend-directory={}", "--backend-directory {}"])
def test_the_server_gets_one_that_a_backend_brings(host, flags):
    host.install("outer"), host.install("system")
    brought = host.install("backends/pytorch")
    assert host.loaded_in(SERVER, *flags.format(host.folder / "backends").split()) == [brought]


@pytest.mark.parametrize("python", stub_pythons(), ids=lambda path: Path(path).parent.parent.name)
def test_a_stub_without_the_mixin_gets_that_of_its_own_packages(host, python):
    host.install("outer"), host.install("outer", 12), host.install("system")
    own = host.install("own", 12)
    assert host.loaded_in(STUB, python=python) == [own]


def test_a_stub_with_the_mixin_gets_that_of_its_own_packages_as_soon_as_cuda_starts(host):
    host.install("outer"), host.install("system")
    own = host.install("own", 12)
    before = "from tensorhop.probe import locate\nlocate.load()\nsys.path.clear()"
    assert host.loaded_in(STUB, before=before) == [own]


@pytest.mark.parametrize("program", [SERVER, STUB])
def test_a_process_that_has_none_for_its_driver_gets_the_outer_pythons(host, program):
    loading = subprocess.run([sys.executable, "-c", "import ctypes; ctypes.CDLL('libcupti.so.12')"])
    if loading.returncode == 0 or any(Path("/usr/local/cuda").glob("**/libcupti.so.12")):
        pytest.skip("This machine has a CUPTI 12 of its own.")
    driver = host.folder / "libcuda.so.1"
    source = b"int cuDriverGetVersion(int *version) { return *version = 12080, 0; }"
    subprocess.run(["cc", "-shared", "-xc", "-", "-Wl,-soname,libcuda.so.1", "-o", driver], input=source, check=True)
    host.install("own"), host.install("system"), host.install("outer")
    too_new, outer = host.install("chosen"), host.install("outer", 12)
    assert host.loaded_in(program, chosen=too_new, before=f"ctypes.CDLL({str(driver)!r})") == [outer]


@pytest.mark.parametrize("program", [SERVER, STUB])
@pytest.mark.parametrize("name", ["libcupti.so.12", "libcupti.so.2025.1.1"])
def test_the_setting_wins_over_newer_ones(host, program, name):
    host.install("outer"), host.install("own"), host.install("system")
    chosen = host.install("chosen", 12, name)
    assert host.loaded_in(program, chosen=f":/nowhere/libcupti.so.13:{chosen}") == [chosen]


def test_one_that_is_loaded_already_wins_over_the_setting(host):
    own = host.install("own", 12)
    assert host.loaded_in(STUB, chosen=host.install("chosen"), before=f"ctypes.CDLL({own!r})") == [own]
