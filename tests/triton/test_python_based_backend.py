"""Models whose model.py belongs to a backend, as vLLM's does, on a real Triton."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tensorhop.cli.loopback import free_port
from tensorhop.common import server_flags
from tests.support.batches import hub_with
from tests.support.hub import Scope
from tests.support.reading import family, traces_with
from tests.support.recorder import received
from tests.support.repository import AS_IF_ON_A_GPU_HOST, ON_CPU, PRELUDE, Repository
from tests.support.service import Service
from tests.support.triton import Triton, require_triton
from tests.support.wait import until_equal

BACKEND = """
import multiprocessing, subprocess
{at_import}

def engine(pipe):
    while True:
        pipe.send(pipe.recv() * 2)

def start_engine():
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("fork").Process(target=engine, args=(theirs,), daemon=True).start()
    return ours

class TritonPythonModel:
    def initialize(self, args):
        {init}

    def execute(self, requests):
        x = get(requests[0]).as_numpy()
        {body}
        return [respond(tensor("Y", x))]
"""
ASK_ENGINE = "self.pipe.send(x); x = self.pipe.recv()"
MODELS = {
    "idle": {},
    "ran_a_command_at_first": {"init": 'subprocess.run("true")'},
    "engine": {"init": "self.pipe = start_engine()", "body": ASK_ENGINE},
    "late_engine": {"body": f"self.pipe = getattr(self, 'pipe', None) or start_engine(); {ASK_ENGINE}"},
    "runs_commands": {"body": "child = subprocess.Popen('false'); time.sleep(0.3); assert child.wait() == 1"},
    "picks_in_initialize": {"init": 'os.environ["CUDA_VISIBLE_DEVICES"] = "5"'},
    "picks_at_import": {"at_import": 'os.environ["CUDA_VISIBLE_DEVICES"] = "5,4"'},
    "unwatched": {"config": 'parameters { key: "TENSORHOP_DISABLED" value: { string_value: "1" } }'},
}
X = {"X": np.ones(3, np.float32)}


def write(path, backends):
    """Each model has a backend of its own."""
    repository = Repository(path)
    for name, parts in MODELS.items():
        repository.source(name, "", config=ON_CPU + parts.get("config", ""))
        (path / name / "1" / "model.py").unlink()
        code = BACKEND.format(**{"at_import": "", "init": "pass", "body": "pass", **parts})
        (backends / f"{name}_backend").mkdir()
        (backends / f"{name}_backend" / "model.py").write_text(PRELUDE + AS_IF_ON_A_GPU_HOST + code)
        config = path / name / "config.pbtxt"
        config.write_text(config.read_text().replace('"python"', f'"{name}_backend"\nruntime: "model.py"'))
    repository.model("caller", 'return first(bls("engine", get(request)).exec())')
    return repository


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The service, and every batch that it got."""
    folder, port = tmp_path_factory.mktemp("backends"), free_port()
    command, _ = require_triton().prepare(folder / "server", {})
    (installed,) = server_flags.values(command, "--backend-directory")
    # For a Python-based backend, Triton takes no link in place of the Python backend's library.
    shutil.copytree(Path(installed, "python"), folder / "backends" / "python")
    repository, args = write(folder / "models", folder / "backends"), [f"--backend-directory={folder / 'backends'}"]
    with Service(["--triton", f"127.0.0.1:{port}"]) as service:
        env = {"TENSORHOP_URL": service.url, "TENSORHOP_AUTO": "1", "CUDA_VISIBLE_DEVICES": "4,5"}
        with Triton(repository, env, args, port=port) as triton:
            with received(service) as lines:
                for model in [*MODELS, "caller"] * 2:
                    triton.infer(model, X)
                for model in {*MODELS, "caller"} - {"unwatched"}:
                    traces_with(service, 4 if model == "engine" else 2, model=model)
            yield service, [event["batch"] for event in map(json.loads, lines) if "batch" in event]


def test_it_is_a_python_model_under_its_own_backends_name(served):
    service, _ = served
    nodes = {node["model"]: node for node in service.get("/api/v1/graph")["nodes"]}
    assert (nodes["engine"]["backend"], nodes["engine"]["instrumented"]) == ("engine_backend", True)
    assert family(traces_with(service, 2, model="caller")[0]) == [("", "caller"), ("caller", "engine")]
    until_equal(lambda: [row["model"] for row in service.get("/api/v1/status")["unreported"]], ["unwatched"])


def test_only_a_model_with_no_child_is_told_that_it_uses_no_gpu(served):
    # Triton loads no GPU instance on a host without a GPU, so the kind is put in afterwards.
    batches = [{**batch, "process": {**batch["process"], "kind": "GPU"}} for batch in served[1]]
    findings = hub_with(*(json.dumps(batch).encode() for batch in batches)).findings(Scope())["findings"]
    idle = {finding["model"] for finding in findings if finding["rule"] == "expected_gpu"}
    assert idle == {"idle", "ran_a_command_at_first", "picks_in_initialize", "picks_at_import"}


def test_a_model_that_picks_its_gpus_reports_the_servers_numbers_for_them(served):
    numbers = {batch["process"]["model"]: batch["process"]["gpu_numbers"] for batch in served[1]}
    assert [numbers[model] for model in ("picks_in_initialize", "picks_at_import", "idle")] == [[1], [1, 0], []]
