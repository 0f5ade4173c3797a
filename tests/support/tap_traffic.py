"""
Traffic for each path that a request can take through Triton. No outcome depends on how long anything takes.

A scenario returns what its client saw. Several may run at once, but only one `cancellation`.
"""

import itertools
import json
import shutil
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import NamedTuple

import httpx
import numpy as np
from tritonclient.utils import InferenceServerException

from tests.backend.build import SOURCES, shared_library
from tests.support import native
from tests.support.repository import DECOUPLED, ON_CPU, Repository
from tests.support.tapped import X, grpc_client, grpc_inputs, grpc_stream, stream
from tests.support.wait import until

FLAGS = ["--model-control-mode=explicit", "--load-model=*", "--cache-config=local,size=1048576"]
PARAMETERS = {"text": "a", "number": 2, "truth": True}
ROW = {"X": np.array([[1, 2, 3]], np.float32)}

_ZEROS = "data_type: TYPE_FP32 dims: 3 zero_data: true"
_WARM_UP = f'model_warmup {{ batch_size: 1 count: 2 inputs {{ key: "X" value {{ {_ZEROS} }} }} }}\n'
_CACHE = "response_cache { enable: true }\n"
_SHOWS = """
    seen = [json.loads(request.parameters()), request.request_id(), request.trace().get_context() is not None]
    options = {"parameters": {"own": "é"}, "trace": request.trace()}
    called = [first(bls("plain", get(request), **given).exec()).as_numpy().tolist() for given in ({}, options)]
    refused = bls("absent", get(request)).exec().error().message()
    return tensor("Y", np.frombuffer(json.dumps([*seen, called, refused]).encode(), np.uint8).astype("f"))
    """
_WAITS = """
    class TritonPythonModel:
        def execute(self, requests):
            (request,) = requests
            sender = request.get_response_sender()
            if sign := json.loads(request.parameters()).get("sign"):
                open(sign, "w").close()
            elif not request.is_cancelled():
                sender.send(respond(renamed(get(request), "Y")))
            while not request.is_cancelled():
                time.sleep(0.01)
            time.sleep(0.5)  # Triton cancels a stream's requests one by one.
            error = pb_utils.TritonError("gave up", pb_utils.TritonError.CANCELLED)
            sender.send(pb_utils.InferenceResponse(error=error), flags=1)
    """
_LINGERS = """
    sign = json.loads(request.parameters())["sign"]
    open(sign, "w").close()
    while os.path.exists(sign):
        time.sleep(0.01)
    return renamed(get(request), "Y")
    """
_sequence_ids = itertools.count(1)


def write_native_models(path):
    repository = Repository(path)
    native.model(repository, "plain", instances=2)
    native.model(repository, "calls", call="plain", pass_trace=True)
    native.model(repository, "fails", fail="response")
    native.model(repository, "gives_up", fail="execute")
    native.model(repository, "streams", stream=3, final="flags")
    native.model(repository, "later", complete_later=True)
    native.model(repository, "repeats", reschedule=2)
    native.model(repository, "cached", config=_CACHE)
    native.model(repository, "warm", config=_WARM_UP)
    native.model(repository, "reloaded", instances=2, config=_WARM_UP)
    never_full = "max_queue_delay_microseconds: 600000000 default_queue_policy { default_timeout_microseconds: 20000 }"
    native.model(repository, "times_out", config=f"max_batch_size: 8 dynamic_batching {{ {never_full} }}\n")
    for name, options in (("direct", ""), ("oldest", "max_candidate_sequences: 16")):
        batching = f"max_sequence_idle_microseconds: 600000000 {name} {{ {options} }}"
        native.model(repository, name, config=f"max_batch_size: 8 sequence_batching {{ {batching} }}\n")
    repository.ensemble("inner", ["calls", "later"])
    repository.ensemble("outer", ["plain", "inner"])
    repository.ensemble("failing", ["plain", "fails", "plain"])
    repository.ensemble("caching", ["cached", "plain"])
    native.ensemble(repository, "streaming", ["streams", "plain"], decoupled=True)
    native.ensemble(repository, "timing_out", ["times_out"], batch=8)
    return repository


def write_models(path):
    repository = write_native_models(path)
    repository.model("shows", _SHOWS, mixin=True)
    for name in ("waits", "waits_too"):
        repository.source(name, _WAITS, config=ON_CPU + DECOUPLED)
    repository.model("lingers", _LINGERS)
    repository.ensemble("showing", ["shows"])
    return repository


def write_hasty_model(repository):
    # In an ensemble, since gRPC would wait for each response that was begun.
    repository._config("hasty_step", 'backend: "hasty"\n', None, None, ON_CPU + DECOUPLED, 1)
    shutil.copy(shared_library("libtriton_hasty.so", [SOURCES / "hasty.c"]), repository.path / "hasty_step")
    native.ensemble(repository, "hasty", ["hasty_step"], decoupled=True)


def outcome(triton, model, inputs=X, **options):
    try:
        return triton.infer(model, inputs, **options)["Y"].tolist()
    except InferenceServerException as error:
        return f"{error.status()} {error.message()}"


def _outcome_over_grpc(triton, model, inputs=X):
    with grpc_client(triton) as client:
        try:
            return client.infer(model, grpc_inputs(inputs["X"])).as_numpy("Y").tolist()
        except InferenceServerException as error:
            return f"{error.status()} {error.message()}"


def _successes(triton):
    answers = [ask(triton, "outer") for ask in (outcome, _outcome_over_grpc)]
    return [*answers, stream(triton, "streams"), stream(triton, "streaming")]


