"""The source analysis, on source alone. Each case is also really run, so its label cannot be wrong."""

import json
import subprocess
import tracemalloc
from pathlib import Path

import pytest

import tensorhop
from tensorhop.common.model_files import ModelFiles
from tensorhop.source import machine, sources
from tensorhop.source.flow import DataFlow
from tensorhop.source.positions import Frame
from tensorhop.source.watch import ORIGIN, SEND, UPLOAD
from tests.support.machine import clean_environment, stub_pythons
from tests.support.marked import FOLDER, MODEL, Run, model

DOWN = "h = x.cpu().numpy()\n"
HELPERS = """
import asyncio, collections, contextlib, copy, dataclasses, functools, itertools, queue, threading, typing
from concurrent.futures import ThreadPoolExecutor

def down(tensor):
    return tensor.detach().cpu().numpy()
def pair(a, b):
    return a, b
def rows(array):
    for row in array:
        yield row * 2
def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper
@logged
@torch.no_grad()
def second(a, b=None):
    return b
def moved(value):
    if isinstance(value, dict):
        return {key: moved(item) for key, item in value.items()}
    return value.cpu()
@contextlib.contextmanager
def holding(value):
    yield value
@dataclasses.dataclass
class Parts:
    a: object
    b: object
Both = collections.namedtuple("Both", "a b")
class Box:
    def __init__(self, a, b):
        self.a, self._b = a, b
    @property
    def b(self):
        return self._b
    def __getitem__(self, _):
        return self._b
class Child(Box):
    def __init__(self, a, b):
        super().__init__(b, a)
class Worker(threading.Thread):
    def __init__(self, x):
        super().__init__()
        self.x = x
    def run(self):
        (self.x.cpu() + 1).cuda()
class Layer(torch.nn.Module):
    def __init__(self, keeps):
        self.keeps = keeps
    def forward(self, value):
        host = value.cpu()
        return (host + 1 if self.keeps else torch.zeros(host.shape)).cuda()
"""
# In each, {} is `h`, which was downloaded, for a round trip; and `frames`, which was not, for its twin.
TWINS = {
    "through a library": "self.up(np.stack([cv2.GaussianBlur(m, (3, 3), 0) for m in {}]))",
    "rebinding": "y = h\ny = {}\nself.up(y)",
    "tuple positions": "a, b = pair(h, {})\nself.up(b)",
    "a swap": "a, b = {}, h\na, b = b, a\nself.up(b)",
    "a starred target": "*a, b = h, h, {}\nself.up(b)",
    "dict keys": "d = {{'a': h, 'b': {}}}\nself.up(d['b'])",
    "a stored key": "d = dict(a=h, b=h)\nd['b'] = {}\nself.up(d.get('b'))",
    "dict items": "d = {{k: v * 2 for k, v in {{'a': h, 'b': {}}}.items()}}\nself.up(d['b'])",
    "a defaultdict": "d = collections.defaultdict(list)\nd[0].append(h)\nd[1].append({})\nself.up(np.stack(d[1]))",
    "append": "a, b = [], []\nfor m in range(2):\n    a.append(h)\n    b.append({})\nself.up(np.stack(b))",
    "append on a test of the data": "a = []\nfor m in {}:\n    if m > 0:\n        a.append(m)\nself.up(np.stack(a))",
    "an alias": "a = []\nb = a\nb += [{}]\nself.up(a[0])",
    "a slice of a list": "a = [h, {}, frames]\nself.up(np.stack(a[1:]))",
    "zip": "for a, b in zip(h, {}):\n    self.up(b)",
    "enumerate": "for n, a in enumerate(h):\n    self.up({}[n])",
    "columns": "a, b = zip(*[(m, {}) for m in h])\nself.up(np.stack(b))",
    "a filter": "a = [m for m in {} if m > 0]\nfor m in a:\n    self.up(m)",
    "the best so far": "a = None\nfor m in {}:\n    if a is None or m > a:\n        a = m\nself.up(a)",
    "nested loops": "a = []\nfor m in {}:\n    for n in m:\n        if not n < 0:\n            continue\n"
    "        a.append(n)\nself.up(np.stack(a))",
    "a skip": "a = []\nfor m in {}:\n  if not len(m):\n    continue\n  a.append(m)\nself.up(np.stack(a))",
    "a blank array, in parts": "a = np.zeros(4)\nfor n in range(2):\n    a[n] = {}\nself.up(a[1:])",
    "jobs": "a = [dict() for _ in h]\nfor job in a:\n    job['y'] = {}\nself.up(np.stack([job['y'] for job in a]))",
    "an early return": "a = {}\nif not len(a):\n    return None\nself.up(a)",
    "a queue": "q = queue.Queue()\nq.put({})\nself.up(q.get())",
    "item assignment": "a = np.zeros(h.shape)\na[0] = {}\nself.up(a)",
    "a view": "a = np.zeros(4)\nb = a.reshape(2, 2)\nb[1:] = {}\nself.up(a)",
    "a buffer that is filled again": "a = np.zeros(4)\na[:] = h\na[...] = {}\nself.up(a)",
    "out=": "a = h.copy()\nnp.clip({}, 0, 1, out=a)\nself.up(a)",
    "copyto": "a = np.zeros(4)\nnp.copyto(a, {})\nself.up(a)",
    "in place": "a = np.zeros(4)\na += {}\nself.up(a)",
    "drawing": "a = np.zeros(4)\ncv2.rectangle(a, {}[0], 1)\nself.up(a)",
    "a sum in a loop": "a = 0\nfor m in h:\n    a = a + {}\nself.up(a)",
    "a later turn": "a = b = c = frames\nfor _ in range(4):\n    self.up(c)\n    c, b, a = b, a, {}",
    "a while loop": "a, n = frames, 0\nwhile n < 2:\n    self.up(a)\n    a = {}\n    n += 1",
    "shapes": "self.up({}.reshape(h.shape[0], len(h)).astype(h.dtype) + np.zeros_like(h))",
    "a length that was read back": "n = h.argmax()\nself.up(cv2.resize({}[:, :n], (n, n)) + torch.randint_like(h, 5))",
    "a branch on the data": "if h.max() > 0:\n    self.up({})",
    "a constant flag": "def choose(a, b, first=True):\n    return a if first else b\nself.up(choose(h, {}, False))",
    "an attribute": "self.a, self.b = h, {}\nself.up(self.b)",
    "a dataclass": "self.up(Parts(h, b={}).b)",
    "a named tuple": "a, b = Both(h, {})\nself.up(b)",
    "a property": "self.up(Box(h, {}).b)",
    "a base class": "self.up(Child({}, h)[0])",
    "a generator": "for m in rows({}):\n    self.up(m)",
    "a generator expression": "list(self.up(m) for m in {})",
    "decorators": "self.up(second(h, b={}))",
    "a closure": "def later():\n    return a\na = {}\nself.up(later())",
    "nonlocal": "a = h\ndef put():\n    nonlocal a\n    a = {}\nput()\nself.up(a)",
    "a partial": "self.up(functools.partial(second, h)({}))",
    "map": "list(map(self.up, [{}]))",
    "a pool": "with ThreadPoolExecutor() as pool:\n    self.up(pool.submit(second, h, {}).result())",
    "a context manager": "with holding({}) as a:\n    self.up(a)",
    "try": "try:\n    a = {} * 2\nexcept ValueError:\n    a = frames\nself.up(a)",
    "a GPU buffer": "x[:] = torch.from_numpy({})",
    "copy_": "x.copy_(torch.from_numpy({}))",
    "device=": "torch.as_tensor({}, device=self.device)",
    "a chain over lines": "(torch\n    .from_numpy({})\n    .cuda()\n)",
    "logging": "print(h, frames)\ncv2.imwrite('a.png', h)\nself.up({})",
}
INNOCENT = {
    "mini-batches": """
        parts = []
        for start in range(0, len(frames), 1):
            chunk = (frames[start:start + 2] - 0.45) / 0.22
            parts.append(self.net(self.up(chunk)).cpu().numpy())
        """,
    "fresh noise": "preview = x.cpu().numpy()\nx = x + torch.randn(x.shape).to(self.device)",
    "a name bound again": "for _ in range(2):\n    y = self.up(frames)\n    y = y.cpu()",
    "the last request's": "old, self.last = self.last, down(x)\nself.up(old)",
    "a layer that makes something new": "torch.nn.Sequential(self.net, Layer(False))(x)",
    "a dict that a helper moves": "moved({'a': x})\nself.up(frames)",
}
GUILTY = {
    "on one line": "x = torch.clamp(x.cpu(), 0, 6).to(self.device)",
    "the next turn": "h = frames\nfor _ in range(3):\n    h = down(self.net(self.up(h)))",
    "only in a branch": "h = frames\nif self.flag:\n    h = down(x)\nself.up(h)",
    "masked": DOWN + "for n in range(2):\n    h[n] = 0\nself.up(h)",
    "into a buffer": "a = torch.empty(4)\na.copy_(x)\na.cuda()",
    "in a module": "Layer(True).to(self.device)(x)",
    "in a layer that a library calls": "torch.nn.Sequential(self.net, Layer(True))(x)",
    "by a recursive helper": "self.up(moved({'a': x})['a'])",
    "in a thread": "t = threading.Thread(target=lambda y: self.up(down(y)), args=(x,))\nt.start()\nt.join()",
    "in a worker": "t = Worker(x)\nt.start()\nt.join()",
    "in a comprehension": "[self.up(m) for m in [t.cpu() for t in (x, x)]]",
    "awaited": "async def go():\n    return down(x)\nasync def main():\n    self.up(await go())\nasyncio.run(main())",
}
UNKNOWN = {
    "a part of what a library joined": DOWN + "self.up(np.stack([h, frames])[1])",
    "one of a library's results": DOWN + "_, other = np.broadcast_arrays(h, frames)\nself.up(other)",
    "a setting chooses": DOWN + "self.up(h if self.flag else frames)",
    "a setting adds it": DOWN + "a = [frames]\nif self.flag:\n    a.append(h)\nself.up(np.stack(a))",
    "eval": DOWN + "self.up(eval('h'))",
    "a method by name": DOWN + "self.h = h\nself.up(getattr(self, 'hh'[:1]))",
    "a key that is computed": DOWN + "self.up({'a': h, 'b': frames}['ab'[0]])",
    "another part of a buffer": "for n in range(2):\n    frames[n:n + 1] = down(self.up(frames[n:n + 1]))",
    "a buffer that a loop fills again": DOWN + "for n in range(2):\n    h[n] = frames[n]\nself.up(h)",
    "a part that is written over": DOWN + "n = len(frames)\nh[:n] = frames\nself.up(h[:n])",
    "a setting replaces it in a loop": DOWN + "for _ in range(2):\n    if self.flag:\n        h = frames\nself.up(h)",
    "only after one turn": DOWN + "for _ in range(2):\n    a, h = h, frames\nself.up(a)",
    "a copy of a dict": DOWN + "self.up(copy.copy({'a': h, 'b': frames})['b'])",
    "pairs from itertools": DOWN + "for a, b in itertools.zip_longest(h, frames):\n    self.up(b)",
    "a setting adds it, after a test of the data": DOWN
    + "if len(h):\n    pass\nif self.flag:\n    frames += h\nself.up(frames)",
    "a file": DOWN + "np.save('a', h)\nself.up(np.load('a'))",
    "a library's effect": DOWN + "a = np.zeros(4)\ncv2.unheard_of(h, a)\nself.up(a)",
    "a library's memory": DOWN + "self.net.step(h)\nself.up(self.net.state())",
    "a thread's result": "a = []\nt = threading.Thread(target=lambda: down(x))\nt.start()\nt.join()\nself.up(frames)",
}


