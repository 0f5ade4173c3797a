"""The pages against a real Triton."""

import re

import pytest
from playwright.sync_api import expect

from tensorhop_app.resources import gpu_recording
from tests.browser.loop_models import FAILING, calls, write_repository
from tests.support.service import Service
from tests.support.triton import Triton
from tests.support.wait import until


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Service(["--recording", gpu_recording()], data_dir=tmp_path_factory.mktemp("data")) as running:
        yield running


@pytest.fixture(scope="module")
def triton(service, tmp_path_factory):
    repository = write_repository(tmp_path_factory.mktemp("models"))
    with Triton(repository, {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": "1"}) as server:
        server.infer("outer", calls(3), "first")
        trace_of(service, "first")
        yield server


@pytest.fixture
def tab(open_tab, service, triton):
    return open_tab(service.url)


def trace_of(service, request_id):
    def whole():
        return [row for row in service.get("/api/v1/traces", request_id=request_id)["traces"] if not row["incomplete"]]

    return until(whole)[0]["id"]


def boxes(page):
    return page.locator(".node, .edge").evaluate_all("(all) => all.map((one) => one.getBoundingClientRect().toJSON())")


def test_a_request_appears_on_the_open_page_and_nothing_moves(tab, triton):
    page = tab.visit("/graph")
    expect(page.locator("#mode")).to_have_text("Live")
    expect(page.get_by_label("Time window")).to_have_value("300")
    expect(page.locator(".edge")).to_contain_text(re.compile(r"FP32\[\d+\].*B.*×\d+.*CPU"))
    before = boxes(page)
    page.locator(".edge").focus()

    triton.infer("outer", calls(3), "while-open")
    recent = page.locator(".recent a", has_text="while-open")
    expect(recent).to_be_visible()
    assert boxes(page) == before
    expect(page.locator(".edge")).to_be_focused()
    tab.assert_accessible()

    recent.click()
    expect(page.locator(".row-label .name")).to_have_text(["outer", "inner", "inner", "inner"])
    expect(page.locator(".lane-name strong")).to_have_text(["Host"])
    expect(page.locator(".dip")).to_have_count(0)


def test_a_server_without_a_gpu_shows_no_copies_and_offers_the_recording(tab, service):
    sources = service.get("/api/v1/sources")["sources"]
    if any(source["gpu"] for source in sources if source["kind"] == "live"):
        pytest.skip("this server has a GPU")
    expect(tab.visit(f"/traces/{trace_of(service, 'first')}").locator("#copies")).to_have_attribute("hidden", "")
    expect(tab.visit("/timeline").locator("#charts h2:visible")).to_have_text(["Rate", "Errors", "Latency"])
    page = tab.visit("/graph")
    page.get_by_role("link", name="Open the GPU recording").click()
    expect(page.locator("#mode")).to_contain_text(next(source["gpu"] for source in sources if source["gpu"]))
    page.get_by_role("navigation", name="Pages").get_by_role("link", name="Requests").click()
    expect(page.locator("#mode")).to_contain_text("Recording")
    page.get_by_label("Server or recording").select_option(index=0)
    expect(page.locator("#mode")).to_have_text("Live")
    expect(page.locator("tbody")).to_contain_text("outer")


def test_requests_are_filtered_and_the_url_keeps_the_filter(tab, triton):
    with pytest.raises(Exception, match="X is negative"):
        triton.infer("outer", FAILING, "failed")
    triton.infer("inner", calls(1), "direct")
    page = tab.visit("/traces")
    ids = page.locator("tbody code")
    expect(page.locator("tbody")).to_contain_text("direct")

    page.get_by_label("Model", exact=True).fill("outer")
    expect(page.locator("tbody")).not_to_contain_text("direct")
    page.get_by_label("With an error").check()
    expect(ids).to_have_text(["failed"])
    page.reload()
    expect(page.get_by_label("Model", exact=True)).to_have_value("outer")
    expect(ids).to_have_text(["failed"])

    page.get_by_role("button", name="Clear").click()
    page.get_by_label("Request id").fill("direct")
    expect(ids).to_have_text(["direct"])
    page.get_by_label("At least (ms)").fill("600000")
    expect(page.get_by_text("No recorded request matches")).to_be_visible()

    tab.visit("/traces?error=true").locator(".row-link").click()
    expect(page.locator(".notice.critical")).to_contain_text("X is negative")


def test_a_loop_of_calls_is_one_row_that_opens(tab, triton, service):
    triton.infer("outer", calls(120), "loop")
    page = tab.visit(f"/traces/{trace_of(service, 'loop')}")
    rows = page.locator("#waterfall a.row-label")
    loop = page.get_by_role("button", name="inner ×120")
    expect(rows).to_have_count(1)
    loop.click()
    page.get_by_role("button", name="Show more (70 left)").click()
    page.get_by_role("button", name="Show more (20 left)").click()
    expect(rows).to_have_count(121)
    loop.click()
    expect(rows).to_have_count(1)


def test_status_lists_the_instances_that_report(tab):
    page = tab.visit("/status")
    expect(page.locator("h1")).to_have_text("2 model instances reporting, and nothing is lost.")
    expect(page.get_by_role("row", name="outer")).to_contain_text(re.compile("reporting.*100%"))


def test_a_lost_connection_is_shown_and_mends_itself(tab, triton, service):
    tab.expects_failed_requests = True
    page = tab.visit("/graph")
    expect(page.locator(".node")).to_have_count(2)
    service.kill()
    try:
        expect(page.get_by_role("alert")).to_contain_text("connection to the service is lost")
        expect(page.locator("#mode")).to_have_text("Reconnecting")
        expect(page.locator(".node")).to_have_count(2)
    finally:
        service.start()
    triton.infer("outer", calls(3), "after-restart")
    expect(page.locator(".recent")).to_contain_text("after-restart", timeout=60_000)
    expect(page.locator("#mode")).to_have_text("Live")
    expect(page.locator("#failure")).to_be_empty()
