"""Searches, which run on the event loop: each reads one index, newest first, and stops at its limit."""

from tensorhop_app.history.sqlite.entry import int64
from tensorhop_app.model.queries import TraceFilter


def search_statement(wanted: TraceFilter) -> tuple[str, list[str | int]]:
    conditions = ["1"]
    values: list[str | int] = []
    for condition, value in (
        ("model = ?", wanted.model),
        ("request_id = ?", wanted.request_id),
        ("duration_ns >= ?", wanted.min_duration_ns),
        ("duration_ns <= ?", wanted.max_duration_ns),
        ("received_ns >= ?", wanted.since_ns),
        ("received_ns <= ?", wanted.until_ns),
    ):
        if value is not None:
            conditions.append(condition)
            values.append(value if isinstance(value, str) else int64(value))
    # SQLite uses a partial index only when the statement spells out its condition.
    for column, flag in (("round_trip", wanted.round_trip), ("error", wanted.error)):
        if flag is not None:
            conditions.append(f"{column} = {int(flag)}")
    if wanted.sources is not None:
        conditions.append(f"source IN ({', '.join('?' * len(wanted.sources))})")
        values.extend(wanted.sources)
    matches = f"SELECT seq FROM {_narrowest(wanted)} WHERE {' AND '.join(conditions)} ORDER BY received_ns DESC LIMIT ?"
    statement = f"SELECT row FROM traces WHERE seq IN ({matches}) ORDER BY received_ns DESC, seq DESC"
    return statement, [*values, int64(max(wanted.limit, 0))]


def _narrowest(wanted: TraceFilter) -> str:
    if wanted.model is not None:
        return "trace_models"
    if wanted.request_id is not None:
        return "traces INDEXED BY traces_by_request"
    if wanted.error:
        return "traces INDEXED BY traces_with_error"
    if wanted.round_trip:
        return "traces INDEXED BY traces_with_round_trip"
    return "traces INDEXED BY traces_by_time"
