"""The waterfall against what happened, and finding and reading names."""

import functools
import re

import pytest
from playwright.sync_api import expect

from tensorhop.cli.main import main
from tensorhop_app.resources import gpu_recording
from tests.browser import happenings
from tests.browser.happenings import FAMILY, TENSORS
from tests.browser.legibility import NARROW_LAPTOP, PHONE, flaws
from tests.browser.tab import Tab
from tests.support.service import Service

# The classes of the shapes that a row has at a time, found by the axis's own ticks.
DRAWN_AT = """(row, ms) => {
    const [zero, next] = document.querySelectorAll("#axis text");
    const [left, right] = [zero, next].map((tick) => Number(tick.getAttribute("x")));
    const x = left + ((right - left) * ms) / Number.parseFloat(next.textContent);
    const heights = Array.from({ length: row.clientHeight }, (_, y) => y);
    return [...row.querySelectorAll(".bar, .critical-path, .stall")]
        .filter((shape) => heights.some((y) => shape.isPointInFill(new DOMPoint(x, y))))
        .map((shape) => [...shape.classList].at(-1));
}"""


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    path = happenings.record(tmp_path_factory.mktemp("happenings") / "happenings.jsonl.gz")
    with Service(["--recording", path]) as running:
        yield running


@pytest.fixture(scope="module")
def tabs(browser):
    """One for each service, since a fresh browser context costs more than most of these tests."""
    context = browser.new_context()
    yield functools.cache(lambda base: Tab(context, base))
    context.close()


def borrowed(tab):
    tab.page.set_viewport_size(NARROW_LAPTOP)
    yield tab
    tab.page.unroute_all()
    tab.assert_quiet()


@pytest.fixture
def tab(tabs, service):
    yield from borrowed(tabs(service.url))


@pytest.fixture
def gpu_tab(tabs, recorded):
    yield from borrowed(tabs(recorded.url))


def open_request(tab, service, **wanted):
    page = tab.visit("/traces/" + service.get("/api/v1/traces", **wanted)["traces"][0]["id"])
    expect(page.locator(".row-label").first).to_be_visible()
    return page


def row(page, model):
    return page.locator("#waterfall .track-row", has=page.get_by_text(model, exact=True)).first


def drawn(page, model, *times_ms):
    return [set(row(page, model).evaluate(DRAWN_AT, ms)) for ms in times_ms]


def phases(page, model, *times_ms):
    return [shapes - {"critical-path"} for shapes in drawn(page, model, *times_ms)]


def test_a_wait_is_never_drawn_as_own_code(tab, service):
    page = open_request(tab, service, model="batched")
    assert phases(page, "batched", 25, 50, 75) == [{"others"}, {"own"}, {"waiting"}]
    legend = ["Own code", "Waiting for a callee", "Others in its batch", "Critical path", "The whole call"]
    expect(page.locator("#legend li:visible")).to_have_text(legend)

    open_request(tab, service, request_id="second")
    assert phases(page, "busy", 30, 80) == [{"queued"}, {"own"}]
    expect(page.locator(".spent li")).to_have_text(["60% · 60 msIn the queuebusy", "40% · 40 msOwn codebusy"])
    row(page, "busy").get_by_role("link").click()
    page.locator("#inspector section", has_text="Queued behind").get_by_role("link").click()
    expect(page.locator("#heading code")).to_have_text("first")


def test_work_beside_a_call_is_own_and_only_what_held_the_request_up_is_critical(tab, service):
    page = open_request(tab, service, model="overlapping")
    assert drawn(page, "overlapping", 20, 60) == [{"own"}, {"waiting"}]
    assert drawn(page, "slow", 20, 60) == [{"own", "critical-path"}] * 2
    assert drawn(page, "quick", 20) == [{"own"}]


def test_a_stream_shows_its_responses_and_only_a_real_stall(tab, service):
    page = open_request(tab, service, model="stalling")
    assert page.locator("#waterfall .responses.rim").get_attribute("d").count("M") == 8
    assert phases(page, "stalling", 17, 50) == [{"own"}, {"own", "stall"}]
    expect(page.locator(".stall-label")).to_have_text("stall 60 ms")
    open_request(tab, service, model="steady")
    expect(page.locator("#waterfall .responses.rim")).to_have_count(1)
    expect(page.locator("#waterfall .stall")).to_have_count(0)


def test_a_folded_loop_shows_overhead_parallel_calls_and_failures(tab, service):
    page = open_request(tab, service, model="looping")
    loop = row(page, "worker")
    expect(loop.locator(".badge")).to_have_text(["×12", "3 at once", "1 failed, handled"])
    assert phases(page, "worker", 12, 20, 28) == [set(), {"own"}, set()]
    assert len({bar.bounding_box()["y"] for bar in loop.locator(".bar.own").all()}) == 3
    expect(loop.locator(".failure.handled")).to_have_count(1)
    tab.assert_accessible()


def test_only_the_clients_error_is_a_failure(tab, service):
    failed = service.get("/api/v1/traces", error=True)["traces"]
    errors = {trace["model"]: trace["error"] for trace in failed}
    assert errors == {"fails_later": "No label fits", "passes_on": "Gave up: Backup is full"}

    page = open_request(tab, service, model="falls_back")
    expect(page.locator("main .critical")).to_have_count(0)
    expect(page.locator("#heading .notice p")).to_have_text("1 error was handled. In primary: Primary is down")
    expect(row(page, "primary").locator(".badge")).to_have_text("error, handled")

    banner = page.locator(".notice.critical p")
    open_request(tab, service, model="fails_later")
    expect(banner).to_have_text("The client got an error. No label fits")
    open_request(tab, service, model="passes_on")
    expect(banner).to_have_text(re.compile("Gave up: Backup is fullIt began in backup at backup/1/model.py:7"))


