"""A model's costliest lines in a window, and how they have changed with its code."""

from collections import Counter, defaultdict
from collections.abc import Callable

from tensorhop_app.analysis.lines import ranked_lines
from tensorhop_app.structs import api
from tensorhop_app.structs.wire import LineTime
from tensorhop_app.totals import keys
from tensorhop_app.totals.lines import revision_of
from tensorhop_app.views.window import Window

_LISTED = 100
_TOGETHER_S = 30  # Versions that a server starts with load in any order.
_Chosen = Callable[[keys.LineTime | keys.Profiled], bool]


class Profiles:
    def __init__(self, window: Window) -> None:
        self._window = window
        self._times: dict[str, list[tuple[keys.LineTime, LineTime]]] = defaultdict(list)
        for key, cpu_ns, whole_ns in window.totals.rows(keys.LineTime):
            line, code, call = (keys.OTHER, "", None) if isinstance(key.place, str) else key.place
            self._times[key.model].append((key, LineTime(line, code, call, round(cpu_ns), round(whole_ns - cpu_ns))))

    def lines(self, model: str, chosen: _Chosen = lambda _: True) -> list[api.ProfileLine]:
        rows = self._window.totals.rows(keys.Profiled)
        requests = sum(count for key, count, _ in rows if key.model == model and chosen(key))
        return ranked_lines((time for key, time in self._times[model] if chosen(key)), requests or 1.0)

    def revisions(self, model: str) -> list[str]:
        """Those that have samples, in the order in which they were loaded."""
        sampled, window = sorted({key.revision for key, _ in self._times[model]}), self._window
        if len(sampled) < 2:
            return sampled
        loads = sorted(window.history.loads(window.origin, {model}, window.between.until_s))
        loaded_s = {revision_of(load.version, load.code): load.at_s for load in loads if load.event in ("load", "seen")}
        together_s = max(loaded_s.values(), default=0) - _TOGETHER_S

        def order(revision: str) -> tuple[int, str, int]:
            at_s = loaded_s.get(revision, 0)
            return min(at_s, together_s), revision.partition("/")[0].zfill(20), at_s

        return sorted(sampled, key=order)

    def leading_line(self, model: str, of_slow_tail: bool = False) -> api.ProfileLine | None:
        """In the model's latest code. For a slow tail, the line that takes longest beyond its usual time."""
        latest = self.revisions(model)[-1:]
        lines = self.lines(model, lambda key: key.revision in latest and key.slow >= of_slow_tail)
        usual = self.lines(model, lambda key: key.revision in latest and not key.slow) if of_slow_tail else []
        usual_ns = {one.line: one.duration_ns for one in usual}
        named = (one for one in lines if one.line != keys.OTHER)
        return max(named, key=lambda one: one.duration_ns - usual_ns.get(one.line, 0), default=None)

    def change(self, model: str) -> api.ProfileChange | None:
        """Lines are matched by their code, since an edit moves all that follow it."""
        compared = self.revisions(model)[-2:]
        if len(compared) < 2:
            return None
        places: dict[str, str] = {}

        def by_code(revision: str) -> Counter[str]:
            spent_ns: Counter[str] = Counter()
            for one in reversed(self.lines(model, lambda key: key.revision == revision)):
                places[one.code] = one.line
                spent_ns[one.code] += one.duration_ns
            return spent_ns

        before, after = map(by_code, compared)
        lines = [api.LineChange(line, code, before[code], after[code]) for code, line in places.items()]
        lines.sort(key=lambda one: -abs(one.after_ns - one.before_ns))
        previous_version, version = (revision.partition("/")[0] for revision in compared)
        return api.ProfileChange(previous_version, version, lines[:_LISTED])


def profile_view(window: Window, model: str) -> api.Profile:
    profiles = Profiles(window)
    return api.Profile(profiles.lines(model)[:_LISTED], profiles.change(model))
