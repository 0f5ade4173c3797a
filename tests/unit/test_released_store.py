"""
A store that release 0.1.0 (commit 97a90b2) wrote, and what that release's service answered from it, by path.

It holds one trace of each entry model in three of the release's GPU recordings. Users have such files, so these two
are never written again: a later format gets a fixture of its own.
"""

import gzip
import json
from collections.abc import Iterator

import pytest

from tests.support.released import RELEASED, differences
from tests.support.service import Service

ANSWERS = json.loads(gzip.decompress((RELEASED / "store_answers.json.gz").read_bytes()))
LIST = "/api/v1/traces"


def changes(service: Service, paths: list[str]) -> list[str]:
    return [change for path in paths for change in differences(ANSWERS[path], service.get(path), path)]


@pytest.fixture(scope="module", params=["first_start", "restart"])
def service(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Service]:
    """A restart reads what the first start's migration left."""
    folder = tmp_path_factory.mktemp("data")
    (folder / "traces.sqlite").write_bytes(gzip.decompress((RELEASED / "store.sqlite.gz").read_bytes()))
    # The traces grow older with every run.
    with Service(["--retention-hours", 10**6], data_dir=folder) as running:
        if request.param == "restart":
            running.stop()
            running.start()
        yield running


def test_it_opens_with_every_trace_listed(service: Service) -> None:
    assert service.get("/api/v1/status")["store"]["state"] == "ok"
    assert changes(service, [LIST]) == []


def test_each_filter_finds_what_it_found(service: Service) -> None:
    paths = [path for path in ANSWERS if path.startswith(f"{LIST}?")]
    assert len(paths) == 61
    assert changes(service, paths) == []


def test_each_trace_is_whole(service: Service) -> None:
    paths = [f"{LIST}/{row['id']}" for row in ANSWERS[LIST]["traces"]]
    assert (len(paths), sum(len(ANSWERS[path]["round_trips"]) for path in paths)) == (33, 11)
    assert changes(service, paths) == []


def test_keys_that_the_release_lacked_have_their_defaults(service: Service) -> None:
    [row] = service.get(f"{LIST}?round_trip=true&limit=1")["traces"]
    trace = service.get(f"{LIST}/{row['id']}")
    added = {"certainty": None, "steers": False, "path": [], "way": None, "saving_is_upper_bound": False}
    assert trace["round_trips"][0].items() >= added.items()
    assert trace["possible_round_trips"] == []
    assert {copy["library"] for span in trace["spans"] for copy in span["copies"]} == {None}
