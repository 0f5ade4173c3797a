"""The parts of the mixin that need no server."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from tensorhop import TensorHopMixin
from tensorhop.common import settings
from tensorhop.stub import context
from tensorhop.stub.patch import Patch
from tensorhop.stub.pb_utils import PbUtils
from tensorhop.stub.sampler import Sampler
from tensorhop.stub.tensors import address_of

SECOND = 10**9


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
@pytest.mark.parametrize("own", [{}, {"a": 1}, {"a": f'"{context.KEY}":"::0:00000000"', "b": "x, "}])
def test_hiding_the_context_leaves_the_very_text_that_was_there_before(own, separators):
    ours = {context.KEY: context.recorded("0" * 16, "1" * 16, 2.5, "f" * 8)}
    for parameters in (own | ours, ours | own, own):
        assert context.hide(json.dumps(parameters, separators=separators)) == json.dumps(own, separators=separators)


@pytest.mark.parametrize(("rate", "recorded"), [(5, 5), (55, 55), (400, 50), (25_600, 50)])
def test_auto_records_about_fifty_a_second_and_its_weights_add_up(rate, recorded):
    sampler = Sampler(None)
    sampler._random.seed(1)
    weights = [sampler.weigh(SECOND + number * SECOND // rate, "") for number in range(20 * rate)]
    assert sum(weight is not None for weight in weights[2 * rate :]) / 18 == pytest.approx(recorded, rel=0.15)
    assert sum(filter(None, weights)) == pytest.approx(20 * rate, rel=0.1)


def test_steps_decide_alike_from_an_id_but_one_that_repeats_does_not_bias_them():
    first, second, repeated = Sampler(0.25), Sampler(0.25), Sampler(0.25)
    repeated._random.seed(1)
    drawn = [first.weigh(0, str(number)) for number in range(4000)]
    assert drawn == [second.weigh(0, str(number)) for number in range(4000)]
    assert sum(filter(None, drawn)) == pytest.approx(4000, rel=0.1)
    assert sum(filter(None, (repeated.weigh(0, "1") for _ in range(4000)))) == pytest.approx(4000, rel=0.1)


def test_a_models_parameters_override_the_environment(monkeypatch):
    monkeypatch.setenv("TENSORHOP_SAMPLE", "0.5")
    monkeypatch.setenv("TENSORHOP_DISABLED", "1")
    chosen = settings.read({"TENSORHOP_DISABLED": {"string_value": "no"}})
    assert (chosen.sample, chosen.disabled) == (0.5, False)


@pytest.mark.parametrize(
    ("name", "value"),
    [("SAMPLE", "nan"), ("URL", "http://user:secret@host"), ("TOKEN", "se\ncret"), ("BUFFER_MB", "-1"), ("PROBE", "2")],
)
def test_a_bad_setting_turns_us_off_and_is_named_but_not_shown(capfd, monkeypatch, name, value):
    monkeypatch.setattr("tensorhop.common.faults._logged", set())  # A process warns once, and another test may have.
    assert settings.read({f"TENSORHOP_{name}": {"string_value": value}}).disabled
    log = capfd.readouterr().err
    assert f"TENSORHOP_{name} must be" in log and value not in log


def test_what_an_older_triton_lacks_is_detected():
    class Request:
        def __init__(self):
            """__init__(self: InferenceRequest, request_id: str = '', inputs: List[Tensor], model_name: str) -> None"""

        inputs = request_id = None

    tensor = SimpleNamespace(as_numpy=None, to_dlpack=None, is_cpu=lambda _: True)
    pb_utils = PbUtils(SimpleNamespace(InferenceRequest=Request, Tensor=tensor, InferenceResponse=None))
    assert (pb_utils.argument_names, pb_utils.takes_parameters) == (["request_id", "inputs", "model_name"], False)
    assert (pb_utils.parameters(None), pb_utils.trace_context(None), pb_utils.device(None)) == ("", None, (1, 0))


def test_outside_triton_the_mixin_changes_nothing():
    class Model(TensorHopMixin):
        def __init__(self, value):
            self.value = value

    before = dict(vars(Model))
    assert Model(3).value == 3 and dict(vars(Model)) == before


def test_a_lifted_patch_leaves_the_class_as_it_was_unless_another_lies_on_it():
    class Owner:
        def method(self):
            return "own"

    def marking(mark):
        return Patch(Owner, "method", lambda original: lambda self: mark + original(self))

    own, ours, theirs = vars(Owner)["method"], marking("ours "), marking("theirs ")
    ours.lay(), ours.lay()
    assert Owner().method() == "ours own"
    ours.lift()
    assert vars(Owner)["method"] is own
    theirs.lay(), ours.lay()
    assert Owner().method() == "ours theirs own"
    theirs.lift(), theirs.lay()
    assert Owner().method() == "ours theirs own"


def test_the_address_of_an_array_is_that_of_its_first_element():
    array = np.ones((4, 6), np.float32)
    for view in (array, array[1:, 2:], array.T, array[::-1], np.array([b"text"], object)):
        assert address_of(view) == view.ctypes.data