def _errors(triton):
    asked = [("fails", X), ("gives_up", X), ("failing", X), ("absent", X), ("streams", X), ("plain", ROW)]
    return [ask(triton, model, inputs) for ask in (outcome, _outcome_over_grpc) for model, inputs in asked]


def _what_models_see(triton):
    given = {"request_id": "mine", "parameters": PARAMETERS}
    answers = [outcome(triton, "shows"), outcome(triton, "shows", **given), outcome(triton, "showing", **given)]
    return [json.loads(bytes(map(int, answer))) for answer in answers]


def _cancellation(triton):
    """Of a request that has begun to answer, of one that is queued behind it, and of one that runs in silence."""
    sign = triton.repository / "waits_too" / "running"
    with grpc_stream(triton, cancel=True) as (client, answers):
        client.async_stream_infer("waits", grpc_inputs(X["X"]))
        begun = answers.get(timeout=60)[0].as_numpy("Y").tolist()
        client.async_stream_infer("waits", grpc_inputs(X["X"]))
        # A stream's requests are taken in order, so this one's sign shows that the one before has arrived. An answer
        # would show it too, but Triton can leak a request whose last answer meets the cancellation.
        client.async_stream_infer("waits_too", grpc_inputs(X["X"]), parameters={"sign": str(sign)})
        until(sign.exists, timeout=60, interval=0.01)
        sign.unlink()
    return [begun, answers.get(timeout=60)[1].status()]


def _queue_timeouts(triton):
    return [outcome(triton, model, ROW) for model in ("times_out", "timing_out")]


def _rescheduling(triton):
    return [outcome(triton, "repeats"), outcome(triton, "repeats", parameters={"fail": "response"})]


def _sequences(triton):
    answers = []
    for model in ("direct", "oldest"):
        ids = [next(_sequence_ids), next(_sequence_ids)]
        for flags in ({"sequence_start": True}, {}, {"sequence_end": True}):
            answers += [outcome(triton, model, ROW, sequence_id=own, **flags) for own in ids]
        answers.append(outcome(triton, model, ROW, sequence_id=2**40))
    return answers


def _cache(triton):
    return [outcome(triton, model) for model in ("cached", "cached", "caching")]


def hasty_requests(triton, count):
    """The errors of as many requests, each of which ends with the final flag alone."""
    with grpc_stream(triton) as (client, answers):
        for _ in range(count):
            client.async_stream_infer("hasty", grpc_inputs(X["X"]), enable_empty_final_response=True)
        return [error for _, error in (answers.get(timeout=60) for _ in range(count)) if error]


def _warm_up(triton):
    control(triton, "warm", "unload")
    until(lambda: not any(model["name"] == "warm" and model["state"] != "UNAVAILABLE" for model in _index(triton)), 60)
    unloaded = outcome(triton, "warm")
    control(triton, "warm", "load")
    return [unloaded, outcome(triton, "warm")]


def _index(triton):
    return httpx.post(f"{triton.url}/v2/repository/index", trust_env=False, timeout=120).json()


def control(triton, model, verb):
    httpx.post(f"{triton.url}/v2/repository/models/{model}/{verb}", trust_env=False, timeout=120).raise_for_status()


def tally(errors=None, **requests):
    """In the form of `tap_process.counts`."""
    failed = {(model, "errors"): count for model, count in (errors or {}).items()}
    return +Counter({(model, "requests"): count for model, count in requests.items()} | failed)


class Scenario(NamedTuple):
    run: Callable
    counts: Counter


_FAILED = {"fails": 4, "gives_up": 2, "failing": 2, "absent": 2, "streams": 2}
SCENARIOS = {
    "successes": Scenario(_successes, tally(outer=2, inner=2, calls=2, later=2, streams=2, streaming=1, plain=7)),
    "errors": Scenario(_errors, tally({**_FAILED, "plain": 2}, **_FAILED, plain=4)),
    "what models see": Scenario(_what_models_see, tally(shows=3, showing=1, plain=6)),
    "cancellation": Scenario(_cancellation, tally({"waits": 1, "waits_too": 1}, waits=2, waits_too=1)),
    "queue timeouts": Scenario(_queue_timeouts, tally({"times_out": 2, "timing_out": 1}, times_out=2, timing_out=1)),
    "rescheduling": Scenario(_rescheduling, tally({"repeats": 1}, repeats=2)),
    "sequences": Scenario(_sequences, tally({"direct": 1, "oldest": 1}, direct=7, oldest=7)),
    "the cache": Scenario(_cache, tally(cached=3, caching=1, plain=1)),
    "warm-up": Scenario(_warm_up, tally({"warm": 1}, warm=2)),
}


def reload_under_traffic(triton, times=3):
    """Every outcome that the clients saw, with how often. Each state of the model lasts until one has seen it."""
    seen, done = [], Event()

    def keep_asking():
        while not done.is_set():
            seen.append(outcome(triton, "reloaded"))

    def wait_for(kind):
        since = len(seen)
        until(lambda: any(isinstance(one, kind) for one in seen[since:]), timeout=60, interval=0.01)

    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(keep_asking) for _ in range(3)]
        try:
            for _ in range(times):
                wait_for(list)
                # A changed file makes Triton load new instances beside those that are serving.
                (triton.repository / "reloaded" / "1" / "changed").touch()
                control(triton, "reloaded", "load")
                wait_for(list)
                control(triton, "reloaded", "unload")
                wait_for(str)
                control(triton, "reloaded", "load")
        finally:
            done.set()
    for client in clients:
        client.result()
    return Counter(map(str, seen))


def tally_of_reloads(seen):
    return tally({"reloaded": seen.total() - seen[str(X["X"].tolist())]}, reloaded=seen.total())
