"""Findings about time on a real Triton, each beside a quiet twin, and every kind of edit applied as it is printed."""

import contextlib
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
import tritonclient.grpc as grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.support import native
from tests.support.edits import apply_edits
from tests.support.repository import ON_CPU, Repository
from tests.support.service import Service
from tests.support.tapped import grpc_client, nodes, statistics, whole_traces
from tests.support.triton import Triton
from tests.support.wait import until

MS = 1_000_000
VECTOR, ROW, WORDS = np.ones(4, "f"), np.ones((1, 4), "f"), np.array([b"a", b"b"], object)
STRINGS = {"inputs": {"X": "STRING"}, "outputs": {"Y": "STRING"}}
SCALARS = {
    "inputs": {"X": ("FP32", [1], "reshape { shape: [] }")},
    "outputs": {"Y": ("FP32", [1], "reshape { shape: [] }")},
}
ECHO = 'return tensor("Y", get(request).as_numpy())'
SEQUENCES = "sequence_batching { max_sequence_idle_microseconds: %d %s }\n"
# The first number of X chooses the call.
PASSES_ON = """
case = get(request).as_numpy()[0]
if case == 0: return first(bls("words", tensor("Y", np.array([b"a"], object))).exec())
if case == 1: return first(bls("rerank", tensor("X", np.ones(2))).exec())
if case == 2: return first(bls("words", tensor("X", np.ones(2, "f"))).exec())
return tensor("Y", np.array(1, "f"))
"""


def write(repository):
    repository.model("search", 'return first(bls("steps", get(request)).exec())')
    repository.ensemble("steps", ["encoder", "rerank"])
    native.model(repository, "encoder", delay=150_000)
    native.model(repository, "rerank", delay=15_000)
    native.model(repository, "has_room", delay=150_000, instances=8)
    short_queue = "max_batch_size: 1 dynamic_batching { default_queue_policy { max_queue_size: 1 } }\n"
    native.model(repository, "turns_away", delay=200_000, config=short_queue)
    repository.model("words", f"time.sleep(0.1)\n{ECHO}", config="", **STRINGS)
    delayed = ON_CPU + "max_batch_size: 8\ndynamic_batching {\n  max_queue_delay_microseconds: 100000 # us\n}\n"
    repository.model("scalars", ECHO, config=delayed, **SCALARS)
    repository.model("in_turn", f"time.sleep(0.008)\n{ECHO}", config=ON_CPU + "max_batch_size: 8 dynamic_batching {}")
    repository.model("passes_on", PASSES_ON, outputs={"Y": ("FP32", [1])})
    native.model(repository, "ragged", delay=50_000, batch=8)
    for name, idle_us in ("unended", 400_000), ("ended", 60_000_000):
        native.model(repository, name, delay=5000, config=SEQUENCES % (idle_us, ""))
    native.model(
        repository, "few_slots", delay=1000, config=SEQUENCES % (60_000_000, "oldest { max_candidate_sequences: 1 }")
    )
    for name in ("misses", "hits"):
        native.model(repository, name, delay=200_000 * (name == "hits"), config="response_cache { enable: true }\n")
    for name in ("cold", "warm"):
        native.model(repository, name, batch=8)
    repository.model("measures", 'return tensor("Y", np.ones(1, "f"))')
    repository.model("calls_often", 'return [first(bls("measures", get(request)).exec()) for _ in range(25)][-1]')
    for name in ("as_text", "as_bytes"):
        native.model(repository, name)
    return repository


