"""A load that fails is named with Triton's reason, with no `--triton` to ask."""

import httpx
import pytest

from tests.support import native
from tests.support.repository import Repository
from tests.support.service import Service
from tests.support.triton import Triton
from tests.support.wait import until, until_equal


def without_versions(repository, name, steps):
    repository.ensemble(name, steps)
    path = repository.path / name / "config.pbtxt"
    path.write_text(path.read_text().replace("model_version: -1", ""))


def test_each_kind_of_failure_is_named_until_it_is_mended(tmp_path):
    repository = Repository(tmp_path)
    native.model(repository, "good")
    native.model(repository, "no_dims", dims=[0])
    without_versions(repository, "no_versions", ["good"])
    repository.ensemble("no_step", ["absent"])
    repository.model("raises", "pass", init="raise ValueError('row ' + str(4_000_000 + 711))")
    with (
        Service() as service,
        Triton(repository, {"TENSORHOP_URL": service.url}, ["--model-control-mode=explicit"], tap=True) as triton,
    ):

        def load(*models):
            for model in models:
                httpx.post(f"{triton.url}/v2/repository/models/{model}/load", trust_env=False, timeout=60)

        def failed():
            return {row["model"]: row["reason"] for row in service.get("/api/v1/status")["failed"]}

        load("good", "no_dims", "no_versions", "no_step", "raises", "no_such_folder")
        until_equal(lambda: sorted(failed()), ["no_dims", "no_step", "no_versions", "raises"])
        reasons = failed()
        assert "dimension must be integer" in reasons["no_dims"] and "absent" in reasons["no_step"]
        assert "required version 0 is not loaded" in reasons["no_versions"]
        assert "ValueError" in reasons["raises"] and "4000711" not in reasons["raises"]

        native.model(repository, "no_dims")
        repository.ensemble("no_versions", ["good"])
        load("no_dims", "no_versions")
        until_equal(lambda: sorted(failed()), ["no_step", "raises"])
        native.model(repository, "no_dims", config="instance_grop {}")
        load("no_dims")
        until(lambda: "no_dims" in failed())


def test_the_terminal_says_over_which_model_the_server_exits(tmp_path):
    repository = Repository(tmp_path)
    repository.ensemble("broken", ["absent"])
    with pytest.raises(AssertionError, match=r"tensorhop: Triton stopped because broken failed to load: .*absent"):
        Triton(repository, tap=True).start()
