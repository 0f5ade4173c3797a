"""Reads this process's own stacks, as the collector reads a stub's. It needs no pytest, to be run under any Python."""

import difflib
import dis
import os
import sys
import threading
import time

from tensorhop.collector.line_tables import line_at
from tensorhop.collector.stack_reader import StackReader
from tensorhop.stub.layout import stack_layout


def test_every_instruction_of_a_library_gets_the_line_that_python_gives_it():
    codes = [function.__code__ for function in vars(difflib).values() if hasattr(function, "__code__")]
    assert len(codes) > 10
    for code in codes:
        table = code.co_linetable if sys.version_info >= (3, 10) else code.co_lnotab
        for offset, line in dis.findlinestarts(code):
            assert line in (None, line_at(offset, table, code.co_firstlineno, sys.version_info[1]))


def test_a_thread_that_waits_in_a_library_is_found_at_its_own_line():
    memory, event = os.open("/proc/self/mem", os.O_RDONLY), threading.Event()
    reader = StackReader(stack_layout(os.path.dirname(os.path.abspath(__file__)) + "/", memory), memory)
    waiter, line = threading.Thread(target=lambda: event.wait(60)), sys._getframe().f_lineno
    waiter.start()
    while waiter.is_alive() and not getattr(reader.read().get(waiter.ident), "is_parked", False):
        time.sleep(0.01)
    stacks = reader.read()
    event.set()
    reader.close()
    assert stacks[waiter.ident].line == f"test_stack_reader.py:{line}"
    assert stacks[waiter.ident].call in ("threading.Event.wait", "threading.wait")
    assert stacks[threading.get_ident()].is_running
