"""The rules that only a GPU can show, each with a near miss; and the fixes and savings, against real servers."""

import pytest

from tests.gpu.scenarios import CAUSES
from tests.support.reading import span_of


def by_model(replay, rule):
    return {finding["model"]: finding for finding in replay.findings if finding["rule"] == rule}


@pytest.mark.parametrize("size", ["4MiB", "16MiB", "64MiB"])
@pytest.mark.parametrize("cause", CAUSES)
def test_the_printed_fix_removes_the_finding_and_saves_what_was_predicted(runs, cause, size):
    (finding,) = (f for f in runs.replay("fixes", f"slow_{size}").findings if f["cause"] == cause)
    before_ns, after_ns = runs.observed("fixes")["latency_ns"][size][cause]
    print(f"{cause} {size}: predicted {finding['saving_ns'] / 1e6:.1f} ms, measured {(before_ns - after_ns) / 1e6:.1f}")
    assert finding["edits"] == runs.observed("fixes")["edits"][cause]
    assert all(edit["after"] in finding["fix"] for edit in finding["edits"])
    assert finding["saving_ns"] == pytest.approx(before_ns - after_ns, rel=0.25)
    assert finding["saving_ns"] <= 1.05 * finding["cost_ns"]
    fixed = runs.replay("fixes", f"fixed_{size}")
    assert fixed.findings == [] and not any(trace["round_trips"] for trace in fixed.of(cause))
    assert "stayed on the GPU" in fixed.hub.findings(fixed.scope)["verdict"]["text"]


def test_no_fix_is_advised_for_small_tensors(runs):
    findings = runs.replay("fixes", "slow_4KiB").findings
    assert [(f["severity"], f["fix"], f["edits"], f["saving_ns"]) for f in findings] == [("info", None, [], None)] * 4
    traces = runs.replay("fixes", "slow_4KiB").traces
    assert {trip["saving_ns"] for trace in traces for trip in trace["round_trips"]} == {None}


def test_pool_fallback(runs):
    full = runs.replay("pool", "pool_full")
    (finding,) = full.findings
    assert [finding[key] for key in ("rule", "severity", "model", "tensor", "share")] == [
        "pool_fallback", "critical", "total", "X", 0.1,
    ]  # fmt: skip
    assert finding["fix"].endswith(runs.observed("pool")["flag"])
    (example,) = map(full.hub.trace, finding["examples"])
    assert not [c for span in example["spans"] for c in span["copies"] if c["direction"] == "d2h" and c["bytes"] > 4]
    fixed = runs.replay("pool", "pool_fixed")
    assert fixed.findings == [] and span_of(fixed.traces[-1], "total")["tensors"][0]["device"] == "gpu:0"


def test_gpu_tensor_as_numpy(runs):
    # idle_gpu has the same code, and gets its input on the CPU.
    ((model, finding),) = by_model(runs.replay("cases"), "gpu_tensor_as_numpy").items()
    assert (model, finding["tensor"], finding["severity"]) == ("numpy_on_gpu", "X", "critical")
    assert finding["line"] == runs.observed("cases")["lines"][model]
    assert "tensorhop" not in runs.replay("cases").of("reads_gpu_as_numpy")[0]["error"]
    assert "from upload" in finding["summary"]
    assert finding["edits"][0]["after"] == 'return tensor("Y", tensorhop.to_numpy(get(request)) * 2)'


def test_expected_gpu(runs):
    findings = by_model(runs.replay("cases"), "expected_gpu")
    assert sorted(findings) == ["asks_cpu", "gets_cpu", "idle_gpu"]  # and not gets_gpu or last_download
    assert "its own preferred_memory" in findings["asks_cpu"]["summary"]
    assert "on_host returns it there" in findings["gets_cpu"]["summary"]


def test_work_that_is_not_seen_is_not_called_idle(runs):
    # The near miss is idle_gpu.
    cases, models = runs.replay("cases"), {"works_in_child", "stays_on_gpu"}
    for model in models:
        assert cases.of(model) and not any(t["error"] or span_of(t, model)["copies"] for t in cases.of(model))
    assert not models & by_model(cases, "expected_gpu").keys()


def test_setting_cuda_visible_devices_is_no_crossing(runs):
    cases = runs.replay("cases")
    assert cases.of("calls_pickers") and not any(trace["error"] for trace in cases.of("calls_pickers"))
    for model in ("picks_by_index", "picks_by_uuid"):
        assert span_of(cases.of("calls_pickers")[-1], model)["tensors"][-1]["device"] == "gpu:0"
    assert by_model(cases, "cross_gpu") == {}


@pytest.mark.parametrize(
    ("rule", "model"), [("repeated_upload", "constant_after_download"), ("sync_stall", "many_reads")]
)
def test_wasteful_copies(runs, rule, model):
    # The near misses are second_input, whose upload changes, and few_reads.
    findings = by_model(runs.replay("cases"), rule)
    assert list(findings) == [model]
    assert findings[model]["line"] == runs.observed("cases")["lines"][model]
    assert 0 < findings[model]["saving_ns"] <= findings[model]["cost_ns"]
