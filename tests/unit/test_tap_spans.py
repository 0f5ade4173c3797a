"""What the tap adds to a mixin's span."""

import msgspec
import pytest

from tensorhop_app.analysis.tap_spans import mixins_span
from tensorhop_app.structs.tap import ServedRequest
from tensorhop_app.structs.wire import WireSpan
from tests.support.tap_batches import served


@pytest.mark.parametrize(("own_ns", "expected_ns"), [(0, 70), (50, 50)])
def test_the_tap_says_since_when_an_instance_at_rest_was_idle(own_ns, expected_ns):
    seen = msgspec.convert(served("m", 0, 1, execution={"idle_since_ns": 70}), ServedRequest)
    span = WireSpan(id="a", trace_id="a", start_ns=100, end_ns=200, idle_since_ns=own_ns)
    assert mixins_span(seen, span).idle_since_ns == expected_ns
