"""Exact changes that keep a value on the GPU. One is offered only if every use then gives the same bits."""

from __future__ import annotations

import ast
from typing import Any, Callable, NamedTuple

from tensorhop.source.sources import Sources
from tensorhop.source.splices import Editor, Refused, Splice
from tensorhop.source.watch import UPLOAD, Place, Use, Watch

_TRITON = "triton_python_backend_utils"


def _named(prefixes: str, names: str) -> frozenset[str]:
    return frozenset(prefix + name for prefix in prefixes.split() for name in names.split())


_ANYWHERE = _named(".", "shape ndim reshape clip squeeze tolist item") | {"index", "iterate", "test", "builtins.len"}
_ARITHMETIC = frozenset(
    ["Add", "Sub", "Mult", "USub", "Lt", "LtE", "Gt", "GtE", "Eq", "NotEq", "builtins.float", "builtins.int"]
)
_PYTORCH_ONLY = _named(
    ". torch.",
    "clamp clamp_min clamp_max relu abs neg flip roll permute unsqueeze cat stack where maximum minimum floor ceil",
) | _named(".", "float half double long contiguous detach clone dim numel") | {"torch.nn.functional.relu"}  # fmt: skip
# NumPy has these too, and means something else by them.
_PYTORCH = _PYTORCH_ONLY | _ARITHMETIC | _named(". torch.", "transpose flatten amax amin clip") | {".size", ".dtype"}
_CUPY = _ARITHMETIC | _named(
    "numpy. .", "clip abs maximum minimum max min flip roll transpose reshape squeeze expand_dims stack concatenate"
) | _named(".", "astype copy ravel size dtype T")  # fmt: skip
_NUMPY_IN_PYTORCH = {"numpy.clip": "clamp", "numpy.abs": "abs", "numpy.stack": "stack", "numpy.concatenate": "cat"}
_UPLOADS = {
    "torch": frozenset({".to", ".cuda", "torch.as_tensor"}),
    "cupy": frozenset({"cupy.asarray", "cupy.array", "tensorhop.to_cupy"}),
}
_HANDS_ON = frozenset({f"{_TRITON}.Tensor.from_dlpack", "tensorhop.to_tensor", "torch.utils.dlpack.to_dlpack"})
_READS_ANYWHERE = frozenset({".to_dlpack", "torch.from_dlpack", "torch.utils.dlpack.from_dlpack", "tensorhop.to_cupy"})


class Rewrite(NamedTuple):
    """For one download, or one read of a tensor. None where no change is sure to work; empty where none is needed."""

    library: str | None  # "torch" or "cupy", if the model's code has chosen
    keep: tuple[Splice, ...] | None  # leaves the value on the GPU
    fetch: tuple[Splice, ...] | None  # lets the read take a GPU tensor, by downloading it


def _is_only_passed_on(use: Use) -> bool:
    """Once the value is in one of Triton's tensors, its place matters only to what reads that."""
    reads = use.name.endswith(("numpy", "dlpack", "to_cupy", "unread", "recursion", "kept"))
    return "wrapped" in use.operands and "moved" not in use.operands and not reads


