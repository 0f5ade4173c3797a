"""Seeded pipelines that know their own truth, and a comparison of tensorhop's picture with it.

Every tensor is X or Y, and a pipeline's have one shape. Each caller writes down where its values came from and how
long it waited, by its own clock, for every request.
"""

import json
import random
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from textwrap import indent

import numpy as np
from tritonclient.utils import InferenceServerException

from tests.support.repository import DECOUPLED, ON_CPU, Repository
from tests.support.tapped import statistics

TENSORS = {"X": ("FP32", [-1, 16])}, {"Y": ("FP32", [-1, 16])}
LEAVES = {"tiny": 2, "small": 5, "medium": 12, "large": 28, "echo": 3}  # with their milliseconds
# The shared groups, each with its steps in order.
GROUPS = {"pair": ["small", "tiny"], "nest": ["medium", "pair//small", "pair//tiny"], "relay": ["tiny", "echo"]}
GROUPS |= {"picky": ["fussy", "tiny"], "choosy": ["small", "fussy", "tiny"]}
ENSEMBLES = {name: GROUPS[name] for name in ("pair", "picky", "choosy")} | {"nest": ["medium", "pair"]}
TOLERANCE = 0.03

_HELPERS = """
def note(*fact):
    FACTS.append(fact)

def write(pipeline):
    with open(os.path.join(os.path.dirname(__file__), "..", "..", "..", pipeline + ".truth"), "a") as file:
        file.write(json.dumps(FACTS) + "\\n")
    FACTS.clear()

def request_for(step, model, value):
    note("wire", value[1], step + " in")
    note("call", model)
    return bls(model, pb_utils.Tensor("X", value[0]), parameters={"quick": QUICK[0] == step})

def result(step, response):
    if response.has_error():
        note("error", step)
    return first(response).as_numpy(), step + " out"

def call(step, model, value):
    request = request_for(step, model, value)
    began, response = time.perf_counter(), request.exec()
    note("time", step, time.perf_counter() - began)
    return result(step, response)

async def timed(step, future):
    response = await future
    return result(step, response), time.perf_counter(), step

def work(ms):
    began = time.perf_counter()
    time.sleep(ms / 1000)
    note("time", "code", time.perf_counter() - began)

def made(array, *values):
    for value in values:
        note("wire", value[1], "code")
    return array, "code"

FACTS, QUICK = [], [None]
"""


def write_shared(repository):
    for name, ms in LEAVES.items():
        _leaf(repository, name, ms, "x" if name == "echo" else f"x * 1.01 + {ms}")
    _leaf(repository, "fussy", 2, "x + 7", "self.n += 1\nif self.n % 4 == 0:\n    raise ValueError('one in four')\n")
    for name, steps in ENSEMBLES.items():
        repository.ensemble(name, steps, *TENSORS)
    body = 'y = first(bls("tiny", get(request)).exec())\nreturn first(bls("echo", renamed(y)).exec())'
    repository.model("relay", body, *TENSORS)
    code = """
        class TritonPythonModel:
            def execute(self, requests):
                for request in requests:
                    sender, x = request.get_response_sender(), get(request).as_numpy()
                    for n in range(3):
                        time.sleep(0.004)
                        sender.send(respond(tensor("Y", x + n + 1)))
                    sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
    """
    repository.source("streamer", code, *TENSORS, ON_CPU + DECOUPLED)


def _leaf(repository, name, ms, result, first="", last=""):
    body = (
        f"{first}x, began = get(request).as_numpy(), time.perf_counter()\n"
        f"time.sleep({ms} / (1500 if json.loads(request.parameters()).get('quick') else 1000))\n"
        f"{last}return tensor('Y', {result})"
    )
    repository.model(name, body, *TENSORS, init="self.n = 0")


