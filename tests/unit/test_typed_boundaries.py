"""
No untyped mapping, such as `dict[str, Any]`, crosses a folder of the service.

Only public names are imported, and no public name may have such a type, so one stays within its own module.
"""

import ast
from collections.abc import Iterator
from pathlib import Path

import pytest

import tensorhop_app

PACKAGE = Path(tensorhop_app.__file__).parent
# No folder imports cli/, which is the top layer.
OUTERMOST = ("cli",)
MAPPINGS = {"dict", "Dict", "defaultdict", "OrderedDict", "Mapping", "MutableMapping"}


def is_untyped(node: ast.AST | None, aliases: set[str]) -> bool:
    match node:
        case None:
            return False
        case ast.Constant(value=str(quoted)) if quoted.endswith(("]", "| None")):
            return is_untyped(ast.parse(quoted), aliases)
        case ast.Name(id=name):
            return name in aliases
        case ast.Subscript(value=ast.Name(id=name) | ast.Attribute(attr=name), slice=ast.Tuple(elts=[_, value])):
            if name in MAPPINGS and {"Any", "object"} & set(ast.unparse(value).replace("typing.", "").split(" | ")):
                return True
    return any(is_untyped(child, aliases) for child in ast.iter_child_nodes(node))


def is_private(name: str) -> bool:
    return name.startswith("_") and not name.startswith("__")


def leaks(body: list[ast.stmt], aliases: set[str]) -> Iterator[str]:
    for statement in body:
        match statement:
            case ast.ImportFrom(module=str(module), names=names) if module.startswith("tensorhop_app"):
                yield from (imported.name for imported in names if is_private(imported.name))
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Subscript() | ast.BinOp() | ast.Name() as value):
                if is_untyped(value, aliases):
                    aliases.add(name)
                    yield from [] if is_private(name) else [name]
            case ast.AnnAssign(target=ast.Name(id=name), annotation=annotation) if not is_private(name):
                yield from [name] if is_untyped(annotation, aliases) else []
            case ast.ClassDef(name=name) if not is_private(name):
                yield from leaks(statement.body, aliases)
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) if not is_private(name):
                types = [part.annotation for part in ast.walk(statement.args) if isinstance(part, ast.arg)]
                for part in ast.walk(statement):
                    if isinstance(part, ast.AnnAssign) and not is_private(getattr(part.target, "attr", "_local")):
                        types.append(part.annotation)
                yield from [name] if any(is_untyped(kind, aliases) for kind in (*types, statement.returns)) else []


def test_no_untyped_mapping_leaves_its_module() -> None:
    modules = [path for path in PACKAGE.rglob("*.py") if path.relative_to(PACKAGE).parts[0] not in OUTERMOST]
    assert len(modules) > 50
    found = [f"{path}: {name}" for path in modules for name in leaks(ast.parse(path.read_text()).body, set())]
    assert found == []


@pytest.mark.parametrize(
    "source",
    [
        "def leak() -> list[dict[str, Any]]: ...",
        "async def leak(row: 'Mapping[str, object] | None'): ...",
        "leak = dict[str, Any]",
        "_Json = dict[str, Any]\ndef leak(each: Callable[[], _Json]): ...",
        "class Row:\n  leak: dict[str, Any | None]",
        "class Row:\n  def leak(self):\n    self.values: dict[str, Any] = {}",
        "from tensorhop_app.views.graph import _leak",
    ],
)
def test_each_way_out_is_noticed(source: str) -> None:
    assert [name.lstrip("_") for name in leaks(ast.parse(source).body, set())] == ["leak"]