def run(tmp_path, body, **options):
    return Run(tmp_path, model(body, HELPERS, "self.last = np.zeros(4)"), **options)


def outcomes(tmp_path, body):
    return {(answer.reaches, truth) for answer, truth in run(tmp_path, body).answers()}


@pytest.mark.parametrize("name", TWINS)
def test_a_trip_is_traced_and_its_twin_is_excluded(tmp_path, name):
    assert outcomes(tmp_path / "trip", DOWN + TWINS[name].format("h")) == {(True, True)}
    assert outcomes(tmp_path / "twin", DOWN + TWINS[name].format("frames")) == {(False, False)}


@pytest.mark.parametrize("name", INNOCENT)
def test_a_download_before_an_upload_is_no_trip(tmp_path, name):
    assert outcomes(tmp_path, INNOCENT[name]) == {(False, False)}


@pytest.mark.parametrize("name", GUILTY)
def test_a_trip_is_traced(tmp_path, name):
    assert outcomes(tmp_path, GUILTY[name]) == {(True, True)}


@pytest.mark.parametrize("name", UNKNOWN)
def test_what_cannot_be_resolved_is_unknown(tmp_path, name):
    assert {reaches for reaches, _ in outcomes(tmp_path, UNKNOWN[name])} == {None}


def test_calls_of_one_helper_are_told_apart_and_the_gpu_ends_a_dependency(tmp_path):
    found = run(tmp_path, "a = down(x)\nb = down(x)\ny = self.up(a)\nc = down(y)\nself.up(c)").answers()
    assert [(answer.reaches, truth) for answer, truth in found] == [(t, t) for t in (True, False, False, False, True)]


