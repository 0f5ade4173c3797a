"""A stub keeps a bounded amount of freed memory, so that large tensors are not faulted in on every request."""

import numpy as np
import pytest

from tests.support.repository import Repository
from tests.support.triton import Triton

# Not the resident size: any small block that lands above the freed ones pins them, with or without tensorhop.
TOP = """
import ctypes, resource

class Info(ctypes.Structure):
    _fields_ = [("others", ctypes.c_int * 9), ("free_at_the_top", ctypes.c_int)]

mallinfo = ctypes.CFUNCTYPE(Info)(("mallinfo", ctypes.CDLL(None)))
"""
USES = """
faults = lambda: resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
before = faults()
held = [bytearray(b"x") * (3 * 2**20) for _ in range(int(get(request).as_numpy()[0]))]
del held
return tensor("Y", np.array([faults() - before, mallinfo().free_at_the_top / 2**20], "f"))
"""


@pytest.mark.parametrize("own_setting", [False, True])
def test_it_is_kept_up_to_a_bound_unless_the_user_has_set_another(tmp_path, own_setting):
    repository = Repository(tmp_path)
    repository.model("watched", USES, top=TOP, mixin=True)
    with Triton(repository, {"MALLOC_TRIM_THRESHOLD_": "131072"} if own_setting else {}) as triton:

        def use(blocks):
            return triton.infer("watched", {"X": np.array([blocks], "f")})["Y"].tolist()

        assert (min(use(8)[0] for _ in range(4)) > 100) == own_setting
        assert use(100)[1] < 64
