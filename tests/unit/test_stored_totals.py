"""Totals in SQLite: their bounds, their keys across releases, and the migration that brought them."""

import gzip
import json
import multiprocessing
import os
import signal
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest

from tensorhop_app.history.sqlite import key_numbers, schema
from tensorhop_app.resources import gpu_recording
from tensorhop_app.totals import keys
from tensorhop_app.totals.key_text import key_text, read_key
from tests.support.batches import Stub, span, tensor
from tests.support.fleet import DAY_S, Running
from tests.support.gpu_traffic import GpuTraffic
from tests.support.hub import Hub, Scope, Store, TraceFilter
from tests.unit.test_released_store import ANSWERS, LIST, RELEASED, differences


@pytest.fixture
def service(tmp_path: Path) -> Iterator[Running]:
    with closing(Running(lambda: Store(tmp_path, DAY_S, 2**20))) as running:
        yield running


def sql(folder: Path, statement: str, *values: object) -> list[Any]:
    with closing(sqlite3.connect(folder / "traces.sqlite")) as connection, connection:
        return connection.execute(statement, values).fetchall()


def shaped(first: int, count: int) -> dict[str, Any]:
    return span(0, 1, [tensor(f"t{size % 20}", "input", shape=[size]) for size in range(first, first + count)])


def test_past_the_size_limit_old_periods_get_coarser_and_nothing_is_lost(service: Running, tmp_path: Path) -> None:
    stub = Stub("model")
    for _ in range(60):
        service.send(stub, shaped(1, 600))
        service.wait(11)
    assert sql(tmp_path, "SELECT sum(length(cells)) FROM period_cells")[0][0] <= 2**19
    assert service.requests() == {"model": 60}
    assert service.hub.timeline(Scope(), "model")["step"] >= 10
    assert service.requests(window=30) == {"model": 2}


def test_keys_are_freed_in_memory_and_in_the_store_and_no_metric_falls(service: Running, tmp_path: Path) -> None:
    stub = Stub("model")
    for first in (1, 1001):
        service.send(stub, shaped(first, 640))
        for _ in range(5):
            service.wait(3000)
            service.serve(stub, 1)
    assert service.hub.status(Scope())["shed"] == {}
    assert len(service.hub._history._backlog.totals.table.keys) < 700
    sizes = [line for line in service.hub.metrics().decode().splitlines() if line.startswith("tensorhop_tensor_bytes")]
    assert sum(float(line.split()[-1]) for line in sizes) == 4 * (sum(range(1, 641)) + sum(range(1001, 1641)))

    [(highest,)] = sql(tmp_path, "SELECT max(number) FROM keys")
    service.wait(32 * DAY_S)
    service.wait(DAY_S)
    service.send(stub, shaped(5001, 100))
    service.wait(2)
    assert sql(tmp_path, "SELECT count(*) < 240, max(number) <= ? FROM keys", highest) == [(1, 1)]
    service.restart()
    shapes = [one["shape"] for entry in service.hub.detail(Scope(), "model")["tensors"] for one in entry["shapes"]]
    assert sorted(shapes) == [[size] for size in range(5001, 5101)]


