"""Frames differ between Pythons, so this runs on each that is at hand."""

import json
import subprocess
from pathlib import Path

import pytest

import tensorhop
from tests.support.machine import stub_pythons

SCRIPT = """
import json, sys
sys.path.insert(0, sys.argv[1])
import tensorhop.stub.instance
from tensorhop.stub import tracebacks
exec(compile("def ours(call): call()", tensorhop.mixin.__file__, "exec"))
def fail(): raise ValueError
def execute(): ours(fail)
def walk(trace):
    while trace.tb_next: trace = trace.tb_next
    frame, seen = trace.tb_frame, []
    while frame: seen, frame = [*seen, [frame.f_code.co_name, frame.f_lineno]], frame.f_back
    return seen
try: ours(execute)
except ValueError as error: trace = tracebacks.without_our_frames(error)
print(json.dumps(walk(trace)))
"""


@pytest.mark.parametrize("python", stub_pythons(), ids=lambda path: Path(path).parent.parent.name)
def test_triton_finds_the_models_frames_and_no_others(python):
    command = [python, "-S", "-c", SCRIPT, Path(tensorhop.__file__).parent.parent]
    assert json.loads(subprocess.check_output(command)) == [["fail", 7], ["execute", 8], ["<module>", 15]]


CAUGHT = """
import dataclasses, gc, json, sys, traceback
sys.path.insert(0, sys.argv[1])
from tensorhop.stub.transparent import transparent
@dataclasses.dataclass(frozen=True)
class Frozen(Exception): pass
def fail(): raise Frozen()
def middle(): transparent(fail)()
def names(call, *args):
    try: transparent(transparent(call))(*args)
    except Exception as error:
        assert sys.exc_info()[2] is error.__traceback__
        return [frame.name for frame in traceback.extract_tb(error.__traceback__)]
def counts(): return [sys.getrefcount(Frozen), sys.getallocatedblocks() // 500]
try: raise KeyError
except KeyError:
    seen = [names(middle), names(int, "x")]
    assert sys.exc_info()[0] is KeyError
gc.collect(); before = counts()
for _ in range(2000): names(fail)
gc.collect(); after = counts()
assert after[0] == before[0] and after[1] <= before[1] + 1, (before, after)
print(json.dumps(seen))
"""


@pytest.mark.parametrize("python", stub_pythons(), ids=lambda path: Path(path).parent.parent.name)
def test_a_model_that_catches_an_error_finds_its_own_frames_and_no_others(python):
    command = [python, "-S", "-c", CAUGHT, Path(tensorhop.__file__).parent.parent]
    assert json.loads(subprocess.check_output(command)) == [["names", "middle", "fail"], ["names"]]
