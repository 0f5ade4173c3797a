"""A string tensor's size is what Triton sends."""

from types import SimpleNamespace

import numpy as np
import pytest
from tritonclient.utils import serialize_byte_tensor

from tensorhop.stub.tensors import Describer


@pytest.mark.parametrize("incoming", [True, False])
@pytest.mark.parametrize("items", [[b"one", b""], [b"one", "zwölf"], [b"one", 12], [b"word"] * 5000])
def test_also_after_the_model_has_replaced_some(items, incoming):
    array = np.array(items, object)
    describer = Describer(SimpleNamespace(as_numpy=lambda tensor: array, to_dlpack=None, device=None), None)
    _, dtype, _, size, *_ = describer.describe(SimpleNamespace(name=lambda: "X"), incoming)
    assert (dtype, size) == ("BYTES", len(serialize_byte_tensor(array).item()))
