"""Ordinary PyTorch and CuPy models, judged against the model-labelled cases of tests/corpus."""

import pytest

from tests.gpu.corpus_scenario import CASES, CORPUS, RECORDED, TOGETHER, edits_of, findings_of
from tests.gpu.servers import totals

INNOCENT = [case for case, label in CASES.items() if label["kind"] == "innocent"]
GUILTY = [case for case, label in CASES.items() if label["kind"] == "trip"]
BELIEVED = ("observed", "traced")
# The labels are about round trips. This other fault is real, and the host's speed decides whether it is large enough.
TRUE_WARNINGS = {("batch_in_turn", "serial_batch")}


def labelled_line(place):
    lines = (CORPUS / place["file"]).read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if place["text"] in line)
    return f"{place['file']}:{number}"


def traces(replay, case):
    found = [trace for trace in replay.traces if (trace["request_id"] or "").rpartition("-")[0] == case]
    assert len(found) >= RECORDED
    return found


def findings(replay, case, rule):
    return [finding for finding in findings_of(case, replay.findings) if finding["rule"] == rule]


def the_finding(replay, case):
    (finding,) = findings(replay, case, "host_round_trip") or findings(replay, case, "possible_round_trip")
    return finding


def edited(runs, case):
    """Whether the case got an exact edit. The edits that ran on the GPU must be those that are printed now."""
    applied = runs.observed("corpus")["edits"].get(case, [])
    assert sorted(map(str, edits_of(case, runs.replay("corpus").findings))) == sorted(map(str, applied))
    return bool(applied)


def test_the_labels_cover_the_corpus_and_each_text_names_one_line():
    labelled = [model for label in CASES.values() for model in label["models"]]
    assert sorted(labelled) == sorted(config.parent.name for config in CORPUS.glob("*/config.pbtxt"))
    assert all(labelled_line(CASES[case][end]) for case in GUILTY for end in ("download", "upload") if CASES[case][end])


def test_every_model_ran_before_and_after_its_edits(runs):
    observed = runs.observed("corpus")
    assert (observed["errors"], observed["fixed_errors"], observed["faults"]) == ({}, {}, 0)
    assert sorted(observed["outputs"]) == sorted(CASES)


@pytest.mark.parametrize("case", CASES)
def test_at_a_concurrency_of_eight_counts_and_bytes_are_the_oracles(runs, case):
    together = traces(runs.replay("corpus", "corpus_concurrent"), case)
    copies = [copy for trace in together for span in trace["spans"] for copy in span["copies"]]
    assert len(together) == TOGETHER and {copy["evidence"] for copy in copies} <= {"measured"}
    assert totals([(copy["direction"], copy["bytes"]) for copy in copies]) == runs.observed("corpus")["oracle"][case]


@pytest.mark.parametrize("case", INNOCENT)
def test_an_innocent_model_is_left_alone(runs, case):
    replay = runs.replay("corpus")
    warnings = [finding for finding in findings_of(case, replay.findings) if finding["severity"] != "info"]
    assert [finding["summary"] for finding in warnings if (case, finding["rule"]) not in TRUE_WARNINGS] == []
    assert [trip for trace in traces(replay, case) for trip in trace["round_trips"]] == []


@pytest.mark.parametrize("case", GUILTY)
def test_a_round_trip_is_one_finding(runs, case):
    replay = runs.replay("corpus")
    finding = the_finding(replay, case)
    assert finding["model"] == CASES[case]["downloads_in"]
    if finding["rule"] == "host_round_trip":
        assert finding["certainty"] in BELIEVED
    else:
        assert (finding["certainty"], finding["severity"], finding["saving_ns"]) == ("possible", "info", None)


def test_nine_in_ten_round_trips_are_observed_or_traced(runs):
    replay = runs.replay("corpus")
    doubted = [case for case in GUILTY if not findings(replay, case, "host_round_trip")]
    print(f"{len(GUILTY) - len(doubted)} of {len(GUILTY)} observed or traced; not {doubted}")
    assert len(doubted) <= 0.1 * len(GUILTY)


@pytest.mark.parametrize("case", GUILTY)
def test_the_path_has_the_download_and_the_upload(runs, case):
    replay, label = runs.replay("corpus"), CASES[case]
    ends = {labelled_line(label[end]) for end in ("download", "upload") if label[end]}
    finding = the_finding(replay, case)
    assert ends <= {step["line"] for step in finding["path"]}
    # The copies of a whole batch are listed under its first request.
    for trace in (trace for trace in traces(replay, case) if any(span["copies"] for span in trace["spans"])):
        trips = trace["round_trips"] or trace["possible_round_trips"]
        assert any(ends <= {step["line"] for step in trip["path"]} for trip in trips)
        for trip in trace["round_trips"]:
            assert trip["certainty"] in BELIEVED and trip["way"]
            assert trip["steers"] == label["steers"]


@pytest.mark.parametrize("case", [case for case in GUILTY if CASES[case]["steers"]])
def test_a_download_that_only_steers_promises_nothing(runs, case):
    finding = the_finding(runs.replay("corpus"), case)
    assert (finding["saving_ns"], finding["edits"]) == (None, [])


def test_most_mechanical_fixes_are_printed(runs):
    fixable = [case for case in GUILTY if CASES[case]["mechanical_fix"]]
    assert sum(edited(runs, case) for case in fixable) > len(fixable) / 2


@pytest.mark.parametrize("case", CASES)
def test_an_edit_keeps_the_outputs_and_removes_the_finding(runs, case):
    if edited(runs, case):
        observed, fixed = runs.observed("corpus"), runs.replay("corpus", "corpus_fixed")
        assert observed["fixed_outputs"][case] == observed["outputs"][case]
        left = findings_of(case, fixed.findings)
        assert [f["summary"] for f in left if f["severity"] != "info" or "round_trip" in f["rule"]] == []
        assert not any(trace["round_trips"] for trace in traces(fixed, case))


@pytest.mark.parametrize("case", GUILTY)
def test_an_edit_saves_what_was_predicted(runs, case):
    if edited(runs, case):
        finding = the_finding(runs.replay("corpus", "corpus_timed"), case)
        before_ns, after_ns = runs.observed("corpus")["latency_ns"][case]
        measured_ns, predicted_ns = before_ns - after_ns, finding["saving_ns"]
        print(f"{case}: predicted {predicted_ns / 1e6:.1f} ms, measured {measured_ns / 1e6:.1f}")
        if finding["saving_is_upper_bound"]:
            assert measured_ns <= 1.25 * predicted_ns
        else:
            assert predicted_ns == pytest.approx(measured_ns, rel=0.25)
