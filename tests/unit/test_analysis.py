"""The analysis as a pure function of a request."""

import copy as copying

from tensorhop_app.analysis.builder import build_trace
from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.flows import follow_data
from tensorhop_app.structs.decoding import decode_batch
from tensorhop_app.structs.wire import SentSpan
from tensorhop_app.witnesses.from_mixins import tree_from_mixins
from tests.support.batches import Stub, call, span, tensor
from tests.support.gpu_traffic import GpuTraffic


def trace_of(batches):
    decoded = [decode_batch(batch) for batch in batches]
    spans = [SentSpan(one, batch.process) for batch in decoded for one in batch.spans]
    return build_trace(tree_from_mixins("id", spans, Catalog()))


def test_following_data_leaves_its_input_as_it_was_and_gives_the_same_again():
    trace = trace_of(GpuTraffic().request())
    before = repr(copying.deepcopy(trace))
    first, second = (follow_data(trace, Catalog()) for _ in range(2))
    assert repr(trace) == before and trace.round_trips == []
    assert len(first.round_trips) == 1 and repr(first) == repr(second)


def test_a_node_says_who_saw_it():
    assert [node.witnesses for node in trace_of(GpuTraffic().request(probed=False)).nodes] == [
        ("mixin",),
        ("mixin", "probe"),
    ]
    alone = trace_of([Stub("top").batch(span(0, 10, calls=[call("unseen", 1, 9, expected_spans=0)]))])
    assert [(node.model, node.reported) for node in alone.nodes] == [("top", True), ("unseen", False)]


def test_without_a_gpu_a_tensor_that_is_passed_on_keeps_its_flow_and_its_namesake_does_not():
    sent = [tensor("X", "call_input", at_ms=1, call=0, same_as=0), tensor("X", "call_input", at_ms=2, call=0)]
    top = span(0, 10, [tensor("X", "input"), *sent], [call("callee", 1, 9, expected_spans=0)])
    trace = trace_of([Stub("top").batch(top)])
    came, passed_on, other = follow_data(trace, Catalog()).flows[trace.nodes[0]].values()
    assert came == passed_on != other
