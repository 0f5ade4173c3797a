import asyncio
import time
from contextlib import closing
from types import SimpleNamespace
from unittest.mock import Mock

from tensorhop.common import facts
from tensorhop.stub import event_loop


def test_the_time_that_it_takes_to_send_a_call_is_no_wait_for_it():
    """On a busy host, async_exec can take long enough for its callee to begin."""
    written = []
    call = Mock(start_ns=time.time_ns() - 5 * facts.BRIEF_NS)
    with closing(asyncio.new_event_loop()) as loop:
        event_loop.call_began(SimpleNamespace(write=written.append), call, loop)
        loop._selector.select(0)
    assert [fact[:3] for fact in written] == [(facts.LOOP_RAN, call.owner.execute.start_ns, call.start_ns)]