class Run:
    def __init__(self, repository, triton, service, client):
        self.repository, self.triton, self.service, self._client = repository, triton, service, client
        self.answered_at = {}

    def send(self, model, array, **options):
        with contextlib.suppress(InferenceServerException):
            given = grpc.InferInput("X", array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
            self._client.infer(model, [given], **options)
        self.answered_at.setdefault(model, []).append(time.monotonic())

    def findings(self, model):
        return [one for one in self.service.get("/api/v1/findings")["findings"] if one["model"] == model]

    def finding(self, model, rule, **wanted):
        wanted["rule"] = rule
        return until(lambda: [one for one in self.findings(model) if wanted.items() <= one.items()])[0]

    def warnings(self, *models):
        return [one["summary"] for model in models for one in self.findings(model) if one["severity"] != "info"]

    def follow(self, finding, array, **options):
        """Applies its edits, has Triton load them, and sends what the clients sent. Returns the new configs."""
        assert finding["edits"]
        apply_edits(self.repository.path, [finding])
        configs = {}
        for model in {edit["file"].partition("/")[0] for edit in finding["edits"]}:
            answer = httpx.post(f"{self.triton.url}/v2/repository/models/{model}/load", trust_env=False, timeout=120)
            assert answer.is_success, answer.text
            configs[model] = httpx.get(f"{self.triton.url}/v2/models/{model}/config", trust_env=False).json()
        assert self.triton.infer(finding["pipelines"][0], {"X": array}, **options)["Y"].tolist() == array.tolist()
        return configs


def drive(run):
    ids, enough = itertools.count(1), threading.Event()

    def sequence(model, ends, pause_s=0.0):
        number = next(ids)
        run.send(model, VECTOR, sequence_id=number, sequence_start=True)
        time.sleep(pause_s)
        run.send(model, VECTOR, sequence_id=number, sequence_end=ends)

    def as_text():
        tensor = f'{{"name": "X", "datatype": "FP32", "shape": [600000], "data": [{"0.123456," * 599_999} 1]}}'
        body = f'{{"inputs": [{tensor}], "parameters": {{"binary_data_output": true}}}}'
        for _ in range(6):
            httpx.post(f"{run.triton.url}/v2/models/as_text/infer", content=body, trust_env=False).raise_for_status()
            run.send("as_bytes", np.ones(600_000, "f"))
        for _ in range(5):
            run.send("calls_often", np.ones(6_000_000, "f"))
        for number in range(6):
            run.send("misses", np.full(1_000_000, number, "f"))
            run.send("hits", np.ones(1_000_000, "f"))

    def once():
        run.send("cold", ROW, parameters={"delay": 1_100_000})
        for _ in range(8):
            for model, array in ("cold", ROW), ("warm", ROW), ("scalars", np.ones((1, 1), "f")):
                run.send(model, array)
        for case in range(4):
            run.send("passes_on", np.array([case], "f"))

    def repeat(send):
        while not enough.is_set():
            send()

    loops = [
        *[lambda: run.send("search", VECTOR), lambda: run.send("has_room", VECTOR)] * 3,
        *[lambda: run.send("words", WORDS), lambda: sequence("few_slots", True, 0.1)] * 3,
        *[lambda: run.send("in_turn", ROW)] * 8,
        *[lambda: (run.send("turns_away", ROW), time.sleep(0.05))] * 5,
        *(lambda size=size: run.send("ragged", np.ones((1, size), "f")) for size in range(1, 6)),
        lambda: sequence("unended", False),
        lambda: (sequence("ended", True), time.sleep(0.1)),
    ]
    with ThreadPoolExecutor(len(loops) + 2) as pool:
        pool.submit(as_text).result()
        clients = [pool.submit(repeat, send) for send in loops]
        try:
            pool.submit(once).result()
            until(lambda: len(run.answered_at.get("search", ())) >= 30)
        finally:
            enough.set()
        for client in clients:
            client.result()
    for model in ("search", "in_turn", "has_room"):
        until(lambda model=model: nodes(run.service)[model]["requests"] == len(run.answered_at[model]))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    repository = write(Repository(tmp_path_factory.mktemp("models")))
    flags = ["--model-control-mode=explicit", "--load-model=*"]
    flags += ["--cache-config=local,size=67108864"]
    with Service() as service:
        env = {"TENSORHOP_URL": service.url, "TENSORHOP_AUTO": "1", "TENSORHOP_SAMPLE": "1"}
        with Triton(repository, env, flags, grpc=True, tap=True) as triton, grpc_client(triton) as client:
            drive(found := Run(repository, triton, service, client))
            yield found


def test_busy_and_blocked_time_are_what_triton_counts(run):
    counted = statistics(run.triton)
    for model in ("search", "encoder", "has_room"):
        computing_s = sum(counted[model][f"compute_{phase}"]["ns"] for phase in ("input", "infer", "output")) / 1e9
        busy_s = run.service.metric("tensorhop_instance_seconds_total", model=model, state="busy")
        assert busy_s == pytest.approx(computing_s, rel=0.05)
    blocked_s = run.service.metric("tensorhop_instance_seconds_total", model="search", state="blocked")
    assert blocked_s == pytest.approx(counted["steps"]["success"]["ns"] / 1e9, rel=0.05)
    found = nodes(run.service)
    assert found["encoder"]["blocked"] == 0 < found["search"]["blocked"] <= found["search"]["busy"]
    assert found["search"]["memory_bytes"] > 2**20 and found["encoder"]["memory_bytes"] is None
    assert found["ragged"]["batch_ns"]["1"] >= 50 * MS


def test_requests_that_a_full_queue_refuses_do_not_raise_the_ceiling(run):
    # With a limit on its queue, Triton's batcher may sleep while the instance is free, so that need not be saturated.
    run.finding("turns_away", "failing_requests", cause="overload")
    pipeline = next(row for row in run.service.get("/api/v1/pipelines")["pipelines"] if row["model"] == "turns_away")
    counted = statistics(run.triton)["turns_away"]["compute_infer"]
    assert pipeline["errors"] > pipeline["requests"] / 2
    assert pipeline["bottleneck"]["max_rate"] == pytest.approx(counted["count"] / counted["ns"] * 1e9, rel=0.25)


def test_a_wait_is_followed_down_to_the_step_that_causes_it(run):
    pipeline = next(row for row in run.service.get("/api/v1/pipelines")["pipelines"] if row["model"] == "search")
    measured = 1 / np.median(np.diff(sorted(run.answered_at["search"])))
    assert pipeline["bottleneck"] == {
        "model": "encoder",
        "limit": "instances",
        "max_rate": pytest.approx(measured, rel=0.25),
        "is_floor": False,
    }
    assert "`rerank` is next" in pipeline["headroom"]
    finding = run.finding("encoder", "queueing")
    assert finding["predicted_rate"] > 2 * measured and finding["pipelines"] == ["search"] and finding["examples"]
    assert run.warnings("search", "steps", "rerank", "has_room") == []
    groups = [config["instance_group"] for config in run.follow(finding, VECTOR).values()]
    assert [(group["count"], group["kind"]) for (group,) in groups] == [(3, "KIND_CPU")] * 2


def test_a_config_without_an_instance_group_gets_one(run):
    (group,) = run.follow(run.finding("words", "queueing"), WORDS)["words"]["instance_group"]
    assert group["count"] >= 2 and group["kind"] == "KIND_CPU"


def test_a_batchers_delay(run):
    finding = run.finding("scalars", "batch_delay")
    config = run.follow(finding, np.ones((1, 1), "f"))["scalars"]
    assert (config["max_batch_size"], config["dynamic_batching"]["max_queue_delay_microseconds"]) == (8, 0)


def test_sequences_that_wait_for_a_slot(run):
    unended = run.finding("unended", "scheduler_wait", cause="sequence_end")
    assert "sent the END flag for 0" in unended["summary"] and "sequence_end=True" in unended["fix"]
    assert (
        unended["cost_ns"] > 200 * MS and run.warnings("ended") == [] and "queueing" not in str(run.findings("unended"))
    )
    phases = {part["phase"] for part in run.service.get(f"/api/v1/traces/{unended['examples'][0]}")["breakdown"]}
    assert "sequence_wait" in phases
    finding = run.finding("few_slots", "scheduler_wait", cause="sequence_slot")
    config = run.follow(finding, VECTOR, sequence_id=10**6, sequence_start=True, sequence_end=True)["few_slots"]
    assert config["sequence_batching"]["oldest"]["max_candidate_sequences"] == 4


def test_a_cache_that_never_hits(run):
    finding = run.finding("misses", "scheduler_wait", cause="response_cache")
    assert "answered 0 of 6" in finding["summary"] and run.warnings("hits") == []
    assert run.warnings("misses") == [finding["summary"]]
    assert not run.follow(finding, VECTOR)["misses"]["response_cache"]["enable"]


def test_a_cold_start(run):
    finding = run.finding("cold", "cold_start", count=1, state="active")
    assert finding["cost_ns"] >= 1100 * MS and run.findings("warm") == []
    assert run.follow(finding, ROW)["cold"]["model_warmup"][0]["inputs"]["X"]["dims"] == [4]


def test_the_frontends_parsing_is_part_of_a_clients_latency(run):
    finding = run.finding("as_text", "boundary_cost", cause="frontend")
    assert "binary_data=True" in finding["fix"] and run.warnings("as_bytes") == []
    longest = whole_traces(run.service, 6, "as_text")[0]["breakdown"][0]
    row = next(row for row in run.service.get("/api/v1/summary")["models"] if row["model"] == "as_text")
    assert longest["phase"] == "frontend" and row["latency_ns"]["p50"] >= 0.9 * finding["cost_ns"]


def test_many_calls_with_a_large_input_are_judged_together(run):
    finding = run.finding("measures", "boundary_cost", cause="bytes")
    assert "hand measures its input X (22.9 MiB)" in finding["summary"]
    assert "chatty_calls" not in [one["rule"] for one in run.findings("calls_often")]


def test_a_batch_whose_requests_are_read_only_after_their_work(run):
    assert "one request at a time" in run.finding("in_turn", "serial_batch")["summary"]


def test_ragged_requests_to_a_compiled_model_are_to_be_padded(run):
    fix = run.finding("ragged", "unbatched_shapes")["fix"]
    assert "pad" in fix and "allow_ragged_batch" not in fix


def test_a_tensor_is_passed_on_in_the_way_that_works_for_it(run):
    until(lambda: len(run.findings("passes_on")) == 4)
    fixes = "\n".join(finding["fix"] for finding in run.findings("passes_on"))
    assert 'pb_utils.Tensor("X", tensor.as_numpy())\n' in f"{fixes}\n" and "to_dlpack" not in fixes
    assert 'pb_utils.Tensor("X", tensor.as_numpy().astype(np.float32))' in fixes
    assert "Send it a BYTES tensor as X" in fixes
    assert "array[None]" in fixes and "reshape {" not in fixes