def test_an_index_only_steers(tmp_path):
    ((crop, _),) = run(tmp_path / "a", DOWN + "self.up(np.stack([frames[a:b] for a, b in h]))").answers()
    ((data, _),) = run(tmp_path / "b", DOWN + "self.up(np.stack([h[a:b] for a, b in h]))").answers()
    assert [(answer.reaches, answer.steers) for answer in (crop, data)] == [(True, True), (True, False)]


def test_downloads_in_a_loop_are_gathered_only_if_all_of_them_return(tmp_path):
    loop = "a = []\nfor _ in range(2):\n    h = down(x)\n    a.append(h)\n"
    found = [run(tmp_path / last, f"{loop}self.up(np.stack({last}))").answers() for last in "ah"]
    assert [answer.gathered for ((answer, _),) in found] == [True, False]


def test_a_read_is_followed_to_the_tensor_that_is_built_from_it(tmp_path):
    found = run(tmp_path, "pb.Tensor('A', np.clip(frames, 0, 1))\npb.Tensor('B', np.zeros(frames.shape))")
    assert [(answer.reaches, truth) for answer, truth in found.answers("read", SEND)] == [(True, True), (False, False)]


@pytest.mark.parametrize(
    "imported",
    ["import tools.host\nup = tools.host.up", "from tools import host as t\nup = t.up", "from tools import *"],
)
def test_sibling_modules_are_followed_and_the_way_is_told(tmp_path, imported):
    files = {
        "model.py": model("maps = x.cpu().numpy()\nother = frames * 2\nup(other, maps)", imported),
        "tools/__init__.py": "from .host import up",
        "tools/host.py": """\
            import cv2, torch
            def up(unused, array):
                array = cv2.GaussianBlur(array, (3, 3), 0)
                return torch.from_numpy(array).cuda()
            """,
    }
    ((answer, _),) = Run(tmp_path, files).answers()
    assert (answer.reaches, answer.way.variable, answer.way.calls) == (True, "maps", ("cv2.GaussianBlur",))
    assert [code for _, code in answer.way.path] == [
        "maps = x.cpu().numpy()",
        "up(other, maps)",
        "array = cv2.GaussianBlur(array, (3, 3), 0)",
        "return torch.from_numpy(array).cuda()",
    ]
    assert (answer.way.start, answer.way.end) == (answer.way.path[0][0], answer.way.path[1][0])


