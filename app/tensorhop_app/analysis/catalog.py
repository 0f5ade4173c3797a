"""What is known of a server's models, apart from any one request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tensorhop_app.structs.wire import Config, Rewrite, Step, Tensor, Way, WireSpan

_MAX_NESTING = 8
_MAX_STEPS = 1000
_MAX_TENSORS = 256


@dataclass
class Catalog:
    configs: dict[str, Config] = field(default_factory=dict)
    instrumented: set[str] = field(default_factory=set)
    unloaded_ns: dict[str, int] = field(default_factory=dict)  # when the last instance of such a model left
    code: dict[str, str] = field(default_factory=dict)
    ways: dict[str, Way] = field(default_factory=dict)
    rewrites: dict[str, Rewrite] = field(default_factory=dict)
    # Each ensemble's steps, with nested ensembles spelled out, every step after those that feed it.
    ensembles: dict[str, list[Step]] = field(default_factory=dict)
    step_models: set[str] = field(default_factory=set)
    # For the steps of ensembles: model -> (role, tensor name) -> whether on the host -> the latest such tensor.
    step_tensors: dict[str, dict[tuple[str, str], dict[bool, Tensor]]] = field(default_factory=dict)

    def copy(self) -> "Catalog":
        """For reading, while this one goes on changing."""
        return merged_catalog([self])

    def index_ensembles(self) -> None:
        self.ensembles = {
            name: in_flow_order(self._flatten(config.steps, _MAX_NESTING))
            for name, config in self.configs.items()
            if config.steps
        }
        self.step_models = {step.model for steps in self.ensembles.values() for step in steps}

    @property
    def earlier_steps(self) -> set[str]:
        """The models that an ensemble runs before its last step."""
        return {step.model for steps in self.ensembles.values() for step in steps[:-1]}

    def without_nested(self, requests: Mapping[str, int]) -> dict[str, int]:
        """Of each ensemble's requests, those that no other ensemble made."""
        own = {name: requests.get(name, 0) for name in self.ensembles}
        for name in self.ensembles:
            for step in self.configs[name].steps:
                if step.model in own:
                    own[step.model] -= requests.get(name, 0)
        return own

    def remember_step(self, model: str, span: WireSpan) -> None:
        known = self.step_tensors.setdefault(model, {})
        for tensor in span.tensors:
            if tensor.call is None and len(known) < _MAX_TENSORS:
                known.setdefault((tensor.role, tensor.name), {})[tensor.device == "cpu"] = tensor

    def usual(self, model: str, role: str, name: str) -> Tensor | None:
        """A step's tensor, if it has always been on the same side."""
        sides = self.step_tensors.get(model, {}).get((role, name), {})
        return next(iter(sides.values())) if len(sides) == 1 else None

    def seen_on_gpu(self, model: str, role: str, name: str) -> bool:
        return False in self.step_tensors.get(model, {}).get((role, name), {})

    def _flatten(self, steps: tuple[Step, ...], depth: int) -> list[Step]:
        flat: list[Step] = []
        for position, step in enumerate(steps):
            inner = self.configs.get(step.model)
            if inner is None or not inner.steps or depth == 0 or len(flat) > _MAX_STEPS:
                flat.append(step)
                continue
            outer_names = step.inputs | step.outputs
            for part in self._flatten(inner.steps, depth - 1):
                inputs, outputs = (
                    {own: outer_names.get(name, f"{step.model}#{position}/{name}") for own, name in names.items()}
                    for names in (part.inputs, part.outputs)
                )
                flat.append(Step(part.model, inputs, outputs, ((step.model, str(position)), *part.within)))
        return flat


def merged_catalog(catalogs: Sequence[Catalog]) -> Catalog:
    """The later ones win. Replicas' catalogs share their parts, which are taken once."""
    merged = Catalog()
    for name in ("configs", "instrumented", "code", "ways", "rewrites", "ensembles", "step_models", "unloaded_ns"):
        latest_first = {id(part): part for part in (getattr(catalog, name) for catalog in reversed(catalogs))}
        for part in reversed(latest_first.values()):
            getattr(merged, name).update(part)
    return merged


def in_flow_order(steps: list[Step]) -> list[Step]:
    ordered: list[Step] = []
    while steps:
        unmade = {name for step in steps for name in step.outputs.values()}
        ready = [step for step in steps if unmade.isdisjoint(step.inputs.values())] or steps
        ordered += ready
        steps = [step for step in steps if not any(step is other for other in ready)]
    return ordered