def test_a_request_with_no_timeline_is_still_drawn(tab, service):
    path = "/api/v1/traces/" + service.get("/api/v1/traces", model="falls_back")["traces"][0]["id"]
    trace = service.get(path)
    # As release 0.1.0 stored it, with the first error of any span.
    spans = [{**span, "timeline": [], "critical": []} for span in trace["spans"]]
    released = {**trace, "spans": spans, "breakdown": [], "error": "Primary is down"}
    tab.page.route(f"**{path}*", lambda route: route.fulfill(json=released))
    page = open_request(tab, service, model="falls_back")
    assert drawn(page, "backup", 70) == drawn(page, "falls_back", 45) == [{"own"}]
    assert "waiting" in drawn(page, "falls_back", 70)[0]
    expect(page.locator("#breakdown")).to_be_hidden()
    expect(page.locator("main .critical")).to_have_count(0)


def test_a_round_trip_that_no_line_causes_names_the_config(tab, service):
    page = open_request(tab, service, model="resizing")
    expect(page.locator(".notice.trip .cause code")).to_have_text("resize/config.pbtxt")
    expect(page.locator(".copy-label.trip", has_text="↓")).to_contain_text("resize/config.pbtxt")


@pytest.mark.parametrize("model", ["pipeline_preferred_memory", "pipeline_cpu_step"])
def test_a_download_by_triton_has_the_line_that_causes_it(gpu_tab, recorded, model):
    page = open_request(gpu_tab, recorded, model=model)
    [trip] = page.request.get(page.get_by_role("link", name="JSON").get_attribute("href")).json()["round_trips"]
    expect(page.locator(".notice.trip .cause code")).to_have_text(trip["line"])
    expect(page.locator(".copy-label.trip", has_text="↓")).to_contain_text(trip["line"].rpartition("/")[2])
    page.get_by_role("link", name="The download").click()
    expect(page.locator("#inspector")).to_contain_text(trip["line"])


def test_nothing_is_cut_or_broken_on_the_pages_or_in_the_report(gpu_tab, recorded, tmp_path):
    page = open_request(gpu_tab, recorded, model="pipeline_preferred_memory")
    page.get_by_role("link", name="The upload").click()
    assert flaws(page) == []
    page.get_by_role("link", name="See the fix").click()
    expect(page.locator(".finding")).to_be_visible()
    assert flaws(page) == []
    gpu_tab.visit("/graph")
    expect(page.locator(".edge .tensor").first).to_be_visible()
    assert flaws(page, ".graph") + flaws(page, "#top-findings") == []
    gpu_tab.visit("/traces?limit=6")
    expect(page.locator("tbody tr").first).to_be_visible()
    assert flaws(page) == []

    assert main(["report", str(gpu_recording()), "-o", str(tmp_path / "report.html")]) == 0
    page.goto("about:blank")
    page.set_content((tmp_path / "report.html").read_text(encoding="utf-8").replace("<details", "<details open"))
    assert flaws(page, "body") == []
    assert page.locator("svg text").first.bounding_box()["height"] >= 10


def test_search_steps_through_tensors_that_no_label_showed(tab):
    tab.page.set_viewport_size(PHONE)
    page = tab.visit("/graph")
    expect(page.locator(".node").first).to_be_attached()
    page.get_by_label("Find a model or tensor").fill(" mask ")
    current = page.locator(".edge.current")
    for index, key in [(0, "Enter"), (1, "Enter"), (0, "Shift+Enter"), (1, "Escape")]:
        expect(page.locator("#matches")).to_have_text(f"{index + 1} of 2: MASK, family → {FAMILY[index]}")
        expect(current).to_have_attribute("data-target", FAMILY[index])
        page.locator("#viewport").scroll_into_view_if_needed()
        expect(current.get_by_text("MASK")).to_be_in_viewport(ratio=0.99)
        page.keyboard.press(key)
    for name, model in [("ALONE_OUT", "steady"), ("SCORES", "infer"), ("PROMPT", "family")]:
        page.get_by_label("Find a model or tensor").fill(name)
        expect(page.locator("#matches")).to_contain_text(f"{name}, in {model}")
        expect(page.locator(".node.current")).to_have_attribute("data-model", model)
    page.get_by_label("Find a model or tensor").fill("nowhere")
    expect(page.locator("#matches")).to_have_text("No match")


def test_long_names_keep_the_end_at_which_they_differ(tab, service):
    def lost(page, selector):
        return [flaw for flaw in flaws(page, selector) if re.search(r"(v[12]|_1[01])$", flaw)]

    page = open_request(tab, service, model="family")
    expect(page.locator(".row-label .name")).to_have_text(["family", *FAMILY])
    assert lost(page, "#waterfall") == []
    page.set_viewport_size(NARROW_LAPTOP)
    tab.visit("/graph?find=fp16")
    expect(page.locator(".node.current")).to_be_in_viewport(ratio=0.99)
    page.get_by_label("Find a model or tensor").fill("layer_11")
    expect(page.locator(f".edge[data-target={FAMILY[1]}] .tensor-name")).to_have_text(TENSORS[1])
    assert lost(page, "#canvas") == []


def test_a_link_to_a_call_in_a_folded_loop_opens_it(tab, service):
    page = open_request(tab, service, model="looping")
    page.locator("#waterfall [data-loop]").click()
    page.locator("#waterfall a.row-label").last.click()
    page.reload()
    expect(page.locator("#waterfall .selected")).to_be_in_viewport()
