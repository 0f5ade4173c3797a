"""Model-labelled pipelines that are limited in different ways, each with its true bottleneck.

Most sleep, and so give the same figures on a busy machine. Those that compute need it to themselves.
"""

import os
from collections.abc import Callable
from typing import NamedTuple

from tests.support import native
from tests.support.repository import ON_CPU, ON_GPU, Repository

Write = Callable[[Repository], None]
_ANSWER = 'return renamed(get(request), "Y")'
_CORES = len(os.sched_getaffinity(0))
_MATRIX = 'M = np.ones((700, 700), "f")'


class Case(NamedTuple):
    """Clients call `top`, and `other` if there is one."""

    write: Write
    clients: int
    model: str
    limit: str = "instances"
    needs: str = "nothing"  # or "cores", or "gpu"
    shape: tuple[int, ...] = (4,)
    pause_s: float = 0.0
    others: int = 0


def _sleep(ms: float | str) -> str:
    return f"time.sleep({ms} / 1000)\n"


def _burn(ms: float) -> str:
    return f"until = time.thread_time() + {ms / 1000}\nwhile time.thread_time() < until: pass\n"


def _call(model: str) -> str:
    return f'first(bls("{model}", get(request)).exec())\n'


def _python(name: str, *work: str, config: str = ON_CPU, top: str = "", init: str = "pass") -> Write:
    return lambda repository: repository.model(name, "".join(work) + _ANSWER, config=config, top=top, init=init)


def _compiled(name: str, ms: float, **options: object) -> Write:
    return lambda repository: native.model(repository, name, delay=round(1000 * ms), **options)  # type: ignore[arg-type]


def _ensemble(name: str, *steps: str) -> Write:
    return lambda repository: repository.ensemble(name, steps)


def _gathers(*callees: str) -> Write:
    code = f"""
    class TritonPythonModel:
        async def execute(self, requests):
            answers = await asyncio.gather(*(bls(name, get(requests[0])).async_exec() for name in {callees}))
            return [respond(first(answers[0]))]
    """
    return lambda repository: repository.source("top", code)


def _batches(fixed_ms: float, each_ms: float, size: int) -> Write:
    code = f"""
    class TritonPythonModel:
        def execute(self, requests):
            rows = [get(request).as_numpy() for request in requests]
            time.sleep(({fixed_ms} + {each_ms} * len(rows)) / 1000)
            return [respond(tensor("Y", row)) for row in rows]
    """
    return lambda repository: repository.source(
        "top", code, config=f"{ON_CPU}max_batch_size: {size} dynamic_batching {{}}"
    )


def _branches(repository: Repository) -> None:
    steps = ", ".join(
        f'{{ model_name: "{step}" model_version: -1 input_map {{ key: "X" value: "X" }} '
        f'output_map {{ key: "Y" value: "{made}" }} }}'
        for step, made in (("left", "Y"), ("right", "Z"))
    )
    outputs = {"Y": "FP32", "Z": "FP32"}
    repository._config("top", 'platform: "ensemble"\n', None, outputs, f"ensemble_scheduling {{ step [{steps}] }}\n", 1)


def _all(*writes: Write) -> Write:
    def write(repository: Repository) -> None:
        for one in writes:
            one(repository)

    return write


def _count(count: int) -> str:
    return f"instance_group [\n  {{\n    count: {count}\n    kind: KIND_CPU\n  }}\n]\n"


def _on_gpu(name: str, products: int, *more: str) -> Write:
    """Each product of two matrices takes a few milliseconds."""
    init = "self.matrix = cp.ones((4096, 4096), 'f')\n(self.matrix @ self.matrix).sum().get()"
    work = f"for _ in range({products}): product = self.matrix @ self.matrix\ncp.cuda.Device().synchronize()\n"
    return _python(name, work, *more, config=ON_GPU, top="import cupy as cp", init=init)


