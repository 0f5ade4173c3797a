"""The parts of Python and its standard library that move values about without mixing them.

Each model returns None for arguments that it does not know, and the call is then taken as any library's.
"""

from __future__ import annotations

import ast
from typing import Any, Callable, Optional

from tensorhop.source.loops import Loops
from tensorhop.source.marks import EVERY
from tensorhop.source.values import (
    DICT,
    LIST,
    MISSING,
    NONE,
    NUMBER,
    OBJECT,
    Arguments,
    Class,
    Constant,
    Content,
    Partial,
    Value,
    any_of,
    cells,
    constant,
    on_terms,
    one,
    present,
    sole,
)

Model = Callable[[Loops, ast.AST, Arguments], Optional[Value]]
FUNCTIONS: dict[str, Model] = {}  # by full name
METHODS: dict[tuple[str, str], Model] = {}  # by the receiver's kind; it is the first argument
ANY, FUTURE, THREAD = "any", "future", "thread"


def _models(*names: str, of: str = "") -> Callable[[Model], Model]:
    def register(model: Model) -> Model:
        for name in names:
            if of:
                METHODS[of, name] = model
            else:
                FUNCTIONS[name if "." in name else f"builtins.{name}"] = model
        return model

    return register


def key_of(value: Value) -> Any:
    """Equal for two values only if they must be."""
    return sole(value) or object()


def _holds(value: Value | None, kind: str) -> bool:
    return bool(value) and len(cells(value or {}, kind)) == len(value or {})


@_models("list", "tuple", "iter", "collections.deque", "tqdm.tqdm")
@_models("copy", of=LIST)
@_models("keys", of=DICT)
def _listed(machine: Loops, node: ast.AST, arguments: Arguments) -> Value:
    result = machine.sequence([])
    if arguments.positional:
        machine.extend(node, result, arguments.positional[0])
    if "maxlen" in arguments.keywords:
        machine.shuffle(result)
    return result


@_models("set", "frozenset", "sorted", "reversed", "asyncio.as_completed", "concurrent.futures.as_completed")
def _reordered(machine: Loops, node: ast.AST, arguments: Arguments) -> Value:
    if not arguments.positional:
        return machine.several({})
    item = machine.each(node, arguments.positional[0])
    machine.use(node, "sorted", [item])
    if "key" in arguments.keywords:
        machine.call(node, arguments.keywords["key"], Arguments([item], {}), detached=True)
    return machine.several(item)


@_models("queue.Queue", "queue.SimpleQueue", "queue.LifoQueue", "asyncio.Queue")
def _queue(machine: Loops, node: ast.AST, arguments: Arguments) -> Value:
    return machine.several({})


@_models("zip")
def _zip(machine: Loops, node: ast.AST, arguments: Arguments) -> Value:
    if arguments.spread is not None:
        # zip(*rows) gives the columns.
        columns = None if arguments.positional else machine.exactly(arguments.spread)
        if columns is None:
            return machine.several(machine.several(machine.each(node, any_of(arguments.all()))))
        return machine.sequence([machine.several(column) for column in columns])
    known = [machine.exactly(value) for value in arguments.positional]
    if all(items is not None for items in known):
        return machine.sequence([machine.sequence(row) for row in zip(*(items or () for items in known))])
    return machine.several(machine.sequence([machine.each(node, value) for value in arguments.positional]))


@_models("enumerate")
def _enumerate(machine: Loops, node: ast.AST, arguments: Arguments) -> Value | None:
    if not arguments.positional:
        return None
    items = machine.exactly(arguments.positional[0])
    if items is None or len(arguments.all()) > 1:
        return machine.several(
            machine.sequence([one(machine.new(NUMBER)), machine.each(node, arguments.positional[0])])
        )
    return machine.sequence([machine.sequence([constant(number), item]) for number, item in enumerate(items)])


@_models("itertools.chain")
def _chain(machine: Loops, node: ast.AST, arguments: Arguments) -> Value:
    result = machine.sequence([])
    for value in arguments.all():
        machine.extend(node, result, value)
    return result


@_models("next")
def _next(machine: Loops, node: ast.AST, arguments: Arguments) -> Value | None:
    return machine.pick(arguments.positional[0]) if _holds(arguments.get(0), LIST) else None


@_models("filter")
def _filter(machine: Loops, node: ast.AST, arguments: Arguments) -> Value | None:
    if len(arguments.positional) != 2:
        return None
    item = machine.each(node, arguments.positional[1])
    machine.call(node, arguments.positional[0], Arguments([item], {}), detached=True)
    return machine.several(item)


@_models("map", "imap", of=ANY)
def _pool_map(machine: Loops, node: ast.AST, arguments: Arguments) -> Value | None:
    return _map(machine, node, Arguments(arguments.positional[1:], {}))