class Rewriter:
    def __init__(self, sources: Sources, watch: Watch, place: Place, packages: set[str], has_cupy: bool) -> None:
        self._sources = sources
        self._watch = watch
        self._place = place
        self._node: Any = place.node
        self._origin = watch.origins[place]
        self._operation = watch.operations[place]
        self._uses = [use for use in watch.uses.get(self._origin, ()) if set(use.operands) != {"plain"}]
        self._has_cupy = has_cupy or "cupy" in packages
        self._library = self._library_of(packages)
        self._editors: dict[str, Editor] = {}

    def rewrite(self) -> Rewrite:
        return Rewrite(self._library, self._attempt(self._keep), self._attempt(self._fetch))

    def _library_of(self, packages: set[str]) -> str | None:
        used = {self._operation, *(use.name for use in self._uses)}
        if any(name.startswith("torch.") or name in (".cpu", ".to", ".cuda") for name in used):
            return "torch"
        if any(name.startswith("cupy.") or name in (".get", "tensorhop.to_cupy") for name in used):
            return "cupy"
        return next((name for name in ("torch", "cupy") if name in packages), None)

    def _attempt(self, change: Callable[[], None]) -> tuple[Splice, ...] | None:
        self._editors = {}
        try:
            if not self._is_guarded():
                change()
        except Refused:
            return None
        return tuple(splice for editor in self._editors.values() for splice in editor.splices())

    def _is_guarded(self) -> bool:
        """Whether the code asks where a tensor is before it reads it, and so has its own way for the GPU."""
        file = self._sources.file_of(self._node)
        tests = (above.test for above in file.ancestors(self._node) if isinstance(above, (ast.If, ast.IfExp)))
        asks = any(getattr(part, "attr", "") == "is_cpu" for test in tests for part in ast.walk(test))
        return asks and self._operation == ".as_numpy"

    def _editor(self, node: Any, alone: bool = True) -> Editor:
        """`alone` refuses a line that also serves other callers, as a converter helper does."""
        if not isinstance(node, ast.Call) or (alone and len(self._watch.places[node]) > 1):
            raise Refused
        file = self._sources.file_of(node)
        return self._editors.setdefault(file.name, Editor(file))

    def _fetch(self) -> None:
        if self._operation == ".as_numpy" and self._library == "torch":
            editor = self._editor(self._node)
            editor.method_to_function(self._node, editor.name("torch", "from_dlpack"), ".cpu().numpy()")
        elif self._operation == ".as_numpy" and self._has_cupy:
            editor = self._editor(self._node, alone=False)
            editor.method_to_function(self._node, editor.name("tensorhop", "to_numpy"))
        elif self._operation in _READS_ANYWHERE:
            self._keep()  # It would simply arrive on the GPU.
        elif self._operation != "tensorhop.to_numpy":
            raise Refused

    def _keep(self) -> None:
        if self._operation == "tensorhop.to_cupy":
            return
        watch, library = self._watch, self._library or "cupy"
        in_place = not watch.changed.isdisjoint(watch.aliases.get(self._origin, ()))
        if self._origin & watch.lost or in_place or (library == "cupy" and not self._has_cupy):
            raise Refused
        self._take_out_copy(library)
        was_numpy = self._operation == ".as_numpy" or any(use.name == ".numpy" for use in self._uses)
        for use in self._uses:
            if use.name == f"{_TRITON}.Tensor" and use.operands[-1:] == ("moved",):
                self._build_from_gpu(use.place.node, library)
            elif use.name in _HANDS_ON or _is_only_passed_on(use):
                continue
            elif "other" in use.operands or use.operands[:1] != ("moved",):
                raise Refused
            elif UPLOAD in (use.place.roles or ()):
                self._leave_upload(use, library)
            elif library == "torch":
                self._in_pytorch(use, was_numpy)
            elif use.name not in _ANYWHERE | _CUPY:
                raise Refused

    def _take_out_copy(self, library: str) -> None:
        node, operation = self._node, self._operation
        if operation in _READS_ANYWHERE:
            return
        editor = self._editor(node)
        arguments = [getattr(argument, "value", None) for argument in (*node.args, *node.keywords)]
        if operation == ".as_numpy":
            function = ("torch", "from_dlpack") if library == "torch" else ("tensorhop", "to_cupy")
            editor.method_to_function(node, editor.name(*function))
        elif operation == "tensorhop.to_numpy" and library == "cupy":
            editor.replace(node.func, editor.name("tensorhop", "to_cupy"))
        elif self._place in self._watch.strided:
            raise Refused
        elif (operation, arguments) in ((".cpu", []), (".to", ["cpu"]), (".get", [])):
            editor.drop_method(node)
        elif operation == "cupy.asnumpy":
            editor.unwrap(node)
        else:
            raise Refused

    def _leave_upload(self, use: Use, library: str) -> None:
        """It does nothing to what is on the GPU already."""
        node: Any = use.place.node
        if use.place in self._watch.strided and self._operation not in _READS_ANYWHERE | {".as_numpy"}:
            raise Refused
        if use.name == "torch.tensor":
            editor = self._editor(node)
            editor.replace(node.func, editor.name("torch", "as_tensor"))
        elif use.name not in _UPLOADS[library]:
            raise Refused
        elif use.name == "cupy.asarray" and node.args == [self._node] and not node.keywords:
            self._editor(node).unwrap(node)

    def _in_pytorch(self, use: Use, was_numpy: bool) -> None:
        node: Any = use.place.node
        if use.name == ".numpy":
            self._editor(node).drop_method(node)
        elif use.name == "torch.from_numpy" and len(self._watch.places[node]) == 1:
            self._editor(node).unwrap(node)
        elif use.name in ("torch.from_numpy", "torch.tensor"):
            editor = self._editor(node, alone=use.name == "torch.tensor")
            editor.replace(node.func, editor.name("torch", "as_tensor"))
        elif use.name in _NUMPY_IN_PYTORCH and all(keyword.arg == "axis" for keyword in node.keywords):
            editor = self._editor(node)
            editor.replace(node.func, editor.name("torch", _NUMPY_IN_PYTORCH[use.name]))
        elif use.name == "index" and any(getattr(part, "step", None) for part in ast.walk(node)):
            raise Refused  # PyTorch has no negative steps.
        elif use.name not in _ANYWHERE | (_PYTORCH_ONLY if was_numpy else _PYTORCH) | _READS_ANYWHERE | {
            "torch.as_tensor"
        }:
            raise Refused

    def _build_from_gpu(self, node: Any, library: str) -> None:
        if library == "torch" and len(self._watch.places[node]) == 1 and len(node.args) == 2:
            editor = self._editor(node)
            editor.surround(node.func, "", ".from_dlpack")
            plain = isinstance(node.args[1], (ast.Name, ast.Call, ast.Attribute, ast.Subscript))
            editor.surround(node.args[1], *(("", ".contiguous()") if plain else ("(", ").contiguous()")))
        elif len(node.args) == 2:
            editor = self._editor(node, alone=False)
            editor.replace(node.func, editor.name("tensorhop", "to_tensor"))
        else:
            raise Refused
