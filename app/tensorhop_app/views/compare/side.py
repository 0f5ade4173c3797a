"""One side of a comparison, arranged for look-up."""

from tensorhop_app.capacity.account import runs_per_request
from tensorhop_app.structs import api
from tensorhop_app.structs.api.summary import ModelWork


class Side:
    def __init__(self, summary: api.Summary) -> None:
        self.summary = summary
        self.entries = {row.model: row for row in summary.models if row.requests or row.open_ns}
        self.models = {work.model: work for work in summary.all_models}
        self._reached: dict[str, dict[str, float]] = {}

    def reached(self, entry: str) -> dict[str, float]:
        """How often each model runs for one request to `entry`, that one included."""
        if entry not in self._reached:
            self._reached[entry] = runs_per_request(
                entry, lambda model: self.models[model].calls if model in self.models else {}
            )
        return self._reached[entry]

    def unseen(self, figure: str, model: str) -> list[api.Problem]:
        """What leaves that figure in doubt, for a request to the model."""
        return [problem for problem in self.summary.unseen if problem.touches(figure, self.reached(model))]

    def sample_rate(self, model: str) -> float:
        """An ensemble has no spans, and goes by its steps."""
        own = self.models.get(model)
        if own and own.sample_rate is not None:
            return own.sample_rate
        rates = [self.models[other].sample_rate for other in self.reached(model).keys() & self.models.keys()]
        return min((rate for rate in rates if rate is not None), default=1.0)

    def succeeded(self, model: str) -> float:
        """Its runs in requests that went well to the end. One that failed may have stopped short of a fault."""
        if model not in self.models:
            return 0
        callers = [row for entry, row in self.entries.items() if model in self.reached(entry)]
        own = _successes(self.models[model])
        return min(own, sum(_successes(row) * self.reached(row.model)[model] for row in callers)) if callers else own


def _successes(row: api.SummaryRow | ModelWork) -> float:
    return max(0, row.requests - (row.errors or 0))