@_models("map")
def _map(machine: Loops, node: ast.AST, arguments: Arguments) -> Value | None:
    if len(arguments.positional) < 2:
        return None
    function, *given = arguments.positional
    result = machine.sequence([])

    def turn(row: Value) -> None:
        items = machine.exactly(row) or []
        machine.append(node, result, machine.call(node, function, Arguments(items, {}), detached=True))

    machine.iterate(node, _zip(machine, node, Arguments(given, {})) or {}, turn, machine.are_requests(given))
    return result


@_models("functools.partial")
def _partial(machine: Loops, node: ast.AST, arguments: Arguments) -> Value | None:
    if not arguments.positional:
        return None
    return one(Partial(arguments.positional[0], arguments._replace(positional=arguments.positional[1:])))


@_models("asyncio.to_thread")
def _run(machine: Loops, node: ast.AST, arguments: Arguments) -> Value | None:
    task = _partial(machine, node, arguments)
    return task and machine.call(node, task, Arguments([], {}), detached=True)


@_models("run_in_executor", of=ANY)
def _run_in_executor(machine: Loops, node: ast.AST, arguments: Arguments) -> Value | None:
    return _run(machine, node, arguments._replace(positional=arguments.positional[2:]))


@_models("submit", of=ANY)
def _submit(machine: Loops, node: ast.AST, arguments: Arguments) -> Value | None:
    result = _run(machine, node, arguments._replace(positional=arguments.positional[1:]))
    return result and one(machine.new(FUTURE, fields={"result": result}))


@_models("result", of=FUTURE)
def _result(machine: Loops, node: ast.AST, arguments: Arguments) -> Value:
    futures = arguments.positional[0]
    return any_of(on_terms(cell.initial.fields["result"], *futures[cell]) for cell in cells(futures))


@_models("asyncio.gather")
def _gather(machine: Loops, node: ast.AST, arguments: Arguments) -> Value:
    if arguments.spread is None:
        return machine.sequence(arguments.positional)
    return machine.several(any_of([*arguments.positional, arguments.spread]))


@_models("asyncio.create_task", "asyncio.ensure_future", "asyncio.wait_for", "asyncio.run", "torch.compile")
def _same(machine: Loops, node: ast.AST, arguments: Arguments) -> Value | None:
    return arguments.get(0)


@_models("threading.Thread")
def _thread(machine: Loops, node: ast.AST, arguments: Arguments) -> Value | None:
    if "target" not in arguments.keywords:
        return None
    given = arguments.keywords.get("args", machine.sequence([]))
    positional = machine.exactly(given)
    keywords, spread = machine.keywords_in(arguments.keywords.get("kwargs", {}))
    thread = machine.new(THREAD)
    spread = machine.each(node, given) if positional is None else spread
    thread.task = Partial(arguments.keywords["target"], Arguments(positional or [], keywords, spread))
    return one(thread)


@_models("start", of=THREAD)
def _start(machine: Loops, node: ast.AST, arguments: Arguments) -> Value:
    place = machine.place.at(node)
    place.thread = place
    before = machine.fork()
    machine.call(node, {cell.task: terms for cell, terms in arguments.positional[0].items()}, Arguments([], {}), True)
    if machine.state.dead:  # It serves for ever.
        machine.state = before
    return NONE


@_models("dict", "collections.OrderedDict")
@_models("copy", of=DICT)
def _dict(machine: Loops, node: ast.AST, arguments: Arguments) -> Value | None:
    result = one(machine.new(DICT))
    _update(machine, node, arguments.after(result))
    return result


@_models("collections.defaultdict")
def _defaultdict(machine: Loops, node: ast.AST, arguments: Arguments) -> Value:
    result = machine.new(DICT)
    result.task = arguments.get(0)
    return one(result)


@_models("types.SimpleNamespace")
def _namespace(machine: Loops, node: ast.AST, arguments: Arguments) -> Value | None:
    return None if arguments.spread else one(machine.new(OBJECT, fields=dict(arguments.keywords)))


@_models("collections.namedtuple")
def _namedtuple(machine: Loops, node: ast.AST, arguments: Arguments) -> Value | None:
    given = arguments.get(1, "field_names") or {}
    names = [sole(value) for value in machine.exactly(given) or [given]]
    if not all(isinstance(name, Constant) and name.kind is str for name in names):
        return None
    return one(Class(machine.new(OBJECT), [], " ".join(name.value for name in names).replace(",", " ").split()))


@_models("append", "add", "put", "put_nowait", of=LIST)
def _append(machine: Loops, node: ast.AST, arguments: Arguments) -> Value:
    machine.append(node, arguments.positional[0], arguments.get(1) or any_of(arguments.all()[1:]))
    return NONE


