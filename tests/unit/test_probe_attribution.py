"""Which span and tensor a stub's copy belongs to."""

from tensorhop.collector.copy_sites import CopySite
from tensorhop.collector.drafts import BoundaryTensor, DraftExecute, DraftSpan
from tensorhop.collector.stub_attribution import StubAttribution
from tensorhop.probe.copies import CopyRecord

H2D, D2H = 0, 1


def record(direction, at, source=0x9000, size=64, thread=1, fingerprint=0, line=0):
    return CopyRecord(at, at + 1, at, at + 1, size, source, 0, thread, fingerprint, direction, 0, 0, 0, stack=line)


def execution(start, end, requests=1, recorded=True):
    made = DraftExecute(start, 0, requests)
    for index in range(requests):
        span = DraftSpan(made, index)
        span.weight, span.end_ns, span.probed = 1.0 if recorded else None, end, True
        made.spans.append(span)
    return made


def see(span, role, device, at, address, fingerprint=0):
    place = (1, 0) if device == "cpu" else (2, 0)
    span.tensors.append(BoundaryTensor(("T", "FP32", [16], 64, place, address, fingerprint, None), role, at))


def attribute(records, *executions, turns=()):
    unattributed = {}
    attribution = StubAttribution(lambda line: CopySite(line=line and f"m/1/model.py:{line}"), unattributed)
    for turn in turns:
        attribution.turned(*turn)
    attribution.place(records, list(executions), 1000)
    spans = [span for made in executions for span in made.spans if span.weight]
    for span in spans:
        attribution.finish(span)
    return [span.copies for span in spans], unattributed


def test_an_upload_is_known_by_its_content_and_an_output_by_its_address_after_execute():
    made = execution(100, 200)
    see(made.spans[0], "input", "cpu", 100, 0x1000, fingerprint=7)
    see(made.spans[0], "output", "gpu:0", 200, 0x2000)
    ([upload, output],), unattributed = attribute(
        [record(H2D, 150, fingerprint=7, line=9), record(D2H, 250, 0x2000)], made
    )
    assert (upload["source"], upload["by"], upload["line"]) == (0, "model", "m/1/model.py:9")
    assert (output["source"], output["by"], unattributed) == (1, "stub", {})
    assert not {"fingerprint", "thread"} & upload.keys()


def test_in_a_batch_a_copy_goes_by_tensor_then_by_turn_and_else_to_the_batch():
    made = execution(100, 200, requests=2)
    see(made.spans[1], "input", "gpu:0", 100, 0x2000)
    turns = [(1, 140, made.spans[1]), (1, 160, None)]
    (first, second), _ = attribute([record(D2H, 110, 0x2000), record(H2D, 150), record(H2D, 170)], made, turns=turns)
    assert [(copy["asked_ns"], copy.get("shared")) for copy in second] == [(110, None), (150, None)]
    assert [(copy["asked_ns"], copy.get("shared")) for copy in first] == [(170, True)]


def test_a_copy_under_overlapping_requests_or_under_none_is_not_guessed():
    copies, unattributed = attribute(
        [record(H2D, 50), record(H2D, 160), record(D2H, 400)], execution(100, 200), execution(150, 300)
    )
    assert (copies, unattributed) == ([[], []], {"h2d": [2, 128], "d2h": [1, 64]})


def test_an_unsampled_requests_copies_are_neither_its_neighbours_nor_unattributed():
    copies, unattributed = attribute(
        [record(H2D, 350), record(D2H, 450)], execution(100, 200), execution(300, 400, recorded=False)
    )
    assert (copies, unattributed) == ([[]], {})
