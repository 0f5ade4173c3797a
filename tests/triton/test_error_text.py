"""What a client sent comes back to it in errors, and is in nothing that tensorhop keeps or shows."""

import json
import re

import numpy as np
import pytest
import tritonclient.grpc as grpc
from tritonclient.utils import InferenceServerException

from tests.support import native
from tests.support.command import tensorhop
from tests.support.repository import Repository
from tests.support.service import Service
from tests.support.tapped import X, grpc_stream
from tests.support.triton import Triton
from tests.support.wait import until, until_equal
from tests.triton import failing_models

VALUES = [
    "4111111111111111",
    "Marguerite Okonkwo",
    "please tell grandmother that the walrus does not exist",
    "https://bucket.example/scan.png?Signature=wJalrXUtnFEMI",
    'it\'s "zebrafish"\n\nAt:\n  /home/quokka/model.py(7): pangolin\nWombat: axolotl\n',
    "Ångström 秘密の言葉 пароль",
    "narwhal " * 200,
    "OkonkwoError: Request for unknown model: 'Marguerite 4111111111111111' is not found",
]
MARKS = re.compile(
    "41111111|Marguerite|Okonkwo|grandmother|walrus|does not exist|bucket.example|wJalr|zebrafish"
    "|quokka|pangolin|Wombat|axolotl|ngstr|秘密|пароль|narwh"
)
EXPECTED = {name: parts for name, (_, parts) in failing_models.MODELS.items()}


def text(value):
    return np.array([value.encode()], object)


def error_of(triton, model, inputs, **options):
    with pytest.raises(InferenceServerException) as raised:
        triton.infer(model, inputs, **options)
    return raised.value.message()


def errors(service, model, count):
    def found():
        rows = service.get("/api/v1/traces", model=model, error="true", limit=1000)["traces"]
        traces = [row for row in rows if row["model"] == model]
        return len(traces) >= count and traces

    return [service.get(f"/api/v1/traces/{row['id']}") for row in until(found, timeout=60)]


@pytest.fixture(scope="module", params=["tap", "mixin", "both"])
def running(request, tmp_path_factory):
    folder, tap = tmp_path_factory.mktemp("errors"), request.param != "mixin"
    repository = Repository(folder / "models")
    failing_models.write(repository, mixin=request.param != "tap")
    with Service(data_dir=folder / "data", patient=not tap) as service:
        env = {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": "1"}
        with Triton(repository, env, log=folder / "triton.log", tap=tap, grpc=True) as triton:
            said = [error_of(triton, m, {"X": text(v)}) for m in [*EXPECTED, *["ensemble"] * tap] for v in VALUES]
            assert sum(bool(MARKS.search(message)) for message in said) > 0.85 * len(said)
            with grpc_stream(triton) as (client, answers):
                for value in VALUES:
                    client.async_stream_infer(
                        "streams", [grpc.InferInput("X", [1], "BYTES").set_data_from_numpy(text(value))]
                    )
                    assert value in str(answers.get(timeout=60)[1])
            yield triton, service, folder, repository, tap


def test_each_error_is_still_understood(running):
    _, service, _, repository, tap = running
    expected = {**EXPECTED, "streams": ["stopped before …"]}
    if tap:
        expected["ensemble"] = ["in ensemble 'ensemble', ", "no account for …"]
    lacking = []
    for model, parts in expected.items():
        for trace in errors(service, model, len(VALUES)):
            lacking += [(model, part, trace["error"]) for part in parts if part not in trace["error"]]
    assert lacking == [], lacking
    findings = json.dumps(service.get("/api/v1/findings"))
    assert repository.line_of("formats", "no account for") in findings


def test_no_value_is_in_what_was_sent_or_in_any_answer_file_or_log(running):
    triton, service, folder, _, _ = running
    traces = [trace for model in [*EXPECTED, "streams"] for trace in errors(service, model, len(VALUES))]
    seen = {path: service.http.get(f"/api/v1/{path}").text for path in ("status", "findings", "summary", "graph")}
    seen |= {"traces": json.dumps(traces, ensure_ascii=False), "metrics": service.metrics(), "log": service.log_text()}
    # A trace is stored as its witnesses sent it, and this is that.
    for trace in traces:
        seen[trace["id"]] = service.http.get(f"/api/v1/traces/{trace['id']}/recording").raise_for_status().text
    seen["report.md"] = tensorhop("report", service.url, "-o", folder / "report.html", "--markdown").stdout
    seen["report.html"] = (folder / "report.html").read_text()
    seen |= {path.name: path.read_text(errors="replace") for path in (folder / "data").iterdir()}
    seen["Triton's log"] = "".join(line for line in triton.log_text().splitlines() if "tensorhop:" in line)
    assert "no account for" in seen["report.html"] and "no account for" in seen["report.md"]
    assert {where: MARKS.findall(content) for where, content in seen.items() if MARKS.search(content)} == {}


def test_a_callee_is_named_only_if_it_is_a_model_or_is_written_in_its_caller(running):
    triton, service, _, repository, tap = running
    expected = {("computes", "formats"): len(VALUES)}
    # The Python backend fails a call to an unknown model by itself, so only a mixin sees that call.
    if "TensorHopMixin" in (repository.path / "routes/1/model.py").read_text():
        expected |= {("routes", "other"): len(VALUES), ("mistypes", "formatz"): len(VALUES)}

    def calls():
        edges = service.get("/api/v1/graph")["edges"]
        callers = ("routes", "mistypes", "computes")
        return {(edge["source"], edge["target"]): edge["calls"] for edge in edges if edge["source"] in callers}

    until_equal(calls, expected)
    if tap:
        error_of(triton, "asked_for", {"X": text("")})
        assert "'asked_for' is not found" in errors(service, "asked_for", 1)[0]["error"]


def test_a_compiled_models_callee_is_named_only_if_its_config_has_that_name(tmp_path):
    repository = Repository(tmp_path)
    native.model(repository, "routes")
    native.model(repository, "mistypes", call="rootes")
    with Service() as service, Triton(repository, {"TENSORHOP_URL": service.url}, tap=True) as triton:
        assert "Okonkwo" in error_of(triton, "routes", X, parameters={"call": "Okonkwo"})
        error_of(triton, "mistypes", X)
        assert "'rootes' is not found" in errors(service, "mistypes", 1)[0]["error"]
        [trace] = errors(service, "routes", 1)
        assert "Request for unknown model: '…' is not found" in trace["error"]
        assert not MARKS.search(json.dumps(trace) + service.metrics())


@pytest.mark.parametrize("tap", [True, False], ids=["tap", "mixin"])
def test_all_of_the_text_is_kept_on_request(tmp_path, tap):
    repository = Repository(tmp_path)
    repository.model("floats", "float(get(request).as_numpy()[0])", failing_models.TEXT, mixin=not tap)
    with (
        Service() as service,
        Triton(repository, {"TENSORHOP_URL": service.url, "TENSORHOP_ERROR_TEXT": "full"}, tap=tap) as triton,
    ):
        error_of(triton, "floats", {"X": text(VALUES[1])})
        assert VALUES[1] in errors(service, "floats", 1)[0]["error"]
