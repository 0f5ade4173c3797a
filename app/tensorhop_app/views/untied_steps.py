"""The steps of an ensemble that could not be tied to its requests, and their wires, from its config.

Without the tap that is so for a model which also works for others, if the ensemble's requests have no ids.
"""

from collections.abc import Iterator

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.outline import MAX_STEPS, declared_tensor, maker_of
from tensorhop_app.analysis.places import WHOLE, path_of_step
from tensorhop_app.totals import keys
from tensorhop_app.views.ensemble_edges import failed_before
from tensorhop_app.views.window import Window


def untied_steps(
    window: Window, ensemble: str, seen: list[keys.Steps]
) -> Iterator[tuple[keys.Steps | keys.Wires, float]]:
    """Each with the share of the ensemble's requests that get that far."""
    catalog, requests = window.catalog, window.requests.get(ensemble, (0, 0))[0] or 1
    steps = catalog.ensembles.get(ensemble, [])[:MAX_STEPS]
    paths = [path_of_step((), position, step) for position, step in enumerate(steps)]
    columns = [max((key.column for key in seen if key.path[: len(path)] == path), default=0) for path in paths]
    if not all(any(key.path[: len(path)] == path for path in paths) for key in seen):
        return  # The requests ran under another config.
    untied = [position for position, column in enumerate(columns) if not column]

    def wire(name: str, target: int | None, taken_as: str) -> keys.Wires:
        source, given_as = maker_of(name, steps) or (None, name)
        maker = None if source is None else steps[source].model
        taker = None if target is None else steps[target].model
        made = declared_tensor(catalog, maker or ensemble, given_as)
        made_on, taken_on = _side(catalog, maker), _side(catalog, taker)
        source_path, target_path = (() if end is None else paths[end] for end in (source, target))
        ends = (ensemble, maker, maker and WHOLE, taker, taker and WHOLE, given_as)
        more = (source_path, target_path, taken_as, "traced", made.dtype or None)
        labels = (*ends, made_on, made_on, taken_on, False, *more)
        return keys.Wires(*labels, made.shape if made.dtype else keys.OTHER)

    for position in untied:
        step = steps[position]
        makers = filter(None, (maker_of(name, steps) for name in step.inputs.values()))
        columns[position] = 1 + max((columns[maker] for maker, _ in makers), default=0)
        on_gpu = _side(catalog, step.model) == "gpu"
        share = max(0.0, 1 - sum(failed_before(window, ensemble, step, steps)) / 2 / requests)
        yield keys.Steps(ensemble, step.model, WHOLE, columns[position], False, on_gpu, paths[position]), share
        yield from ((wire(name, position, own), share) for own, name in step.inputs.items())
        delivered = [one.name for one in catalog.configs[ensemble].outputs if one.name in step.outputs.values()]
        yield from ((wire(name, None, name), 1 - window.errors_in_triton[ensemble] / requests) for name in delivered)


def untied_errors(window: Window, ensemble: str, model: str) -> float | None:
    """How many of the ensemble's requests failed in that step, where the counts of errors leave no doubt."""
    errors, models = window.errors_in_triton, [step.model for step in window.catalog.ensembles[ensemble]]
    most = min(errors[model], errors[ensemble])
    in_others = sum(errors[other] for other in set(models) - {model})
    return most if not most or (models.count(model) == 1 and errors[ensemble] - in_others >= most) else None


def _side(catalog: Catalog, model: str | None) -> str:
    return "cpu" if model is None or declared_tensor(catalog, model, "").device == "cpu" else "gpu"
