"""A stub keeps a bounded amount of freed memory, so that large tensors are not faulted in on every request."""

import numpy as np
import pytest

from tests.support.repository import Repository
from tests.support.triton import Triton

USES = """
faults = lambda: resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
resident_mib = lambda: int(open("/proc/self/statm").read().split()[1]) / 256
before = faults(), resident_mib()
held = [bytearray(b"x") * (3 * 2**20) for _ in range(int(get(request).as_numpy()[0]))]
del held
return tensor("Y", np.array([faults() - before[0], resident_mib() - before[1]], "f"))
"""


@pytest.mark.parametrize("own_setting", [False, True])
def test_it_is_kept_up_to_a_bound_unless_the_user_has_set_another(tmp_path, own_setting):
    repository = Repository(tmp_path)
    repository.model("watched", USES, top="import resource", mixin=True)
    repository.model("plain", USES, top="import resource")
    with Triton(repository, {"MALLOC_TRIM_THRESHOLD_": "131072"} if own_setting else {}) as triton:

        def use(model, blocks):
            return triton.infer(model, {"X": np.array([blocks], "f")})["Y"].tolist()

        faults = {model: min(use(model, 8)[0] for _ in range(4)) for model in ("watched", "plain")}
        assert faults["plain"] > 100 and (faults["watched"] > 100) == own_setting
        assert use("watched", 100)[1] < 64
