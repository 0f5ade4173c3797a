import json
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorhop_app import units
from tensorhop_app.cli import text
from tensorhop_app.cli.check_result import Check, CheckResult
from tensorhop_app.export.reports import chrome_trace
from tensorhop_app.export.reports.graph_layout import NODE_HEIGHT, lay_out
from tensorhop_app.rules import words
from tensorhop_app.structs import api
from tests.browser.amounts import AMOUNTS
from tests.support.answers import answer

MODELS = ["a", "a_model_with_quite_a_long_name_that_needs_a_wider_box", "b", "c", "d", "e"]
NAMES = st.sampled_from(MODELS)


def graph(calls):
    edges = [answer(api.Edge, source=source, target=target) for source, target in calls]
    nodes = [answer(api.Node, model=model) for model in sorted({model for call in calls for model in call})]
    return answer(api.Graph, nodes=nodes, edges=edges)


@given(st.lists(st.tuples(NAMES, NAMES), min_size=1, unique=True))
def test_any_graph_is_drawn_whole_with_no_box_on_another(calls):
    layout = lay_out(graph(calls))
    assert len(layout.links) == len(calls)
    for box in layout.boxes:
        assert 0 <= box.x <= layout.width - box.width
        assert 0 <= box.y <= layout.height - NODE_HEIGHT
    for one, other in combinations(sorted(layout.boxes, key=lambda box: box.x), 2):
        assert one.x + one.width < other.x or abs(one.y - other.y) > NODE_HEIGHT


@given(st.lists(st.sampled_from(list(combinations(reversed(MODELS), 2))), min_size=1, unique=True))
def test_without_a_cycle_callers_are_left_of_their_callees(calls):
    x = {box.node.model: box.x for box in lay_out(graph(calls)).boxes}
    assert all(x[caller] < x[callee] for caller, callee in calls)


def test_concurrent_calls_get_lanes_and_an_unmeasured_copy_is_an_instant():
    start = 1_800_000_000_000_000_001
    calls = [answer(api.Call, model="b", start_ns=start + at, duration_ns=2000) for at in (0, 1001, 2000)]
    copy = answer(api.Copy, direction="d2h", tensor="T", evidence="inferred", start_ns=start + 7, duration_ns=None)
    span = answer(api.Span, model="a", start_ns=start, duration_ns=5000, calls=calls, copies=[copy])
    trace = answer(api.Trace, id="t", model="a", start_ns=start, spans=[span], round_trips=[])
    events = json.loads(chrome_trace.render([trace]))["traceEvents"]
    first, third, second = (event for event in events if event.get("cat") == "call")
    assert [(call["ts"], call["dur"]) for call in (first, second, third)] == [(0, 2), (1.001, 2), (2, 2)]
    assert first["tid"] == third["tid"] != second["tid"]
    [mark] = [event for event in events if event.get("cat") == "copy"]
    assert (mark["name"], mark["ph"], mark["ts"], "dur" in mark) == ("d2h T (inferred)", "i", 0.007, False)


def test_a_models_name_is_neither_markup_nor_an_escape_sequence(capsys):
    model = "[/bold]x\x1b[2J"
    check = Check(model=model, requests=1, budget="max_round_trips", limit=0, value=1, state="broken")
    finding = answer(api.Finding, severity="warning", rule="r", model=model, summary=model, fix=model)
    text.print_check(CheckResult(result="broken", checks=[check], without_traffic=[], with_traffic=[]), [finding])
    output = capsys.readouterr().out
    assert output.count("[/bold]x?[2J") == 4
    assert "\x1b[2J" not in output


@pytest.mark.parametrize("name", AMOUNTS)
def test_units(name):
    assert [(value, getattr(units, name)(value)) for value, _ in AMOUNTS[name]] == AMOUNTS[name]


def test_findings_write_amounts_the_same_way():
    assert (words.size(2_764_800), words.size(None)) == ("2.64 MiB", "size unknown")
