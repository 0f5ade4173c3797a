"""The shell verbs on the recording from a GPU, and on constructed ones."""

import gzip
import json
import re
from html.parser import HTMLParser

import httpx
import msgspec
import pytest

from tensorhop_app import resources
from tensorhop_app.cli.traffic import PIPELINES
from tensorhop_app.export.reports import html
from tensorhop_app.export.reports.wording import CERTAINTIES, QUESTION
from tensorhop_app.structs.report import Report
from tests.browser import graded
from tests.support.batches import Clock, Stub, call, copy, span, tensor
from tests.support.command import Running, tensorhop
from tests.support.hub import Hub

GPU = resources.gpu_recording()
RECORDED = {*PIPELINES, "torch_pipeline"}
SLOW = sorted(RECORDED - {"pipeline"})
MARKUP = '<img src="x" onerror="alert(1)">'


def record(path, *batches):
    hub = Hub(clock=Clock())
    with hub.subscribe(None) as subscription:
        for batch in batches:
            hub.ingest(batch)
        path.write_bytes(subscription.read())
    return path


def hand_over(path, arrives_on, name="T", caller="caller", request_id=""):
    """A 4 MiB GPU tensor goes to a callee, which uploads it again if it arrived on the CPU."""
    made = call("callee", 1, 9)
    sent = tensor(name, "call_input", "gpu:0", 1, call=0)
    parent = span(0, 10, [sent], [made], request_id=request_id, probed=True)
    tensors = [tensor(name, "input", arrives_on, 4), tensor("OUT", "output", "gpu:0", 8)]
    uploads = [copy("h2d", 4 * 2**20, 5, source=0)] if arrives_on == "cpu" else []
    child = span(4, 8, tensors, parent=parent, call=made, copies=uploads, probed=True)
    return record(path, Stub(caller, kind="GPU").batch(parent), Stub("callee", kind="GPU").batch(child))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements = []
        self.text = ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.elements.append({"tag": tag, **dict(attributes)})

    def handle_data(self, data):
        self.text += data

    def count(self, *classes):
        return sum(set(classes) <= set(element.get("class", "").split()) for element in self.elements)


def test_check_fails_the_slow_pipelines_and_passes_their_twin():
    everything = tensorhop("check", GPU, "--max-round-trips", 0, "--json")
    broken = {check["model"]: check["value"] for check in everything.json["checks"] if check["state"] == "broken"}
    assert (everything.returncode, broken) == (1, dict.fromkeys(SLOW, 1))
    twin = tensorhop("check", GPU, "--max-round-trips", 0, "--max-copy-time", "1 s", "--model", "pipeline")
    assert (twin.returncode, twin.stdout.splitlines()[-1]) == (0, "Passed: 2 of 2 limits kept.")