def test_a_store_that_is_short_of_keys_sheds_shapes_and_says_so(
    service: Running, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(key_numbers, "MAX_KEYS", 500)
    service.send(Stub("model"), shaped(1, 600))
    service.wait()
    # Each tensor is counted at its model and on its wire.
    assert 990 < service.hub.status(Scope())["shed"]["shapes"] < 1020
    assert sum(entry["cpu"] for entry in service.hub.detail(Scope(), "model")["tensors"]) == 600


def test_every_key_of_real_traffic_reads_back_as_it_was() -> None:
    hub = Hub()
    real = hub._history._recordings[hub.open_recording(gpu_recording())].timeline.table.keys
    assert {keys.Occurrences, keys.Hops, keys.Work} <= set(map(type, real))
    assert [repr(read_key(key_text(key))) for key in real] == list(map(repr, real))


@pytest.mark.parametrize(
    ("stored", "key"),
    [
        ({"Requests": {"model": "m"}}, keys.Requests("m", False)),
        ({"Requests": {"model": "m", "of_a_later_release": 1}}, keys.Requests("m")),
        ({"Requests": {"tapped": True}}, None),
        ({"OfALaterRelease": {"model": "m"}}, None),
        ({"Popen": {"args": "true"}}, None),
        ([], None),
    ],
)
def test_another_releases_key_is_read_as_far_as_it_can_be(stored: object, key: keys.Key | None) -> None:
    assert read_key(json.dumps(stored)) == key


@pytest.mark.parametrize(
    "change", [("host_round_trip", "later_rule"), ('"detail":[', '"detail":[1,'), ("Plan", "Later")]
)
def test_a_finding_of_another_release_costs_only_itself(
    service: Running, tmp_path: Path, change: tuple[str, str]
) -> None:
    for batch in GpuTraffic().request():
        service.hub.ingest(batch)
    service.restart()
    assert service.findings("host_round_trip")
    sql(tmp_path, "UPDATE keys SET text = replace(text, ?, ?)", *change)
    service.restart()
    assert (service.hub.findings(Scope())["findings"], service.requests()) == ([], {"caller": 1, "callee": 1})


def die_while_migrating(folder: Path, after_traces: int) -> None:
    """As by a power cut, with changed pages on the disk and not only in SQLite's cache."""
    connection, read, seen = sqlite3.connect(folder / "traces.sqlite", isolation_level=None), schema._models_in, []
    connection.execute("PRAGMA cache_size = 1")

    def read_or_die(view: bytes) -> dict[str, str]:
        seen.append(view)
        if len(seen) > after_traces:
            os.kill(os.getpid(), signal.SIGKILL)
        return read(view)

    schema._models_in = read_or_die
    schema.migrate(connection, 1)


@pytest.mark.parametrize("interrupted", [False, True])
def test_the_released_store_migrates_whole(tmp_path: Path, interrupted: bool) -> None:
    (tmp_path / "traces.sqlite").write_bytes(gzip.decompress((RELEASED / "store.sqlite.gz").read_bytes()))
    dump = "SELECT * FROM traces JOIN trace_models USING (seq)"
    released = sql(tmp_path, dump)
    if interrupted:
        child = multiprocessing.get_context("fork").Process(target=die_while_migrating, args=(tmp_path, 40))
        child.start()
        child.join()
        assert child.exitcode == -signal.SIGKILL
        assert (sql(tmp_path, "PRAGMA user_version"), sql(tmp_path, dump)) == ([(1,)], released)
    with closing(Running(lambda: Store(tmp_path, 10**10, 2**28))) as service:
        rows = service.hub.traces(Scope(version="1"), TraceFilter())
        assert list(differences(ANSWERS[LIST], rows, LIST)) == []
        for path in (f"{LIST}/{row['id']}" for row in rows["traces"]):
            assert (
                list(
                    differences(ANSWERS[path], json.loads(json.dumps(service.hub.trace(path.rpartition("/")[2]))), path)
                )
                == []
            )
        assert service.hub.traces(Scope(version="2"), TraceFilter())["traces"] == []
        service.serve(Stub("model"), 1)
        service.restart()
        assert service.requests() == {"model": 1}
    assert sql(tmp_path, "PRAGMA user_version") == [(3,)]


def test_each_kind_of_real_request_is_the_same_when_analysed_again(tmp_path: Path) -> None:
    hub = Hub()
    rows = hub.traces(Scope(hub.open_recording(gpu_recording())), TraceFilter(limit=1000))["traces"]
    for row in {row["model"]: row for row in rows}.values():
        (tmp_path / "one").write_bytes(hub.trace_recording(row["id"]))
        later = Hub()
        later.open_recording(tmp_path / "one")
        then, now = hub.trace(row["id"]), later.trace(row["id"])
        assert (now["spans"], now["round_trips"]) == (then["spans"], then["round_trips"]), row["model"]
