"""A recording with one request for each thing that a waterfall can get wrong. Times are in milliseconds."""

from collections import Counter
from pathlib import Path

from tests.support.batches import Stub, call, span, tensor
from tests.support.tap_batches import Tapped, at, served

FAMILY = [f"multilingual_document_layout_segmentation_transformer_large_{end}" for end in ("fp16_v1", "fp16_v2")]
TENSORS = [f"encoder_attention_key_value_cache_of_layer_{number}" for number in (10, 11)]


def _served_by(caller, made, start_ms, end_ms, **more):
    return made["model"], span(start_ms, end_ms, parent=caller, call=made, **more)


def _batched():
    """Third in its batch. The batch's one call is listed with the first."""
    work = {"others": [[at(10), at(40)]], "calls": [[at(60), at(90), "encoder"]]}
    return [("batched", span(0, 100, batch_size=3, batch_index=2, batch=work))]


def _overlapping():
    """It starts two calls, works for 30 ms, and only then awaits them."""
    quick = call("quick", 10, 30, waits=[])
    slow = call("slow", 10, 90, waits=[[at(40), at(90)]])
    caller = span(0, 100, calls=[quick, slow])
    return [("overlapping", caller), _served_by(caller, quick, 12, 28), _served_by(caller, slow, 12, 88)]


def _looping():
    """Four turns of three calls at once. Each takes 20 ms, the middle 10 in the callee, and the last one fails."""
    starts = [10 + 20 * turn for turn in range(4) for _ in range(3)]
    calls = [call("worker", start, start + 20) for start in starts]
    calls[-1]["error"] = "Out of range"
    caller = span(0, 100, calls=calls)
    return [
        ("looping", caller),
        *(_served_by(caller, c, ms + 5, ms + 15, error=c.get("error")) for c, ms in zip(calls, starts, strict=True)),
    ]


def _with_fallback(model, error=None, backup_error=None):
    primary = call("primary", 10, 40, error="Primary is down")
    backup = call("backup", 50, 90, error=backup_error)
    caller = span(0, 100, calls=[primary, backup], error=error)
    return [
        (model, caller),
        _served_by(caller, primary, 12, 38, error="Primary is down"),
        _served_by(caller, backup, 52, 88, error=backup_error, error_line=backup_error and "backup/1/model.py:7"),
    ]


def _long_names():
    calls = [call(model, 10 + 40 * n, 40 + 40 * n) for n, model in enumerate(FAMILY)]
    sent = [tensor(name, "call_input", at_ms=10 + 40 * n, call=n) for n, name in enumerate(TENSORS)]
    sent += [tensor("MASK", "call_input", at_ms=10 + 40 * n, call=n, shape=(8,)) for n in range(2)]
    caller = span(0, 100, [tensor("PROMPT", "input"), *sent], calls)
    found = [("family", caller)]
    for n, made in enumerate(calls):
        taken = [tensor(TENSORS[n], "input", at_ms=12 + 40 * n), tensor("MASK", "input", at_ms=12 + 40 * n, shape=(8,))]
        found.append(_served_by(caller, made, 12 + 40 * n, 38 + 40 * n, tensors=taken))
    return found


def _tapped_trees():
    instance = {"instance": "busy_0"}
    answers = [at(ms) for ms in (10, 15, 20, 25, 85, 90, 95, 100)]
    steady = [at(ms) for ms in range(20, 101, 20)]
    lone = [tensor("ALONE_IN", "input"), tensor("ALONE_OUT", "output", at_ms=20)]
    root = served(
        "resizing", 0, 100, execution=None, has_steps=True, tensors=[tensor("SCORES", "output", "gpu:0", 100)]
    )
    on_gpu = {"kind": "GPU"}

    def step(model, start_ms, takes, gives, execution=()):
        seen = [tensor(takes[0], "input", takes[1], start_ms), tensor(gives[0], "output", gives[1], start_ms + 30)]
        return served(model, start_ms, start_ms + 30, parent=root, step=True, tensors=seen, execution=execution)

    return [
        [served("busy", 0, 60, execution=instance, request_id="first")],
        [served("busy", 0, 100, start_ms=60, execution={**instance, "idle_since_ns": at(60)}, request_id="second")],
        [served("stalling", 0, 100, responses=8, first_response_ns=answers[0], response_ns=answers)],
        [served("steady", 0, 100, responses=5, first_response_ns=steady[0], response_ns=steady, tensors=lone)],
        [
            root,
            step("decode", 0, ("RAW", "cpu"), ("A", "gpu:0"), on_gpu),
            step("resize", 35, ("A", "cpu"), ("B", "cpu")),
            step("infer", 70, ("B", "gpu:0"), ("SCORES", "gpu:0"), on_gpu),
        ],
    ]


def record(path: Path) -> Path:
    chain = [("decode", "RAW", "A"), ("resize", "A", "B"), ("infer", "B", "SCORES")]
    steps = [{"model": model, "inputs": {a: a}, "outputs": {b: b}} for model, a, b in chain]
    tapped = Tapped(
        resizing={"backend": "ensemble", "steps": steps},
        decode={"kind": "GPU"},
        resize={"kind": "CPU"},
        infer={"kind": "GPU"},
    )
    spans = [*_batched(), *_overlapping(), *_looping(), *_long_names()]
    spans += _with_fallback("falls_back")
    spans += _with_fallback("fails_later", error="No label fits")
    spans += _with_fallback("passes_on", error="Gave up: Backup is full", backup_error="Backup is full")
    trees = _tapped_trees()
    from_clients = Counter(tree[0]["model"] for tree in trees)
    requests = Counter(request["model"] for tree in trees for request in tree)
    rises = {model: {"requests": count, "from_clients": from_clients[model]} for model, count in requests.items()}
    with tapped.hub.subscribe(None) as subscription:
        for model in dict(spans):
            tapped.hub.ingest(Stub(model, "mixin:8000").batch(*(one for name, one in spans if name == model)))
        tapped.send(*trees, rises={"models": rises})
        path.write_bytes(subscription.read())
    return path
