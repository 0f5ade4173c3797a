"""The recorder over fake pb_utils classes."""

import weakref
from typing import Any

import pytest

from tensorhop.common.facts import MAX_CALLS
from tensorhop.stub import context, recorder
from tensorhop.stub.tracked import TrackedCall
from tests.support.fake_stub import Request, Response, Stub, Tensor


def test_a_span_describes_its_request_and_keeps_none_of_it_alive() -> None:
    stub, request, output = Stub(), Request("mine"), Tensor("Y", 5)
    stub.execute([request], [Response(output)])
    references = [weakref.ref(held) for held in (request, *request.inputs(), output, output.as_numpy())]
    del request, output
    (span,) = stub.finished()
    assert [(seen.role, seen.name, seen.dtype, seen.shape, seen.bytes, seen.device) for seen in span.tensors] == [
        ("input", "X", "FP32", (3,), 12, "cpu"),
        ("output", "Y", "FP32", (5,), 20, "cpu"),
    ]
    assert (span.fields["request_id"], span.weight) == ("mine", 1)
    assert [reference() for reference in references] == [None] * 4


def test_a_callee_follows_its_callers_decision_and_not_its_own() -> None:
    never, always = Stub(sample=0), Stub(sample=1)
    never.execute([Request(parameters={context.KEY: context.recorded("a" * 16, "b" * 16, 8.0, "c" * 8)})])
    assert [(span.fields["trace_id"], span.fields["call_id"], span.weight) for span in never.finished()] == [
        ("a" * 16, "b" * 16, 8)
    ]
    for _ in range(3):
        always.execute([Request(parameters={context.KEY: context.unrecorded("c" * 8)})])
    assert always.finished() == []
    assert always.counters("requests") == [3]


def test_unsampled_failures_are_all_counted_and_kept_up_to_a_limit(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(recorder, "PARTIALS_PER_SECOND", 3)
    monkeypatch.setattr("tensorhop.stub.recorder.time_ns", lambda: 2000)
    stub = Stub(sample=0)
    for _ in range(5):
        stub.execute([Request()], error="no good")
    assert [(span.weight, span.error) for span in stub.finished()] == [(0, "ValueError: no good")] * 3
    assert stub.counters("errors", "dropped") == [5, {"partial_limit": 2}]


@pytest.mark.parametrize(
    ("responses", "errors"),
    [
        ([Response(Tensor("Y")), Response(error="bad")], [None, "bad"]),
        ([Response(Tensor("Y"))], ["execute did not return a list of one response for each request."] * 2),
        ([Response(Tensor("Y")), "text"], ["execute returned a str in place of a response."] * 2),
    ],
)
def test_a_batch_fails_as_triton_would_fail_it(responses: list[Any], errors: list[str | None]) -> None:
    stub = Stub()
    stub.execute([Request(), Request()], responses)
    assert [span.error for span in stub.finished()] == errors


def test_only_an_output_that_was_asked_for_is_missing() -> None:
    stub = Stub()
    stub.execute([Request(), Request()], [Response(Tensor("Z")), Response(Tensor("Y"))])
    assert [span.fields["missing"] for span in stub.finished()] == [["Y"], []]


def test_calls_past_the_limit_are_counted_and_mark_the_span() -> None:
    stub, request = Stub(), Request()
    execute = stub.recorder.begin([request])
    for _ in range(MAX_CALLS + 2):
        stub.calls.started(TrackedCall("", "leaf", execute.requests[0], 1001, False, False), [])
    stub.recorder.end(execute, [Response()], None)
    (span,) = stub.finished()
    assert (len(span.calls), span.truncated, *stub.counters("dropped")) == (MAX_CALLS, True, {"call_limit": 2})


def test_facts_that_nothing_takes_are_bounded(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(recorder, "MAX_WAITING_FACTS", 9)  # Three requests.
    stub = Stub()
    for _ in range(5):
        stub.execute([Request()])
    assert (len(stub.finished()), *stub.counters("requests", "dropped")) == (3, 5, {"buffer_full": 2})


def test_a_stream_folds_like_tensors_and_ends_when_the_model_lets_go_of_it() -> None:
    stub, requests = Stub(decoupled=True), [Request()]
    execution = stub.recorder.begin(requests)
    (tracked,) = execution.requests
    stub.recorder.end(execution, None, None)
    for length in (3, 3, 3, 4):
        stub.recorder.responded(tracked, Response(Tensor("Y", length)), 2000)
    stub.recorder.finish_abandoned(closing=False)
    assert stub.finished() == []
    requests.clear()
    stub.recorder.finish_abandoned(closing=False)
    (span,) = stub.finished()
    assert [(seen.shape, seen.count) for seen in span.tensors[1:]] == [((3,), 3), ((4,), 1)]


@pytest.mark.parametrize("broken", ["input", "output"])
def test_a_fault_leaves_no_span_open_to_be_taken_for_a_later_request(broken: str) -> None:
    stub, request, output = Stub(), Request(), Tensor("Y")
    del (request.inputs()[0] if broken == "input" else output)._name
    with pytest.raises(AttributeError):
        stub.execute([request], [Response(output)])
    assert (stub.recorder.ownership.open, stub.finished(), *stub.counters("dropped")) == ({}, [], {"fault": 1})


def test_the_model_is_idle_only_from_the_end_of_its_latest_execute() -> None:
    stub, requests = Stub(), [Request()]
    begin, end = stub.recorder.begin, stub.recorder.end
    first, second = begin(requests), begin(requests)
    end(first, [Response()], None)
    third = begin(requests)
    end(third, [Response()], None)
    fourth, fifth = begin(requests), begin(requests)
    assert [each.idle_since_ns for each in (second, third, fourth, fifth)] == [0, 0, third.end_ns, 0]
    assert third.end_ns > 0


def test_at_rest_the_stub_times_nothing_and_only_sampled_requests_stand_for_the_rest():
    sampling, failing = Stub(), Stub(sample=0)
    for stub in (sampling, failing):
        stub.execute([Request()], error="No.")
        stub.recorder.led = stub.recorder.rest.holds = True
        stub.recorder.rest.requests += 4
        stub.execute([Request()], error="No.")
    first, second = sampling.finished()
    assert second.execute.idle_since_ns == 0 == failing.recorder.busy_ns()
    assert sampling.recorder.busy_ns() == 3 * sum(span.end_ns - span.start_ns for span in (first, second))