def test_an_ascii_terminal_does_not_change_the_verdict():
    arguments = ["--max-copy-time", "999 us", "--model", "pipeline"]
    done = tensorhop("check", GPU, *arguments, env={"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, "999 ?s" in done.stdout) == (0, True)


def test_a_flag_replaces_the_files_limit_and_a_failure_prints_the_fix(tmp_path):
    budget = tmp_path / "budget.toml"
    budget.write_text('max_round_trips = 1\n[models.pipeline]\nmax_host_bytes = "3 MiB"\n')
    assert tensorhop("check", GPU, "--budget", budget).returncode == 0
    stricter = tensorhop("check", GPU, "--budget", budget, "--max-round-trips", 0.5)
    assert stricter.returncode == 1
    assert "FORCE_CPU_ONLY_INPUT_TENSORS" in stricter.stdout


def test_a_copy_time_that_was_not_measured_does_not_pass(tmp_path):
    done = tensorhop("check", hand_over(tmp_path / "inferred.gz", "cpu"), "--max-copy-time", "1000 s", "--json")
    assert (done.returncode, done.json["result"], done.json["checks"][0]["value"]) == (1, "unverified", None)


def test_an_empty_recording_is_no_traffic_to_every_verb(tmp_path):
    empty = record(tmp_path / "empty.gz")
    for command in (["check", empty, "--max-round-trips", 0], ["report", empty], ["compare", GPU, empty]):
        assert tensorhop(*command, cwd=tmp_path).returncode == 2
    assert list(tmp_path.iterdir()) == [empty]


def test_a_cut_off_recording_is_read_up_to_the_cut_with_a_warning(tmp_path):
    whole = GPU.read_bytes()
    (tmp_path / "cut.gz").write_bytes(whole[: len(whole) * 2 // 3])
    done = tensorhop("compare", GPU, tmp_path / "cut.gz", "--json")
    assert 0 < done.json["after"]["requests"] < done.json["before"]["requests"]
    assert "cut.gz is cut off" in done.stderr


def test_a_recording_saved_on_windows_reads_the_same(tmp_path):
    lines = gzip.decompress(GPU.read_bytes()).splitlines()
    (tmp_path / "windows.jsonl").write_bytes(b"\xef\xbb\xbf" + b"\r\n\r\n".join(lines))
    compared = tensorhop("compare", GPU, tmp_path / "windows.jsonl", "--json").json
    assert compared["before"] == compared["after"]
    assert (compared["fixed"], compared["new"], len(compared["remaining"]) >= len(SLOW)) == ([], [], True)


def test_compare_shows_what_a_fix_did(tmp_path):
    before, after = hand_over(tmp_path / "before.gz", "cpu"), hand_over(tmp_path / "after.gz", "gpu:0")
    shown = tensorhop("compare", before, after).stdout
    assert re.search(r"host bytes a request +8 MiB +0 B +-8 MiB \(-100%\)", shown)
    assert re.search(r"copy time a request +unknown +0 µs *\n", shown)
    assert re.search(r"Fixed:\n  \w+ host_round_trip in callee", shown)
    undone = tensorhop("compare", after, before, "--json").json
    assert [finding["cause"] for finding in undone["new"]] == ["forced_cpu_input"]


def test_the_report_is_whole_and_needs_nothing_else(tmp_path):
    files = ["-o", tmp_path / "report.html", "--chrome-trace", tmp_path / "trace.json"]
    report = tensorhop("report", GPU, *files, "--json").json
    page = Page(tmp_path / "report.html")
    assert report["verdict"]["text"] in page.text
    assert "NVIDIA" in page.text
    assert page.count("finding") == len(report["findings"]) >= len(SLOW)
    for finding in report["findings"]:
        assert (finding["advice"] or "").replace("`", "") in page.text
        assert all((edit["before"] or "") + edit["after"] in page.text for edit in finding["edits"])
    assert (page.count("node"), page.count("link")) == (len(report["graph"]["nodes"]), len(report["graph"]["edges"]))
    assert page.count("link", "trip") == len(SLOW)
    assert {trace["model"] for trace in report["traces"]} == RECORDED

    anchors = {f"#{element['id']}" for element in page.elements if "id" in element}
    links = [element["href"] for element in page.elements if "href" in element]
    assert len(links) == len(report["findings"])
    assert set(links) <= anchors
    assert [element for element in page.elements if element["tag"] == "script" or "src" in element] == []

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    for trace in report["traces"]:
        [pid] = [event["pid"] for event in events if event["args"].get("name") == f"{trace['model']} {trace['id']}"]
        kinds = [event.get("cat") for event in events if event["pid"] == pid]
        assert kinds.count("span") == len(trace["spans"])
        assert kinds.count("copy") == sum(len(each["copies"]) for each in trace["spans"])
        assert kinds.count("round_trip") == len(trace["round_trips"])


@pytest.fixture(scope="module")
def grades(tmp_path_factory):
    return graded.record(tmp_path_factory.mktemp("graded") / "graded.jsonl.gz")


def test_check_counts_no_possible_trip_and_shows_the_way_of_the_others(grades):
    counted = {
        c["model"]: c["value"] for c in tensorhop("check", grades, "--max-round-trips", 0, "--json").json["checks"]
    }
    assert counted == {"blurs": 2, "clamps": 1, "either": 0, "encodes": 1}
    found, questions = tensorhop("check", grades, "--max-round-trips", 0).stdout.split("Possible round trips")
    assert re.search(r"model.py:26  maps = x.cpu.*\n.*:27  maps = cv2.*\n.*:28  \(source not available\)\n.*:29", found)
    assert CERTAINTIES["traced"] in found and CERTAINTIES["observed"] in found
    assert "The fix saves up to" in found and "delete\n          x = x.cpu()" in found
    assert QUESTION in questions and "either/1/model.py:27" in questions and "either/" not in found


@pytest.mark.parametrize(("model", "asks"), [("either", True), ("clamps", False)])
def test_a_check_that_passes_names_the_possible_trips_of_its_models(grades, model, asks):
    done = tensorhop("check", grades, "--max-round-trips", int(not asks), "--model", model)
    assert (done.returncode, QUESTION in done.stdout, "host_round_trip" in done.stdout) == (0, asks, False)


def test_compare_calls_a_possible_trip_neither_new_nor_fixed(grades, tmp_path):
    healthy = hand_over(tmp_path / "healthy.gz", "gpu:0")
    worse, better = tensorhop("compare", healthy, grades).stdout, tensorhop("compare", grades, healthy).stdout
    assert "Possible round trips, not counted:\n  info possible_round_trip in either" in worse
    assert worse.endswith("0 fixed, 3 new, 0 remaining.\n") and better.endswith("0 remaining, 3 not exercised.\n")


def test_a_report_shows_each_way_and_keeps_possible_trips_apart(grades, tmp_path):
    tensorhop("report", grades, "-o", tmp_path / "report.html", "--chrome-trace", tmp_path / "trace.json")
    page = Page(tmp_path / "report.html")
    # Once in its finding, and once in its example request.
    assert (page.count("path"), page.count("path", "possible"), page.count("question")) == (8, 2, 2)
    assert all(page.text.count(code) >= 2 for lines in graded.CODE.values() for code in lines if code)
    assert all(sentence in page.text for sentence in CERTAINTIES.values())
    assert (page.text.count("Estimated saving: up to"), page.text.count("The fix saves up to")) == (3, 3)
    assert (page.count("deleted"), page.count("at-fault")) == (1, 3)
    assert "encodes/1/model.py:26 inside vendor" in page.text
    assert "passes <code>cv2.GaussianBlur</code>" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "img" not in {element["tag"] for element in page.elements}

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    trips = sorted(event["args"]["model"] for event in events if event.get("cat") == "round_trip")
    assert trips == ["blurs", "blurs", "clamps", "encodes"]


def test_a_report_takes_traces_from_an_older_store(grades):
    report = tensorhop("report", grades, "--json").json
    released = {**report, "traces": [graded.as_released(trace) for trace in report["traces"]]}
    page = html.render(msgspec.convert(released, Report))
    assert (page.count("Round trip, 4 MiB"), page.count('class="way')) == (4, 0)


def test_names_in_a_report_stay_text(tmp_path):
    source = hand_over(tmp_path / "<b>.gz", "cpu", name=MARKUP, caller=MARKUP, request_id=MARKUP)
    assert tensorhop("report", source, "-o", tmp_path / "report.html").returncode == 0
    page = Page(tmp_path / "report.html")
    assert MARKUP in page.text
    assert {"img", "b"}.isdisjoint(element["tag"] for element in page.elements)


@pytest.mark.parametrize("probe_state", ["off", "on"])
def test_a_report_says_when_the_probe_was_off(tmp_path, probe_state):
    stub = Stub(
        "m", kind="GPU", probe={"state": probe_state, "reason": "No compiler was found.", "remedy": "Install it."}
    )
    tensorhop("report", record(tmp_path / "r.gz", stub.batch(span(0, 1, error="It broke."))), cwd=tmp_path)
    page = Page(tmp_path / "tensorhop-report.html")
    assert ("No compiler was found. Install it." in page.text) == (probe_state == "off")
    assert "It broke." in page.text


def test_open_serves_recordings_which_check_does_not_take_for_live_traffic(tmp_path):
    with Running("open", hand_over(tmp_path / "fixed.jsonl.gz", "gpu:0"), GPU, "--json") as opened:
        url = json.loads(opened.wait_for(r"(?s)\{.*\}")[0])["url"]
        sources = httpx.get(f"{url}/api/v1/sources", trust_env=False, timeout=60).json()["sources"]
        assert [source["name"] for source in sources] == ["fixed", "recording"]
        check = ["check", url, "--max-round-trips", 0]
        assert tensorhop(*check).returncode == 2
        assert tensorhop(*check, "--source", "fixed").returncode == 0
        assert tensorhop(*check, "--source", "recording").returncode == 1
        assert opened.press_ctrl_c() == 0