@_models("insert", "appendleft", of=LIST)
@_models("heapq.heappush", "bisect.insort")
def _insert(machine: Loops, node: ast.AST, arguments: Arguments) -> Value | None:
    if not _holds(arguments.get(0), LIST):
        return None
    machine.append(node, arguments.positional[0], arguments.all()[-1])
    machine.shuffle(arguments.positional[0])
    return NONE


@_models("extend", "update", of=LIST)
def _extend(machine: Loops, node: ast.AST, arguments: Arguments) -> Value:
    for more in arguments.all()[1:]:
        machine.extend(node, arguments.positional[0], more)
    return NONE


@_models("sort", "reverse", "rotate", of=LIST)
def _sort(machine: Loops, node: ast.AST, arguments: Arguments) -> Value:
    _reordered(machine, node, arguments)
    machine.shuffle(arguments.positional[0])
    return NONE


@_models("pop", of=LIST)
def _pop(machine: Loops, node: ast.AST, arguments: Arguments) -> Value | None:
    target, index = arguments.positional[0], sole(arguments.get(1) or constant(-1))
    items = machine.exactly(target) if sole(target) and sole(target).loop is machine.loop else None
    if not (items and isinstance(index, Constant) and index.kind is int and -len(items) <= index.value < len(items)):
        return _take(machine, node, arguments)
    taken = items.pop(index.value)
    machine.change(cells(target), lambda _, old: Content(old.own, dict(enumerate(items or ())), len(items or ())))
    return taken


@_models("get", "get_nowait", "popleft", "remove", "discard", of=LIST)
def _take(machine: Loops, node: ast.AST, arguments: Arguments) -> Value | None:
    taken = machine.pick(arguments.positional[0])
    machine.shuffle(arguments.positional[0], removes=True)
    return taken


@_models("clear", of=LIST)
@_models("clear", of=DICT)
def _clear(machine: Loops, node: ast.AST, arguments: Arguments) -> Value:
    machine.change(cells(arguments.positional[0]), lambda cell, _: Content({}, {}, 0 if cell.kind == LIST else None))
    return NONE


@_models("get", of=DICT)
def _get(machine: Loops, node: ast.AST, arguments: Arguments) -> Value | None:
    target, key = arguments.positional[0], arguments.get(1)
    if key is None:
        return None
    found = any_of(on_terms(machine.item(cell, key_of(key)), *target[cell]) for cell in cells(target))
    default = on_terms(arguments.get(2) or NONE, *found[MISSING]) if MISSING in found else {}
    return any_of([present(found), default])


@_models("pop", of=DICT)
def _pop_key(machine: Loops, node: ast.AST, arguments: Arguments) -> Value | None:
    taken = _get(machine, node, arguments)
    if taken is not None:
        machine.remove(arguments.positional[0], key_of(arguments.positional[1]))
    return taken


@_models("setdefault", of=DICT)
def _setdefault(machine: Loops, node: ast.AST, arguments: Arguments) -> Value | None:
    item = _get(machine, node, arguments)
    if item is not None:
        machine.store(node, arguments.positional[0], key_of(arguments.positional[1]), item)
    return item


@_models("update", of=DICT)
def _update(machine: Loops, node: ast.AST, arguments: Arguments) -> Value:
    target, *given = arguments.positional
    for other in given:
        if cells(other, DICT):
            other = _items(machine, node, Arguments([other], {})) or {}
        pairs = machine.exactly(other)
        for pair in [machine.each(node, other)] if pairs is None else pairs:
            parts = machine.exactly(pair) or []
            key, item = parts if len(parts) == 2 else (pair, pair)
            machine.store(node, target, key_of(key) if pairs else object(), item, machine.marks(key))
    for name, item in arguments.keywords.items():
        machine.store(node, target, key_of(constant(name)), item)
    if arguments.spread is not None:
        machine.store(node, target, object(), arguments.spread)
    return NONE


@_models("values", of=DICT)
def _values(machine: Loops, node: ast.AST, arguments: Arguments) -> Value:
    target = arguments.positional[0]
    if sole(target) and machine.has_known_keys(sole(target)):
        return on_terms(machine.sequence(machine.items(sole(target))), *target[sole(target)])
    unsure = sum(origin for origin, mark in machine.marks(target).items() if not mark.sure)
    return machine.several(
        any_of(on_terms(item, EVERY, unsure) for cell in cells(target) for item in machine.items(cell))
    )


@_models("items", of=DICT)
def _items(machine: Loops, node: ast.AST, arguments: Arguments) -> Value | None:
    return _zip(machine, node, Arguments([arguments.positional[0], _values(machine, node, arguments) or {}], {}))