_SEARCH = (_python("top", _call("steps")), _ensemble("steps", "split", "encoder", "rerank"), _compiled("split", 2))
_TURNS = "import itertools\nTURNS = itertools.count()"
CASES = {
    "one_step": Case(_python("top", _sleep(50)), 4, "top"),
    "no_instance_group": Case(_python("top", _sleep(60), config=""), 3, "top"),
    "some_instances": Case(_compiled("top", 80, instances=3), 12, "top"),
    "middle_step": Case(
        _all(_ensemble("top", "a", "b", "c"), _compiled("a", 10), _python("b", _sleep(80)), _compiled("c", 30)), 4, "b"
    ),
    "search": Case(_all(*_SEARCH, _python("encoder", _sleep(150)), _compiled("rerank", 12)), 4, "encoder"),
    "near_twins": Case(_all(_ensemble("top", "a", "b"), _compiled("a", 45), _compiled("b", 50)), 8, "b"),
    "nested": Case(
        _all(_ensemble("top", "a", "inner"), _ensemble("inner", "b", "c"), *map(_compiled, "abc", (5, 20, 70))), 6, "c"
    ),
    "branches": Case(_all(_branches, _compiled("left", 30), _compiled("right", 70)), 5, "right"),
    "blocked_caller": Case(_all(_python("top", _call("a")), _compiled("a", 50, instances=4)), 4, "top"),
    "busy_caller": Case(_all(_python("top", _sleep(60), _call("a")), _compiled("a", 10)), 3, "top"),
    "queue_in_callee": Case(_all(_python("top", _call("a"), config=_count(4)), _compiled("a", 60)), 4, "a"),
    "three_deep": Case(_all(_compiled("top", 2, call="a"), _compiled("a", 2, call="b"), _compiled("b", 70)), 5, "b"),
    "called_thrice": Case(
        _all(_python("top", _call("a") * 3, _call("b"), config=_count(4)), _compiled("a", 25), _compiled("b", 40)),
        4,
        "a",
    ),
    "fans_out": Case(_all(_gathers(*"aaaaaa"), _compiled("a", 30)), 1, "a"),
    "rare_and_slow": Case(
        _all(
            _python("top", f"if next(TURNS) % 4 == 0: {_call('slow')}", _call("quick"), config=_count(4), top=_TURNS),
            _compiled("slow", 120),
            _compiled("quick", 5),
        ),
        4,
        "slow",
    ),
    "uneven": Case(_python("top", _sleep("np.random.uniform(5, 55)")), 4, "top"),
    "clients_pause": Case(_compiled("top", 40), 8, "top", pause_s=0.1),
    "shared_step": Case(
        _all(_ensemble("top", "a", "s"), _ensemble("other", "s", "b"), *map(_compiled, "asb", (5, 40, 10))),
        4,
        "s",
        others=2,
    ),
    "full_batches": Case(_batches(60, 2, 4), 16, "top", shape=(1, 4)),
    "batch_delay": Case(_compiled("top", 20, batch=8, batch_wait=100_000), 1, "", shape=(1, 4)),
    "one_core_of_two": Case(_python("top", _burn(25)), _CORES + 2, "top", needs="cores"),
    "all_cores": Case(_python("top", _burn(25), config=_count(_CORES)), 3 * _CORES, "top", "cpu", "cores"),
    # OpenBLAS's threads spin between requests, as ONNX Runtime's do.
    "pool_on_all_cores": Case(_python("top", "M @ M\n", top=_MATRIX), 4, "top", "cpu", "cores"),
    "computes_and_waits": Case(_python("top", _burn(10), _sleep(40)), 4, "top", needs="cores"),
    "gpu_is_full": Case(_on_gpu("top", 8), 4, "top", "gpu", "gpu"),
    "gpu_and_waits": Case(_on_gpu("top", 2, _sleep(40)), 3, "top", needs="gpu"),
    "gpu_behind_cpu": Case(
        _all(_ensemble("top", "decode", "net"), _python("decode", _sleep(40)), _on_gpu("net", 1)),
        4,
        "decode",
        needs="gpu",
    ),
}
