"""The injected probe in a real stub that has no mixin."""

import subprocess

import numpy as np

from tensorhop.probe import locate
from tests.support.machine import missing
from tests.support.mock_gpu import MOCK_CUPTI
from tests.support.repository import Repository
from tests.support.triton import Triton


def test_it_starts_with_the_cupti_of_the_models_own_packages(tmp_path):
    if not locate.library_path():
        missing("The probe needs a C compiler.")
    own = tmp_path / "packages/nvidia/cuda_cupti/lib/libcupti.so.12"
    own.parent.mkdir(parents=True)
    subprocess.run(["cc", "-shared", "-fPIC", MOCK_CUPTI, "-o", own, "-pthread", "-ldl"], check=True)
    repository = Repository(tmp_path / "models")
    # Triton's own threads can be the first to use CUDA.
    init = f"""
        sys.path.append({str(tmp_path / "packages")!r})
        driver = threading.Thread(target=ctypes.CDLL({locate.library_path()!r}).InitializeInjection)
        driver.start(), driver.join()
        """
    body = """
        loaded = {line.split()[-1] for line in open("/proc/self/maps") if "/libcupti" in line}
        return tensor("Y", np.array(list(loaded), object))
        """
    repository.model("plain", body, outputs={"Y": "STRING"}, top="import ctypes, sys", init=init)
    with Triton(repository, {"TMPDIR": tmp_path}) as triton:
        assert triton.infer("plain", {"X": np.ones(1, np.float32)})["Y"].tolist() == [bytes(own)]
