"""Every recorded request can be found, and the history outlasts a wrong clock."""

import contextlib
import sqlite3
import time
from pathlib import Path

import pytest

from tensorhop.cli.loopback import free_port
from tests.support import native, wrong_clock
from tests.support.repository import Repository
from tests.support.service import Service
from tests.support.tapped import X, grpc_client, grpc_inputs, nodes
from tests.support.triton import Triton
from tests.support.wait import until, until_equal

DAYS_40 = 40 * 86_400


@pytest.fixture(scope="module")
def port():
    return free_port()


@pytest.fixture(scope="module")
def triton(tmp_path_factory, port):
    repository = Repository(tmp_path_factory.mktemp("models"))
    native.model(repository, "plain")
    repository.ensemble("chain", ["plain"] * 5)
    env = {"TENSORHOP_URL": f"http://127.0.0.1:{port}", "TENSORHOP_SAMPLE": "1"}
    with Triton(repository, env, grpc=True, tap=True) as server:
        yield server


def send(triton, prefix, count):
    ids = [f"{prefix}-{number}" for number in range(count)]
    with grpc_client(triton) as client:
        for request_id in ids:
            client.infer("chain", grpc_inputs(X["X"]), request_id=request_id)
    return ids


def found(service, prefix):
    ids, cursor = set(), None
    while True:
        page = service.get("/api/v1/traces", request_id_prefix=prefix, limit=1000, cursor=cursor)
        ids.update(row["request_id"] for row in page["traces"])
        if not (cursor := page["next"]):
            return ids


def requests(service):
    return nodes(service).get("chain", {}).get("requests", 0)


def test_every_id_is_found_long_after_it_has_left_memory(triton, port, tmp_path):
    with Service(data_dir=tmp_path, port=port) as service:
        ids = send(triton, "all", 3500)
        until_equal(lambda: len(found(service, "all")), len(ids))
        assert service.get("/api/v1/status")["dropped"] == {}
        assert service.get("/api/v1/traces", request_id="never sent")["problems"] == []


def test_a_search_says_that_the_store_is_behind(triton, port, tmp_path):
    with Service(data_dir=tmp_path, port=port) as service:
        # The store cannot write while another program holds its lock, and then waits in memory.
        with contextlib.closing(sqlite3.connect(tmp_path / "traces.sqlite", timeout=60)) as other:
            other.execute("BEGIN IMMEDIATE")
            ids = send(triton, "held", 5)

            def causes():
                return [one["cause"] for one in service.get("/api/v1/traces", request_id="never sent")["problems"]]

            until_equal(lambda: requests(service), len(ids))
            until_equal(causes, ["store_failed"])
        until_equal(causes, [])
        until_equal(lambda: found(service, "held"), set(ids))


class Skewed(Service):
    def __init__(self, folder, port, lasting):
        self._ahead, self._store = folder / "ahead", folder / "data" / "traces.sqlite"
        self.set_clock(0)
        env = {"WRONG_CLOCK": self._ahead, "ACCEPT_AT_ONCE": "1" if lasting else None}
        super().__init__(env=env, data_dir=self._store.parent, port=port)
        self._program = [wrong_clock.__file__]

    def set_clock(self, ahead_s):
        Path(f"{self._ahead}.new").write_text(str(ahead_s))
        Path(f"{self._ahead}.new").replace(self._ahead)

    def wait_for_upkeep(self):
        """Until the store has been tidied under the present clock."""
        first = self._deliveries()
        until(lambda: self._deliveries() >= first + 3)

    def _deliveries(self):
        with contextlib.closing(sqlite3.connect(self._store)) as store:
            return store.execute("SELECT number FROM delivered").fetchone()[0]


@pytest.mark.parametrize("wrong_s", [DAYS_40, -DAYS_40])
@pytest.mark.parametrize("how", ["for a moment", "for long", "at a start"])
def test_a_wrong_clock_ends_no_history(triton, port, tmp_path, how, wrong_s):
    with Skewed(tmp_path, port, lasting=how == "for long") as service:
        kept = send(triton, "before", 3)
        until(lambda: found(service, "before") == set(kept) and requests(service) == 3)
        service.wait_for_upkeep()
        for ahead_s in (wrong_s, 0):
            if how == "at a start":
                service.stop()
            service.set_clock(ahead_s)
            if how == "at a start":
                service.start()
            if ahead_s:
                meanwhile = send(triton, "meanwhile", 2)
                until(lambda ids=meanwhile: found(service, "meanwhile") == set(ids))
                service.wait_for_upkeep()
        # What is counted under a clock that the service has accepted keeps that date.
        kept += send(triton, "after", 4) + (meanwhile if how == "for a moment" else [])
        until_equal(lambda: requests(service), len(kept))
        status = service.get("/api/v1/status")
        assert (status["store"]["state"], [tap["state"] for tap in status["taps"]]) == ("ok", ["on"])
        until(lambda: found(service, "") >= set(kept))
        service.stop()
        service.start()
        assert requests(service) == len(kept) and found(service, "") >= set(kept)
        assert abs(int(service.http.get("/healthz").headers["tensorhop-time"]) - time.time()) < 3600
