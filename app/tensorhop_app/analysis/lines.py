"""Ranks sampled lines, of one request or of many."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from tensorhop_app.structs import api
from tensorhop_app.structs.wire import LineTime


def ranked_lines(times: Iterable[LineTime], requests: float = 1.0) -> list[api.ProfileLine]:
    calls: dict[tuple[str, str], Counter[str | None]] = defaultdict(Counter)
    cpu_ns: Counter[tuple[str, str]] = Counter()
    for at in times:
        calls[at.line, at.code][at.call] += at.cpu_ns + at.wait_ns
        cpu_ns[at.line, at.code] += at.cpu_ns
    spent_ns = +Counter({where: called.total() for where, called in calls.items()})
    whole_ns = spent_ns.total()
    return [
        api.ProfileLine(
            *where, ns / whole_ns, cpu_ns[where] / ns, round(ns / requests), calls[where].most_common(1)[0][0]
        )
        for where, ns in spent_ns.most_common()
    ]
