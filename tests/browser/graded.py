"""A recording with one model for each grade of round trip, for the tests of the pages and of the reports."""

from pathlib import Path
from typing import Any

from tests.support.batches import Clock, Stub, copy, span, tensor
from tests.support.hub import Hub

MARKUP = "<img src=x onerror=alert(1)>"
# By model, from line 26 on. None is a line whose source was not sent.
CODE: dict[str, list[str | None]] = {
    "blurs": ["maps = x.cpu().numpy()", "maps = cv2.GaussianBlur(maps, (5, 5), 0)", None, "x = up(maps)"],
    "clamps": ["x = x.cpu()", "x = x.cuda()"],
    "either": ["host = x.cpu().numpy()", "x = up(host if retry else frames)"],
    "encodes": ["codes = vendor.encode(x)", f"x = up(codes)  # `{MARKUP}`"],
}
_SIZE = 4 * 2**20


def _batch(model: str, certainty: str, way: dict[str, Any], trips: int = 1, **download: Any) -> bytes:
    path = [{"line": f"{model}/1/model.py:{number}", "code": code} for number, code in enumerate(CODE[model], 26)]
    first, last = path[0]["line"], path[-1]["line"]
    copies = []
    for turn in range(trips):
        link = {"origin": "copy", "index": len(copies), "certainty": certainty, "way": model}
        copies.append(copy("d2h", _SIZE, 1 + 4 * turn, line=first, **download))
        copies.append(copy("h2d", _SIZE, 4 + 4 * turn, line=last, links=[link]))
    end_ms = 2 + 4 * trips
    tensors = [tensor("X", "input", "gpu:0"), tensor("Y", "output", "gpu:0", end_ms)]
    delete = {"file": f"{model}/1/model.py", "line": 26, "code": "x = x.cpu()", "start": 0, "end": 11, "text": ""}
    return Stub(model, kind="GPU", gpu="Constructed GPU", config={"kind": "GPU"}).batch(
        span(0, end_ms, tensors, copies=copies, probed=True),
        code={step["line"]: step["code"] for step in path if step["code"]},
        ways={model: {"path": path, "start": first, "end": last, **way}},
        rewrites={"delete": {"library": "torch", "keep": [delete]}} if "rewrites" in download else {},
    )


def record(path: Path) -> Path:
    hub = Hub(clock=Clock())
    with hub.subscribe(None) as subscription:
        hub.ingest(_batch("blurs", "traced", {"variable": "maps", "calls": ["cv2.GaussianBlur"]}, trips=2))
        hub.ingest(_batch("clamps", "observed", {"variable": "x"}, rewrites=["delete"]))
        hub.ingest(_batch("either", "possible", {"variable": "host", "doubt": "unresolved"}))
        hub.ingest(_batch("encodes", "traced", {"variable": MARKUP}, library="vendor"))
        path.write_bytes(subscription.read())
    return path


def as_released(trace: dict[str, Any]) -> dict[str, Any]:
    """As version 0.1.0 stored it."""

    def without(part: dict[str, Any], *keys: str) -> dict[str, Any]:
        return {key: value for key, value in part.items() if key not in keys}

    grading = ("certainty", "steers", "path", "way", "saving_is_upper_bound")
    return {
        **without(trace, "possible_round_trips"),
        "round_trips": [without(trip, *grading) for trip in trace["round_trips"]],
        "spans": [{**one, "copies": [without(made, "library") for made in one["copies"]]} for one in trace["spans"]],
    }
