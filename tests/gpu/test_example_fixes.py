"""The edits that the demo prints, applied to its models."""

import shutil

import numpy as np
import pytest

from tensorhop_app.resources import gpu_recording, models_dir
from tests.gpu.scenarios import PIPELINES, image
from tests.gpu.servers import watched
from tests.support.edits import apply_edits
from tests.support.reading import traces_with
from tests.support.replay import Replay


@pytest.mark.gpu
def test_the_example_models_can_be_fixed_as_printed(tmp_path):
    repository = shutil.copytree(models_dir(), tmp_path / "models", ignore=shutil.ignore_patterns("*.pyc"))
    apply_edits(repository, Replay(gpu_recording()).findings)
    with watched(repository, tmp_path / "log") as (triton, service):
        outputs = [triton.infer(model, image(0)) for model in PIPELINES * 3]
        np.testing.assert_equal(outputs, outputs[:1] * len(outputs))
        assert not any(trace["round_trips"] for trace in traces_with(service, len(outputs)))
