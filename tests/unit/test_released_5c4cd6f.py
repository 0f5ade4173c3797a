"""
Two recordings and a store that commit 5c4cd6f wrote, and what its service answered from each, by path.

One real Triton ran with the tap and one with the mixin alone, on the simulated GPU. Each got the requests in `CALLED`,
of which two for `caller` fail in its callee, and one that Triton refuses. `pipeline` is an ensemble with native steps,
`router` calls such an ensemble, and `twice` calls an ensemble of Python steps, which fails the second time.
Users have such files, so these are never written again.
"""

import gzip
import json
import re
from pathlib import Path

import pytest

from tests.support.released import RELEASED, differences
from tests.support.service import Service

FOLDER = RELEASED / "5c4cd6f"
ANSWERS = json.loads(gzip.decompress((FOLDER / "answers.json.gz").read_bytes()))
CALLED = {"caller": 6, "pipeline": 4, "router": 4, "twice": 4}
# Prose, and what depends on how long ago the store was written.
NOT_COMPARED = re.compile(r"\.verdict\.|\.(advice|fix|summary|title|way) was|vm%3A\S*\.(seconds|since|until|rate) was")
# The release gave 0 for copies that it could not see, and put a refused request in the queue. It also gave each edge
# of `cleanup` all of that ensemble's requests, although half of them fail in its first step.
CORRECTED = re.compile(
    r"summary\?source=mixins\.models\[\d\]\.(round_trips|host_bytes|copy_ns) was 0, and is None"
    r"|graph\S*\.edges\[\d\]\.(calls was (8|12), and is [48]|rate |calls_per_request was 1,)"
    r"|phase was 'queue', and is 'refused'"
)


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    Path(folder, "traces.sqlite").write_bytes(gzip.decompress((FOLDER / "store.sqlite.gz").read_bytes()))
    recordings = [part for name in ("tap", "mixins") for part in ("--recording", FOLDER / f"{name}.jsonl.gz")]
    # The store grows older with every run.
    with (
        Service(["--retention-hours", 10**6, "--history-days", 10**4], data_dir=folder) as store,
        Service(recordings) as recorded,
    ):
        yield {"store": store, "tap": recorded, "mixins": recorded}


def without_invented_pipelines(answer):
    """Without the tap, the release took the ensembles that BLS calls for ones that clients call."""
    return {key: [row for row in answer.get(key, ()) if row["model"] in CALLED] for key in ("models", "pipelines")}


def without_pictures(answer):
    """A recording's are drawn anew."""
    drawn = ("steps", "wires", "round_trips", "time")
    return {"pipelines": [{key: row[key] for key in row if key not in drawn} for row in answer["pipelines"]]}


def ways(pipeline):
    models = {None: None} | {step["id"]: step["model"] for step in pipeline["steps"]}
    return {(models[wire["source"]], models[wire["target"]], wire["tensor"]) for wire in pipeline["wires"]}


@pytest.mark.parametrize("name", ["store", "tap", "mixins"])
def test_the_answers_are_those_of_the_release(services, name):
    changes = []
    for path, then in ANSWERS[name].items():
        now = services[name].get(path)
        if re.search(r"/(summary|pipelines)\?source=(mixins|vm%3A18010)", path):
            then, now = without_invented_pipelines(then), without_invented_pipelines(now)
        if "/pipelines" in path and name != "store":
            then, now = without_pictures(then), without_pictures(now)
        changes += [change for change in differences(then, now, path) if not NOT_COMPARED.search(change)]
    assert [change for change in changes if not CORRECTED.search(change)] == []


@pytest.mark.parametrize("name", ["tap", "mixins"])
def test_a_recordings_tensors_go_the_ways_that_the_release_saw_with_the_tap(services, name):
    """`router` passes no context to an ensemble with native steps, so without the tap only its config shows them."""
    then = {row["model"]: ways(row) for row in ANSWERS["tap"]["/api/v1/pipelines?source=tap"]["pipelines"]}
    now = {row["model"]: ways(row) for row in services[name].get("/api/v1/pipelines", source=name)["pipelines"]}
    for model in CALLED:
        # The release drew nothing of a tensor that a caller got for a request that then failed.
        assert {way for way in now[model] if model not in way} == then[model], model


def test_steps_that_only_a_config_shows_have_no_share_of_the_time(services):
    rows = services["mixins"].get("/api/v1/pipelines", source="mixins")["pipelines"]
    [steps] = [row["steps"] for row in rows if row["model"] == "router"]
    assert {step["model"]: step["share"] for step in steps if step["group"]} == dict.fromkeys(["embed", "clip", "rank"])


@pytest.mark.parametrize(
    ("name", "source", "traces"),
    [("store", "vm:18000", 19), ("store", "vm:18010", 22), ("tap", "tap", 19), ("mixins", "mixins", 22)],
)
def test_every_request_is_there(services, name, source, traces):
    rows = services[name].get("/api/v1/summary", source=source)["models"]
    assert {row["model"]: row["requests"] for row in rows}.items() >= CALLED.items()
    listed = services[name].get("/api/v1/traces", source=source, limit=1000)["traces"]
    assert len(listed) == traces and all(f"/api/v1/traces/{row['id']}" in ANSWERS[name] for row in listed)
