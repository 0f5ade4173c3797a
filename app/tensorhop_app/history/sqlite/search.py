"""Searches for traces. Each reads one index, and by time it stops at its limit."""

from tensorhop_app.history.entry import ORDERS, int64
from tensorhop_app.structs.queries import TraceFilter


def search_statement(wanted: TraceFilter) -> tuple[str, list[str | int]]:
    conditions = ["1"]
    values: list[str | int] = []
    timed = "model_ns" if wanted.times_model and wanted.model is not None else "duration_ns"
    prefix = wanted.request_id_prefix
    for condition, value in (
        ("model = ?", wanted.model),
        ("request_id = ?", wanted.request_id),
        # As a range, which an index can serve.
        ("request_id >= ?", prefix),
        ("request_id < ? || x'f8'", prefix),
        (f"{timed} >= ?", wanted.min_duration_ns),
        (f"{timed} <= ?", wanted.max_duration_ns),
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
    if wanted.version is not None:
        of_any = "EXISTS (SELECT 1 FROM trace_models WHERE seq = found.seq AND version = ?)"
        conditions.append(of_any if wanted.model is None else "version = ?")
        values.append(wanted.version)
    column, falling = ORDERS[wanted.sort]
    its_id = "(SELECT id FROM traces WHERE seq = found.seq)"
    if wanted.after is not None:
        beyond, last = "<" if falling else ">", int64(-wanted.after[0] if falling else wanted.after[0])
        conditions.append(f"{column} {beyond}= ? AND ({column} {beyond} ? OR {its_id} > ?)")
        values += [last, last, wanted.after[1]]
    order = f"{column} {'DESC' if falling else 'ASC'}"
    matches = (
        f"SELECT seq FROM {_narrowest(wanted)} WHERE {' AND '.join(conditions)} ORDER BY {order}, {its_id} LIMIT ?"
    )
    # As one value, because fetching gives up the GIL for each row, and a busy event loop is slow to hand it back.
    rows = f"SELECT CAST(row AS TEXT) AS row FROM traces WHERE seq IN ({matches}) ORDER BY {order}, id"
    statement = f"SELECT '[' || coalesce(group_concat(row), '') || ']' FROM ({rows})"
    return statement, [*values, int64(max(wanted.limit, 0))]


def _narrowest(wanted: TraceFilter) -> str:
    if wanted.model is not None:
        return "trace_models AS found"
    if wanted.request_id is not None or wanted.request_id_prefix:
        return "traces AS found INDEXED BY traces_by_request"
    if wanted.error:
        return "traces AS found INDEXED BY traces_with_error"
    if wanted.round_trip:
        return "traces AS found INDEXED BY traces_with_round_trip"
    return "traces AS found INDEXED BY traces_by_time"