class Generated:
    """Writes one pipeline, which needs the models of `write_shared`."""

    def __init__(self, repository: Repository, seed: int, name=None, parts=None):
        self.name, self._random, self._turns = name or f"p{seed}", random.Random(seed), Counter()
        self._truth = repository.path.parent / f"{self.name}.truth"
        self.kind = "caller" if parts else {5: "ensemble", 2: "batch"}.get(seed % 8, "caller")
        self.is_blank = seed % 4 == 3  # Its client sends zeros, as load generators can.
        self._rows = 256 if seed % 3 == 0 else 1  # so many that a sample leaves out the second element
        self.sent = self.failed = 0
        if self.kind == "ensemble":
            self._write_ensemble(repository)
        elif self.kind == "batch":
            self._write_batch(repository)
        else:
            self._write_caller(repository, parts or self._random.randint(2, 5))

    def _step(self, model):
        self._turns[model] += 1
        return f'"{model}{f"#{self._turns[model]}" if self._turns[model] > 1 else ""}", "{model}"'

    def _call(self, model=None):
        return f"v = call({self._step(model or self._random.choice(list(LEAVES)))}, v)\n"

    def _part(self):
        draw = self._random
        one, other = draw.sample(["tiny", "medium", "large"], 2)
        kinds = {
            "call": self._call,
            "copy": lambda: "v = v[0].copy(), v[1]\n" + self._call(),
            "transform": lambda: "v = made(v[0] * 0.5 + 1, v)\n" + self._call(),
            "in place": lambda: "v[0][:] += 1\nv = made(v[0], v)\n" + self._call(),
            "touched copy": lambda: "v = made(v[0].copy(), v)\nv[0][0, 1] += 1\n" + self._call(),
            "touched in place": lambda: "v[0][0, 1] += 1\nv = made(v[0], v)\n" + self._call(),
            "work": lambda: self._call() + f"work({draw.choice([8, 20])})\n",
            "branch": lambda: (
                f"if self.random.random() < {draw.choice([0.1, 0.3, 0.5])}:\n    {self._call(one)}"
                + (f"else:\n    {self._call(other)}" if draw.random() < 0.6 else "")
            ),
            "loop": lambda: (
                f"for _ in range({draw.choice(['2', '3', 'self.random.randint(1, 4)'])}):\n"
                + indent("".join(map(self._call, draw.sample(["tiny", "small"], draw.randint(1, 2)))), "    ")
            ),
            "parallel": lambda: (
                f"began, steps = time.perf_counter(), [({self._step(one)}), ({self._step(other)})]\n"
                "done = await asyncio.gather(*[timed(s, request_for(s, m, v).async_exec()) for s, m in steps])\n"
                'note("time", max(done, key=lambda one: one[1])[2], time.perf_counter() - began)\n'
                "v = made(done[0][0][0] + done[1][0][0] + 1, done[0][0], done[1][0])\n"
            ),
            "overlap": lambda: (
                f"began, (step, model) = time.perf_counter(), ({self._step('large')})\n"
                "future = request_for(step, model, v).async_exec()\ntime.sleep(0.012)\n"
                'v = result(step, await future)\nnote("time", step, time.perf_counter() - began)\n'
            ),
            "stream": lambda: (
                f"began, (step, model) = time.perf_counter(), ({self._step('streamer')})\n"
                "stream = request_for(step, model, v).exec(decoupled=True)\n"
                "got = [result(step, response) for response in stream if response.output_tensors()]\n"
                'note("time", step, time.perf_counter() - began)\nv = made(sum(one[0] for one in got), got[0])\n'
            ),
            "group": lambda: self._call(draw.choice(["pair", "nest", "relay"])),
            "failure": lambda: self._call(draw.choice(["fussy", "picky", "choosy"])),
            "handled": lambda: f"try:\n    {self._call('fussy')}except pb_utils.TritonModelException:\n    pass\n",
        }
        return kinds[draw.choice(list(kinds))]()

    def _write_caller(self, repository, parts):
        body = "".join(self._part() for _ in range(parts))
        code = f"""{_HELPERS}
class TritonPythonModel:
    random = __import__("random").Random(1)

    async def execute(self, requests):
        QUICK[0] = json.loads(requests[0].parameters()).get("quick")
        try:
            v = get(requests[0]).as_numpy(), "client"
{indent(body, " " * 12)}
            note("wire", v[1], "client")
            return [respond(tensor("Y", v[0]))]
        finally:
            write("{self.name}")
"""
        repository.source(self.name, code, *TENSORS)

    def _write_batch(self, repository):
        code = f"""{_HELPERS}
class TritonPythonModel:
    def execute(self, requests):
        v = made(np.concatenate([get(request).as_numpy()[0] for request in requests]) * 3 + 1, (None, "client"))
{indent(self._call("medium") + self._call(), " " * 8)}
        made(None, v)
        note("wire", "code", "client")
        note("batch", len(requests))
        write("{self.name}")
        return [respond(tensor("Y", v[0][None, n : n + 1] + 1)) for n in range(len(requests))]
"""
        batching = "max_batch_size: 4\ndynamic_batching { max_queue_delay_microseconds: 5000 }\n"
        repository.source(self.name, code, *TENSORS, ON_CPU + batching)

    def _write_ensemble(self, repository):
        """Its steps are its own, since without the tap nothing tells apart two ensembles that have the same."""
        a, b, inner = (f"{self.name}_{part}" for part in ("a", "b", "inner"))
        for name in a, b:
            fact = f"json.dumps([['own', {name!r}, time.perf_counter() - began]])"
            log = f"open({str(self._truth)!r}, 'a').write({fact} + '\\n')\n"
            _leaf(repository, name, self._random.choice([4, 10, 20]), "x + 1", last=log)
        repository.ensemble(inner, [b], *TENSORS)
        repository.ensemble(self.name, [a, inner, a], *TENSORS)
        self._chain = ["client", a, f"{inner}//{b}", f"{a}#2", "client"]

    def send(self, triton, requests, **parameters):
        def one(number):
            shape = (1, 1, 16) if self.kind == "batch" else (self._rows, 16)
            data = np.zeros(shape) if self.is_blank else np.random.default_rng(number).random(shape)
            try:
                triton.infer(self.name, {"X": data.astype(np.float32)}, f"{self.name}-{number}", parameters=parameters)
            except InferenceServerException as error:
                assert "one in four" in str(error), error
                return 1
            return 0

        with ThreadPoolExecutor(3 if self.kind == "batch" else 1) as pool:
            self.failed += sum(pool.map(one, range(self.sent, self.sent + requests)))
        self.sent += requests

    def facts(self):
        """Of each execute."""
        return [json.loads(line) for line in self._truth.read_text().splitlines()]

    def flaws(self, picture, graph, statistics):
        """Where the answers differ from the truth.

        A model cannot time all of its own code. That has at least the time that the model did measure, and at most
        what Triton's `statistics` leave for it.
        """
        self._executing = {
            model: (own["compute_infer"]["ns"] + own["fail"]["ns"]) / 1e9 for model, own in statistics.items()
        }
        if picture is None or picture["requests"] != self.sent or not picture["steps"]:
            return [f"{self.sent} requests were sent, and it has {picture and picture['requests']}"]
        steps = {step["id"]: step for step in picture["steps"] + picture["groups"]}
        check = self._ensemble_flaws if self.kind == "ensemble" else self._caller_flaws
        return [f"{self.name}: {flaw}" for flaw in check(picture, steps, graph)]

    def _wire_flaws(self, picture, steps, true, needed):
        def end(step):
            return "client" if step is None else "code" if steps[step]["is_caller"] else step

        drawn = {(end(wire["source"]), end(wire["target"])): wire for wire in picture["wires"]}
        for ends, wire in drawn.items():
            if ends not in true and wire["certainty"] != "possible":
                yield f"the wire {ends} is false"
            if (wire["dtype"], wire["shape"][-1]) != ("FP32", 16):
                yield f"the wire {ends} is {wire['dtype']}{wire['shape']}"
        for source, target in needed - drawn.keys():
            # Where the contents do not tell, it may be drawn as unknown.
            if drawn.get(("code", target), {}).get("certainty") != "possible" and target != "code":
                yield f"the wire {source, target} is missing"

    def _ensemble_flaws(self, picture, steps, graph):
        true = set(pairwise(self._chain))
        yield from self._wire_flaws(picture, steps, true, true)
        own, drawn = Counter(), Counter()
        for ((_, model, seconds),) in self.facts():
            own[model] += seconds
        for step in picture["steps"]:
            drawn[step["model"]] += step["phases"].get("own", 0)
        own = {m: min(max(drawn[m] * self.sent / 1e9, own[m]), self._executing[m]) for m in own}
        yield from _share_flaws(Counter(own), drawn)
        calls = [
            edge["calls"]
            for edge in graph["edges"]
            if (edge["ensemble"] or "").startswith(self.name + "_") or edge["ensemble"] == self.name
        ]
        if calls != [self.sent] * 4:
            yield f"its edges have {calls} calls"

    def _caller_flaws(self, picture, steps, graph):
        wires, calls, spent, having, errors = Counter(), Counter(), Counter(), Counter(), Counter()
        for facts in self.facts():
            requests = next((fact[1] for fact in facts if fact[0] == "batch"), 1)
            having.update(dict.fromkeys({fact[1] for fact in facts if fact[0] == "time"} - {"code"}, requests))
            for kind, *fields in facts:
                if kind == "wire":
                    wires[_inner(fields[0], -1), _inner(fields[1], 0)] += 1
                elif kind == "time":
                    spent[fields[0]] += requests * fields[1]
                elif kind != "batch":
                    (calls if kind == "call" else errors)[fields[0]] += 1
            having.update(
                {fact[2][:-3] for fact in facts if fact[0] == "wire" and fact[2].endswith(" in")}
                - {f[1] for f in facts if f[0] == "time"}
            )
        # Where a step's span came too late, a wire ends at its ensemble.
        true = {*wires, *((source, target.partition("//")[0]) for source, target in wires)}
        for step in having:
            inner = [f"{step}//{part}" for part in GROUPS.get(step.partition("#")[0], ())]
            true.update(pairwise(inner))
        # A rare way may have had no recorded request.
        yield from self._wire_flaws(
            picture, steps, true, {ends for ends, count in wires.items() if count > 0.2 * self.sent}
        )
        edges = {edge["target"]: edge["calls"] for edge in graph["edges"] if edge["source"] == self.name}
        if edges != calls:
            yield f"its edges have {edges} calls, and it made {dict(calls)}"
        for step, requests in having.items():
            if abs((share := steps.get(step, {}).get("share_of_requests", 0)) - requests / self.sent) > TOLERANCE:
                yield f"{step} is in {share:.1%} of requests, and was in {requests / self.sent:.1%}"
        drawn, drawn_errors = Counter(), Counter()
        for name, step in steps.items():
            top = "code" if step["model"] == self.name else name.partition("/")[0]
            drawn[top] += sum(ns for phase, ns in step["phases"].items() if top != "code" or phase == "own")
            drawn_errors[top] += step["errors"]
        # Beside its work, a caller's code has the moments between its calls, of which only the longer are drawn.
        most = self._executing[self.name] - sum(seconds for step, seconds in spent.items() if step != "code")
        spent["code"] = min(max(drawn["code"] * self.sent / 1e9, spent["code"]), most)
        yield from _share_flaws(spent, drawn)
        if +drawn_errors != errors:
            yield f"its errors are {dict(+drawn_errors)}, and were {dict(errors)}"