@pytest.mark.parametrize("python", stub_pythons(), ids=lambda path: Path(path).parent.parent.name)
def test_every_python_gives_the_same_answers(tmp_path, python):
    two_on_a_line = "a, b = x.cpu(), x.cpu(); self.up(b), self.up(frames)"
    bodies = [two_on_a_line, *GUILTY.values(), *(DOWN + body.format("h") for body in TWINS.values())]
    script = """if True:
        import json, sys
        from tests.support.marked import Run
        runs = [Run(f"{sys.argv[1]}/{number}", text) for number, text in enumerate(json.load(sys.stdin))]
        json.dump([[(answer.reaches, truth) for answer, truth in run.answers()] for run in runs], sys.stderr)
        """
    env = clean_environment({"PYTHONPATH": f"{Path(tensorhop.__file__).parent.parent}:{Path(__file__).parents[2]}"})
    texts = json.dumps([model(body, HELPERS) for body in bodies])
    done = subprocess.run([python, "-c", script, tmp_path], input=texts, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stderr)
    assert found[0] == [[False, False], [True, True], [False, False], [False, False]]
    assert [body for body, pairs in zip(bodies, found, strict=True) if not pairs or any(a != t for a, t in pairs)] == []


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: path.write_text("def ("),
        lambda path: path.write_bytes(b"\xff\xfe\x00"),
        lambda path: path.write_text("\n" * 7 + path.read_text()),
        lambda path: path.write_text(path.read_text() + "A = 1\n" * 10**6),
        lambda path: path.write_text(path.read_text() + "A = " + "+1" * 20_000),
        lambda path: path.write_text(path.read_text() + "\n" + "        if self.flag: pass\n" * 20 + "".join(
            " " * (8 + n) + f"for a{n} in h:\n" for n in range(19)) + " " * 27 + "h = h + 1"),
    ],
    ids=["missing", "unparsable", "not text", "changed", "huge", "generated", "endless"],
)  # fmt: skip
def test_a_file_that_cannot_be_followed_is_unknown_in_bounded_memory(tmp_path, damage, monkeypatch):
    monkeypatch.setattr(machine, "MAX_STEPS", machine.MAX_STEPS // 10)
    (pair,) = (found := Run(tmp_path, model(DOWN + "self.up(h)"))).truth
    damage(tmp_path / MODEL)
    flow = DataFlow(sources.Sources(ModelFiles(found.folder), [FOLDER]), MODEL)
    tracemalloc.start()
    flow.watch([(ORIGIN, pair[0]), pair[1:]])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert flow.answer(*pair).reaches is None and flow.rewrite(pair[0]) is None
    assert peak < 20 * 2**20


def test_a_file_is_held_as_it_was_loaded(tmp_path):
    (pair,) = (found := Run(tmp_path, model(DOWN + "self.up(h)"))).truth
    held = ModelFiles(found.folder)
    held.hold(MODEL)
    (tmp_path / MODEL).write_text("")
    flow = DataFlow(sources.Sources(held, [FOLDER]), MODEL)
    flow.watch([(ORIGIN, pair[0]), pair[1:]])
    assert flow.answer(*pair).reaches


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("import numpy as np", "# coding: latin-1").encode("latin-1"),
        lambda text: text.replace("    ", "\t").encode(),
    ],
    ids=["crlf", "bom", "latin-1", "tabs"],
)
def test_a_file_gives_the_same_however_it_was_saved(tmp_path, save):
    (tmp_path / FOLDER).mkdir(parents=True)
    (tmp_path / MODEL).write_bytes(save(model("größe = 'é'; h = x.cpu()\nself.up(h)")))
    ((answer, _),) = Run(tmp_path, {}).answers()
    assert (answer.reaches, answer.way.path[0][1]) == (True, "größe = 'é'; h = x.cpu()")


def test_no_frames_are_unknown(tmp_path):
    flow = DataFlow(sources.Sources(ModelFiles(str(tmp_path)), []), MODEL)
    flow.watch([(ORIGIN, ()), (UPLOAD, (Frame("gone.py", 3),))])
    assert flow.answer((), UPLOAD, (Frame("gone.py", 3),)).reaches is None
