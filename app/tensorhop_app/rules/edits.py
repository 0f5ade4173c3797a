"""Exact changes to a config or a line of code. A line that is not recognised gets none, only advice."""

import ast
from collections.abc import Callable
from functools import partial

from tensorhop_app.rules.base import Edit

GPU_INPUTS = 'parameters { key: "FORCE_CPU_ONLY_INPUT_TENSORS" value: { string_value: "no" } }'

_Rewrite = Callable[[ast.Call, Callable[[ast.AST], str]], str | None]


def in_config(model: str, after: str, before: str | None = None) -> Edit:
    return Edit(f"{model}/config.pbtxt", None, before, after)


def replace_on(line: str | None, code: dict[str, str], before: str, after: str) -> list[Edit]:
    text = code.get(line or "", "")
    return _edit(line, text, text.replace(before, after)) if line else []


def read_anywhere(line: str | None, code: dict[str, str], helper: str = "to_cupy") -> list[Edit]:
    """Turns a read of a tensor as NumPy into one that also works on the GPU."""
    checks_already = "is_cpu()" in code.get(line or "", "")
    return [] if checks_already else _rewrite(line, code, partial(_read, helper))


def stay_on_gpu(line: str | None, code: dict[str, str]) -> list[Edit]:
    """Takes the download out of a line."""
    return _rewrite(line, code, _download)


def output_anywhere(line: str | None) -> list[Edit]:
    """Lets the file that holds `line` build tensors from GPU arrays."""
    if line is None:
        return []
    file = line.rpartition(":")[0]
    return [Edit(file, None, "pb_utils.Tensor(", "tensorhop.to_tensor("), Edit(file, None, None, "import tensorhop")]


def _name(call: ast.Call) -> str:
    return call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")


def _owner(node: ast.AST, method: str) -> ast.expr | None:
    """The X of `X.method()`."""
    called = isinstance(node, ast.Call) and not node.args and not node.keywords and node.func
    return called.value if isinstance(called, ast.Attribute) and called.attr == method else None


def _read(helper: str, call: ast.Call, text: Callable[[ast.AST], str]) -> str | None:
    inner = _owner(call.args[0], "as_numpy") if call.args else None
    function = text(call.func)
    if inner is not None and function == "torch.from_numpy":
        return f"torch.from_dlpack({text(inner)})"
    if inner is not None and function in ("torch.tensor", "torch.as_tensor"):
        return text(call).replace(text(call.args[0]), f"torch.from_dlpack({text(inner)})", 1)
    if inner is not None and function in ("cp.asarray", "cupy.asarray") and not (call.args[1:] or call.keywords):
        return f"tensorhop.to_cupy({text(inner)})"
    downloads = helper != "to_numpy" and _name(call) == "to_numpy" and call.args
    tensor = _owner(call, "as_numpy") or (call.args[0] if downloads else None)
    return f"tensorhop.{helper}({text(tensor)})" if tensor is not None else None


def _download(call: ast.Call, text: Callable[[ast.AST], str]) -> str | None:
    if _name(call) == "numpy":
        return text(call)  # NumPy code cannot run on a PyTorch tensor, so no change to this line alone is right.
    if _name(call) == "to_numpy" and call.args:
        return f"tensorhop.to_cupy({text(call.args[0])})"
    array = call.args[0] if _name(call) == "asnumpy" and call.args else _owner(call, "get") or _owner(call, "cpu")
    if array is None:
        return None
    return text(array) if isinstance(array, (ast.Name, ast.Call, ast.Attribute, ast.Subscript)) else f"({text(array)})"


def _rewrite(line: str | None, code: dict[str, str], rewrite: _Rewrite) -> list[Edit]:
    before = code.get(line or "", "")
    try:
        tree = ast.parse(before)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []

    def text(node: ast.AST) -> str:
        return ast.get_source_segment(before, node) or ""

    after = before
    # Outermost first: once it is replaced, the text of the calls inside it is no longer there to match.
    for node in ast.walk(tree):
        changed = rewrite(node, text) if isinstance(node, ast.Call) else None
        if changed == text(node):
            return []
        if changed is not None:
            after = after.replace(text(node), changed, 1)
    return _edit(line, before, after) if line else []


def _edit(line: str, before: str, after: str) -> list[Edit]:
    file, _, number = line.rpartition(":")
    if before == after or not number.isdecimal():
        return []
    edits = [Edit(file, int(number), before, after)]
    if "tensorhop." in after and "tensorhop." not in before:
        edits.append(Edit(file, None, None, "import tensorhop"))
    return edits


def as_text(edits: tuple[Edit, ...]) -> str:
    parts = []
    for edit in edits:
        if edit.before is None:
            parts.append(f"Add to {edit.file}:\n    {edit.after}")
        else:
            place = f"{edit.file}:{edit.line}" if edit.line else edit.file
            parts.append(f"In {place}, replace\n    {edit.before}\nwith\n    {edit.after}")
    return "\n\n".join(parts)