def _inner(end, index):
    """Of a group, the step that takes its input or gives its output."""
    step = end.partition(" ")[0]
    parts = GROUPS.get(step.partition("#")[0])
    return f"{step}//{parts[index]}" if parts else step


def _share_flaws(true, drawn):
    for step in true.keys() | drawn.keys():
        shares = [times[step] / (sum(times.values()) or 1) for times in (drawn, true)]
        if abs(shares[0] - shares[1]) > TOLERANCE:
            yield f"{step} has {shares[0]:.1%} of the time, and had {shares[1]:.1%}"


def send_to_all(triton, pipelines, requests):
    with ThreadPoolExecutor(len(pipelines)) as pool:
        list(pool.map(lambda pipeline: pipeline.send(triton, requests), pipelines))


def flaws_in(service, triton, pipelines):
    pictures = defaultdict(lambda: None, {row["model"]: row for row in service.get("/api/v1/pipelines")["pipelines"]})
    graph, counted = service.get("/api/v1/graph"), statistics(triton)
    flaws = [flaw for pipeline in pipelines for flaw in pipeline.flaws(pictures[pipeline.name], graph, counted)]
    return [*flaws, *_shared_edge_flaws(pipelines, graph)]


def _shared_edge_flaws(pipelines, graph):
    noted = Counter(
        (fact[0], fact[1].partition("#")[0])
        for pipeline in pipelines
        for facts in pipeline.facts()
        for fact in facts
        if fact[0] in ("call", "error")
    )
    noted["call", "pair"] += noted["call", "nest"]
    for name, steps in ENSEMBLES.items():
        true = {
            step: noted["call", name] - noted["error", name] * ("fussy" in steps[:n]) for n, step in enumerate(steps)
        }
        drawn = {edge["target"]: edge["calls"] for edge in graph["edges"] if edge["ensemble"] == name}
        if drawn != true:
            yield f"{name}: its edges have {drawn} calls, and had {true}"
