"""Data that passes through code which Python calls by itself, or through an exception. Each case is really run."""

import pytest

from tests.support.marked import Run, model

TOP = """
import asyncio, collections, contextlib, contextvars, dataclasses, functools, operator, sys, types, weakref
kept = []
class Carrier(Exception):
    def __init__(self, payload):
        self.payload = payload
class Plain(Exception): pass
class Passing(Exception):
    def __init__(self, payload):
        super().__init__(payload)
def fail(value):
    raise ValueError("no good", value)
def gives(value):
    yield 1
    return value
def relays(value):
    kept.append((yield from gives(value)))
def stash(*given):
    kept.append(given[-1])
    return True
"""
_CAUGHT = "try:\n    {}\nexcept Exception as e:\n    self.up({})"


def _class(members, use):
    return f"class C:\n    {members}\n{use}"


def _stashing(method, use):
    return _class(f"def {method}(self, *given):\n        return stash(*given, v)", f"c = C()\n{use}\nself.up(kept[-1])")


# `v` is the download, or in the twin other data.
CASES = {
    "exception's arguments": _CAUGHT.format("raise ValueError(v)", "e.args[0]"),
    "raised in a helper": _CAUGHT.format("fail(v)", "e.args[1]"),
    "exception's attribute": _CAUGHT.format("raise Carrier(v)", "e.payload"),
    "own exception": _CAUGHT.format("raise Plain(v)", "e.args[0]"),
    "passed to the base": _CAUGHT.format("raise Passing(v)", "e.args[0]"),
    "arguments that __init__ ignores": _CAUGHT.format("raise Carrier(v)", "e.args[0]"),
    "cause": _CAUGHT.format("raise KeyError from ValueError(v)", "e.__cause__.args[0]"),
    "assertion": _CAUGHT.format("assert not self.flag, v", "e.args[0]"),
    "missing key": _CAUGHT.format("{}[v]", "e.args[0]"),
    "exc_info": _CAUGHT.format("fail(v)", "sys.exc_info()[1].args[1]"),
    "raised again": _CAUGHT.format("try: fail(v)\n    except KeyError: pass", "e.args[1]"),
    "generator's result": _CAUGHT.format("g = gives(v); next(g); next(g)", "e.value"),
    "yield from": "list(relays(v))\nself.up(kept[-1])",
    "suppressed": "with contextlib.suppress(ValueError):\n    a = v\n    fail(0)\n    a = frames\nself.up(a)",
    "suppressed midway": "with contextlib.suppress(KeyError):\n    a = v\n    {}[0]\n    a = frames\nself.up(a)",
    "kept by the base": "self.up(Passing(v).args[0])",
    "failed midway": "def f():\n    stash(v); {}[0]; kept.clear()\ntry: f()\nexcept KeyError: self.up(kept[-1])",
    "failed in a branch": "a = 0\ntry:\n if self.flag: a = v; {}[0]; a = 0\nexcept KeyError: self.up(a)",
    "__getattr__": _class("def __getattr__(self, name): return v", "self.up(C().a)"),
    "__getattr__'s method": _class("def __getattr__(self, name): return lambda: v", "self.up(C().a())"),
    "__getattribute__": _class("a = 1\n    def __getattribute__(self, name): return v", "self.up(C().a)"),
    "__setattr__": _class("def __setattr__(self, name, value): stash(value)", "C().a = v\nself.up(kept[-1])"),
    "descriptor": _class("def __get__(self, *_): return v", "class D:\n    a = C()\nself.up(D().a)"),
    "descriptor's __set__": _class(
        "def __set__(self, _, a): stash(a)", "class D:\n    a = C()\nD().a = v\nself.up(kept[-1])"
    ),
    "property()": _class("a = property(lambda self: v)", "self.up(C().a)"),
    "__new__": _class("def __new__(cls, a): return a", "self.up(C(v))"),
    "metaclass": "class M(type):\n    def __call__(cls): return v\nclass C(metaclass=M): pass\nself.up(C())",
    "type()": "self.up(type('C', (), {'a': v})().a)",
    "operator": _class("def __add__(self, other): return v", "self.up(C() + 1)"),
    "reflected operator": _class("def __rmul__(self, other): return v", "self.up(2 * C())"),
    "operator's effect": _stashing("__lshift__", "c << 1"),
    "in-place operator": _stashing("__iadd__", "c += 1"),
    "comparison": _stashing("__contains__", "1 in c"),
    "truth": _stashing("__bool__", "if c: pass"),
    "length": _stashing("__len__", "len(c)"),
    "deletion": _stashing("__delitem__", "del c[0]"),
    "__next__": _class("def __next__(self): return v", "self.up(next(C()))"),
    "unpacking": _class("def __iter__(self): return iter([v])", "(a,) = C()\nself.up(a)"),
    "list()": _class("def __iter__(self): yield v", "self.up(list(C())[0])"),
    "__missing__": "class C(dict):\n    def __missing__(self, key): return v\nself.up(C()['a'])",
    "__exit__": _class(
        "def __enter__(self): pass\n    def __exit__(self, kind, error, trace): return stash(error.args[1])",
        "with C(): fail(v)\nself.up(kept[-1])",
    ),
    "__aenter__": _class(
        "async def __aenter__(self): return v\n    async def __aexit__(self, *_): pass",
        "async def f():\n    async with C() as a: return a\nself.up(asyncio.run(f()))",
    ),
    "__anext__": _class(
        "def __aiter__(self): return self\n    async def __anext__(self): return v",
        "async def f():\n    async for a in C(): return a\nself.up(asyncio.run(f()))",
    ),
    "function's attribute": "fail.a = v\nself.up(fail.a)",
    "library's attribute": "types.a = v\nself.up(types.a)\ndel types.a",
    "object.__setattr__": _class("pass", "c = C()\nobject.__setattr__(c, 'a', v)\nself.up(c.a)"),
    "attrgetter": _class("def a(self): return v", "self.up(operator.methodcaller('a')(C()))"),
    "__class__": _class("pass", "C().__class__.a = v\nself.up(C.a)"),
    "type(self)": _class("pass", "type(C()).a = v\nself.up(C().a)"),
    "context variable": "a = contextvars.ContextVar('a')\ntoken = a.set(v)\nself.up(a.get())",
    "dict's key": "self.up(list({v: 1})[0])",
    "closure's cell": "self.up((lambda: v).__closure__[0].cell_contents)",
    "default": "def f(a=v): pass\nself.up(f.__defaults__[0])",
    "frame": "self.up(sys._getframe().f_locals['v'])",
}


def answer(folder, body, value):
    ((found, truth),) = Run(folder, model(f"h = x.cpu().numpy()\nv = {value}\n{body}", TOP)).answers()
    return found.reaches, truth


@pytest.mark.parametrize("body", CASES.values(), ids=CASES)
def test_a_trip_is_never_denied_and_its_twin_never_claimed(tmp_path, body):
    assert answer(tmp_path / "trip", body, "h") in [(True, True), (None, True)]
    assert answer(tmp_path / "twin", body, "frames") in [(False, False), (None, False)]


@pytest.mark.parametrize(
    "body",
    [
        "try:\n    np.clip(h, 0, 1)\nexcept ValueError as e:\n    print(e)\nself.up(v)",
        "if h is None:\n    raise ValueError(h)\nself.up(v)",
        _class("def __getattr__(self, name): return h\n    def __add__(self, other): return h", "self.up(v)"),
        _class("a = v\n    def __getattr__(self, name): return h", "self.up(C().a)"),
        _class("def __repr__(self): return 'C'", "c = C()\nc.a, c.b = v, h\nself.up(c.a)"),
    ],
)
def test_such_code_beside_the_way_leaves_the_answer_no(tmp_path, body):
    assert answer(tmp_path, body, "frames") == (False, False)
