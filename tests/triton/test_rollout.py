"""A slower version comes to one of two real Tritons, and the service is restarted and killed meanwhile."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np
import pytest

from tensorhop.cli.loopback import free_port
from tests.support.replay import Replay
from tests.support.repository import Repository
from tests.support.service import Service
from tests.support.triton import Triton
from tests.support.wait import until, until_equal

X = {"X": np.ones(4, np.float32)}
EACH = 35
# Far enough apart for a busy machine.
SECONDS = {1: 0.001, 2: 0.04}


class Replicas(NamedTuple):
    port: int
    steady: Triton
    updated: Triton


def write_worker(folder: Path, version: int) -> None:
    body = f'time.sleep({SECONDS[version]})\nreturn pb_utils.Tensor("Y", get(request).as_numpy())'
    Repository(folder).model("worker", body, version=version, mixin=True)


def reload_worker(triton: Triton) -> None:
    httpx.post(f"{triton.url}/v2/repository/models/worker/load", timeout=120, trust_env=False).raise_for_status()


@pytest.fixture(scope="module")
def replicas(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Replicas]:
    """One has the tap, and one only the mixin."""
    port, folders = free_port(), [tmp_path_factory.mktemp("models") for _ in range(2)]
    for folder in folders:
        write_worker(folder, 1)
        Repository(folder).model("front", 'return first(bls("worker", get(request)).exec())', mixin=True)
    env = {"TENSORHOP_URL": f"http://127.0.0.1:{port}", "TENSORHOP_SAMPLE": "1"}
    args = ["--model-control-mode=explicit", "--load-model=*"]
    with Triton(folders[0], env, args) as steady, Triton(folders[1], env, args, tap=True) as updated:
        yield Replicas(port, steady, updated)


@pytest.fixture(params=["sqlite", "clickhouse"])
def service(request: pytest.FixtureRequest, replicas: Replicas, tmp_path: Path) -> Iterator[Service]:
    """The second finds Tritons that have served the first."""
    on_disk = request.param == "sqlite"
    store = (
        ["--data-dir", tmp_path] if on_disk else ["--clickhouse", request.getfixturevalue("clickhouse").new_database()]
    )
    with Service([*store, "--triton", replicas.steady.url], port=replicas.port) as running:
        yield running
        shutil.rmtree(replicas.updated.repository / "worker" / "2")
        reload_worker(replicas.updated)
        # Triton unloads it in the background, and its last report would else wait for the next service.
        until(lambda: [row["state"] for row in instances(running) if row["version"] == "2"] == ["unloaded"])


def instances(service: Service) -> list[dict[str, Any]]:
    return service.get("/api/v1/status")["instances"]


def requests(service: Service, **scope: Any) -> dict[str, int]:
    return {node["model"]: node["requests"] for node in service.get("/api/v1/graph", **scope)["nodes"]}


def serve(service: Service, tritons: list[Triton], total: int) -> None:
    for triton in tritons * EACH:
        triton.infer("front", X)
    for name in ("tensorhop_request_seconds_count", "tensorhop_requests_total"):
        until_equal(lambda name=name: service.metric(name), 2 * total)
    until_equal(lambda: service.metric("tensorhop_tensor_bytes_total", role="input"), 2 * total * X["X"].nbytes)
    # The tap's counts travel apart from its stubs'.
    until_equal(lambda: service.metric("tensorhop_served_requests_total"), 2 * EACH)


def test_a_slower_version_on_one_replica_is_named_after_a_restart_and_a_kill(
    replicas: Replicas, service: Service, tmp_path: Path
) -> None:
    _, steady, updated = replicas
    serve(service, [steady, updated], 2 * EACH)
    links = [row["id"] for row in service.get("/api/v1/traces")["traces"]]
    service.stop()
    service.start()
    assert requests(service) == {"front": 2 * EACH, "worker": 2 * EACH}
    assert [f for f in service.get("/api/v1/findings")["findings"] if f["rule"] == "regression"] == []

    write_worker(updated.repository, 2)
    reload_worker(updated)
    serve(service, [steady, updated], 2 * EACH)

    def regressions() -> list[dict[str, Any]]:
        return [f for f in service.get("/api/v1/findings")["findings"] if f["rule"] == "regression"]

    def is_counted() -> bool:
        whole = requests(service)["worker"] == 4 * EACH and regressions()[:1]
        return bool(whole) and whole[0]["regression"]["spans_after"] == EACH

    until(is_counted, timeout=60)
    links += regressions()[0]["examples"]
    if service.get("/api/v1/status")["store"]["kind"] == "sqlite":
        wait_for_two_deliveries(tmp_path)
    service.kill()
    service.start()

    assert requests(service) == {"front": 4 * EACH, "worker": 4 * EACH}
    [finding] = regressions()
    found, name = finding["regression"], next(iter(finding["regression"]["sources"]))
    assert (finding["model"], finding["state"], finding["severity"]) == ("worker", "active", "warning")
    assert (found["previous_version"], found["version"], found["sources"]) == ("1", "2", [name])
    assert name.endswith(f":{updated.port}") and found["before"] < 40e6 <= found["after"]
    assert requests(service, source=name, version="2")["worker"] == EACH
    [change] = [one for one in service.get("/api/v1/timeline", model="worker")["changes"] if one["version"] == "2"]
    assert (change["kind"], change["at"], change["sources"]) == ("version", found["since"], [name])
    (tmp_path / "again").write_bytes(service.http.get(f"/api/v1/traces/{links[-1]}/recording").content)
    [again] = Replay(tmp_path / "again").traces
    assert [span["witnesses"] for span in again["spans"]] == [["tap", "mixin"]] * 2
    assert again["breakdown"] == service.get(f"/api/v1/traces/{links[-1]}")["breakdown"]
    assert len(links) == 2 * EACH + 3
    assert [link for link in links[-10:] if service.http.get(f"/traces/{link}").status_code != 200] == []
    assert set(links) <= {row["id"] for row in service.get("/api/v1/traces", limit=1000)["traces"]}


def wait_for_two_deliveries(folder: Path) -> None:
    """A read of SQLite also shows what is still on its way there."""

    def delivered() -> int:
        with closing(sqlite3.connect(folder / "traces.sqlite")) as store:
            return int(store.execute("SELECT number FROM delivered").fetchone()[0])

    before = delivered()
    until(lambda: delivered() >= before + 2)
