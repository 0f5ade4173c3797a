"""Status and doctor give the real reason why a model does not report, or did not load."""

import pytest

from tensorhop.cli.loopback import free_port
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.structs.wire import Config, MixinSettings, ModelStatistics, Snapshot
from tensorhop_app.views.unreported import unreported_models
from tests.support.command import tensorhop
from tests.support.repository import ON_CPU, Repository
from tests.support.service import Service
from tests.support.triton import Triton
from tests.support.wait import until

ECHO = 'return renamed(get(request), "Y")'


def causes(service):
    return {row["model"]: row["cause"] for row in service.get("/api/v1/status")["unreported"]}


def test_each_model_gets_its_own_reason_and_a_failed_load_is_named(tmp_path):
    repository, port, token = Repository(tmp_path), free_port(), {"TENSORHOP_TOKEN": "right"}
    settings = {
        "bad_setting": ("SAMPLE", "half"),
        "disabled": ("DISABLED", "1"),
        "other_url": ("URL", f"http://127.0.0.1:{free_port()}/secret"),
        "token": ("TOKEN", "secret"),
    }
    for model, (name, value) in settings.items():
        parameter = f'parameters {{ key: "TENSORHOP_{name}" value: {{ string_value: "{value}" }} }}'
        repository.model(model, ECHO, config=ON_CPU + parameter, mixin=True)
    repository.model("no_mixin", ECHO)
    repository.model("reports", ECHO, mixin=True)
    repository.model("broken", ECHO, init="raise RuntimeError('no weights')")
    with Service(["--triton", f"127.0.0.1:{port}"], token) as service:
        env = {"TENSORHOP_URL": service.url, **token}
        with Triton(repository, env, ["--exit-on-error=false"], ready=False, port=port):
            until(lambda: causes(service) == {cause: cause for cause in (*settings, "no_mixin")})
            status = service.get("/api/v1/status")
            ((model, reason),) = ((row["model"], row["reason"]) for row in status["failed"])
            assert model == "broken" and "no weights" in reason
            assert "secret" not in str(status)
            until(lambda: service.metric("tensorhop_triton_up") == 1)
            said = " ".join(check["detail"] for check in tensorhop("doctor", "--json", env=env).json["checks"])
            assert all(row["reason"] in said for row in status["unreported"] + status["failed"])


def test_a_bad_setting_in_the_environment_of_a_local_triton(tmp_path):
    repository, port = Repository(tmp_path), free_port()
    repository.model("model", ECHO, mixin=True)
    with Service(["--triton", f"127.0.0.1:{port}"]) as service:
        env = {"TENSORHOP_URL": service.url, "TENSORHOP_BUFFER_MB": "lots"}
        with Triton(repository, env, port=port):
            (row,) = until(lambda: service.get("/api/v1/status")["unreported"])
    assert row["reason"] == "TENSORHOP_BUFFER_MB in Triton's environment is not valid."


@pytest.mark.parametrize(
    ("environment", "refusing", "cause"),
    [
        (MixinSettings(("TENSORHOP_DISABLED",), disabled=True), False, "disabled"),
        (MixinSettings(("TENSORHOP_URL",), host="elsewhere:7600"), False, "other_url"),
        (MixinSettings(("TENSORHOP_URL",), host="here:7600"), True, "token"),
        (None, True, "token"),
        (None, False, "unknown"),
    ],
)
def test_a_server_from_which_nothing_comes(environment, refusing, cause):
    snapshot = Snapshot("http://server", "up", models={"model": ModelStatistics(Config())}, settings=environment)
    assert [row.cause for row in unreported_models(SourceRecord("server", "live", snapshot=snapshot), refusing)] == [
        cause
    ]
