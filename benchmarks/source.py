"""What following a model's source costs the collector: on the corpus, and on files that reach the limits."""

import ast
import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

from tensorhop.common.model_files import MAX_FILE_BYTES, ModelFiles
from tensorhop.source.interpreter import Interpreter
from tensorhop.source.machine import TooLarge
from tensorhop.source.positions import Site
from tensorhop.source.sources import Sources
from tensorhop.source.watch import ORIGIN, UPLOAD, Watch
from tests.support.marked import model

_CORPUS = Path(__file__).parent.parent / "tests" / "corpus"
_ROLES = {"cpu": ORIGIN, "as_numpy": ORIGIN, "to": UPLOAD, "cuda": UPLOAD}
_TRIP = "h = x.cpu().numpy()\nself.up(h)\n"


def _follow(repository: Path, name: str) -> tuple[float, float]:
    """CPU seconds, and the seconds that Python takes to compile it."""
    began = time.thread_time()
    sources = Sources(ModelFiles(f"{repository}/"), [str(Path(name).parent)])
    file = sources.file(name)
    assert file is not None
    calls = [(_ROLES.get(getattr(node.func, "attr", "")), node) for node in file.parents if isinstance(node, ast.Call)]
    watch = Watch(sources, [(role, Site((node,), False)) for role, node in calls if role])
    try:
        Interpreter(sources, watch).serve(name)
    except TooLarge:
        pass
    followed = time.thread_time()
    compile(file.text, name, "exec")
    return followed - began, time.thread_time() - followed


def _print(title: str, repository: Path, names: list[str]) -> None:
    total, compiling = (statistics.median(part) for part in zip(*(_follow(repository, n) for n in names), strict=True))
    tracemalloc.start()
    _follow(repository, names[0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"  {title:34}{1000 * total:9.0f}{total / compiling:9.0f}{peak / 1e6:9.1f}")


def run(rounds: int) -> None:
    print("CPU ms; as a multiple of compiling the file; peak MB")
    _print("a corpus model, median", _CORPUS, [str(path.relative_to(_CORPUS)) for path in _CORPUS.glob("*/1/model.py")])
    line = "h = np.clip(h * 2, 0, frames.shape[0])\n"
    nested = "".join(" " * depth + f"for row{depth} in h:\n" for depth in range(19)) + " " * 19 + "h = h + 1"
    largest = line * (MAX_FILE_BYTES // (len(line) + 8) - 20)
    with tempfile.TemporaryDirectory() as scratch:
        for title, body in (("the largest file that is read", largest), ("loops nested 19 deep", nested)):
            Path(scratch, "model.py").write_text(model(_TRIP + body))
            _print(title, Path(scratch), ["model.py"] * min(rounds, 3))
