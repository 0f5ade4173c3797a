"""How the pages show a round trip's way and certainty, and keep the possible ones apart."""

import gzip
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tensorhop_app.export.reports.wording import CERTAINTIES, QUESTION
from tests.browser import graded
from tests.browser.graded import CODE, MARKUP
from tests.support.service import Service


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graded")
    with Service(["--recording", graded.record(folder / "graded.jsonl.gz")]) as running:
        yield running


@pytest.fixture
def tab(open_tab, service):
    return open_tab(service.url)


def request_of(service, model):
    return "/traces/" + service.get("/api/v1/traces", model=model)["traces"][0]["id"]


def expect_the_way(holder, model, certainty):
    lines = [f"{model}/1/model.py:{n}{code or 'source not available'}" for n, code in enumerate(CODE[model], 26)]
    expect(holder.locator(".path li")).to_have_text(lines)
    expect(holder.locator(".certainty")).to_have_text(f"{certainty} {CERTAINTIES[certainty]}")


@pytest.mark.parametrize(("model", "certainty"), [("blurs", "traced"), ("clamps", "observed")])
def test_a_request_and_its_finding_show_the_way(tab, service, model, certainty):
    path = request_of(service, model)
    sentence = service.get(f"/api/v1{path}")["round_trips"][0]["way"]
    page = tab.visit(path)
    expect(page.locator(".notice.trip .prose")).to_have_text(sentence.replace("`", ""))
    expect(page.locator(".notice.trip code")).to_have_text(re.findall("`(.+?)`", sentence))
    expect_the_way(page.locator("#trips"), model, certainty)
    expect(page.locator("#possible-trips")).to_be_hidden()
    tab.assert_accessible()

    page.get_by_role("link", name="See the fix").click()
    expect(page.locator(".finding header")).to_contain_text(sentence.replace("`", ""))
    expect_the_way(page.locator(".finding"), model, certainty)
    tab.assert_accessible()


def test_an_upper_bound_says_so_wherever_it_is_shown(tab, service):
    notice = tab.visit(request_of(service, "blurs")).locator(".notice.trip")
    expect(notice).to_contain_text(re.compile(r"4 MiB, 2 times\..* saves up to [\d.]+ ms each time"))
    expect(tab.visit("/findings").locator(".finding .figures dd").first).to_contain_text("up to")
    for path in ("/findings", "/graph", "/graph?model=blurs", "/compare?length=all"):
        page = tab.visit(path)
        expect(page.locator(".finding-link", has_text="blurs").last).to_contain_text("saves up to")
        expect(page.locator("main")).not_to_contain_text(re.compile("`maps`|saves ≈"))


def test_a_possible_trip_is_a_question_and_never_looks_like_a_trip(tab, service):
    page = tab.visit(request_of(service, "either"))
    expect(page.locator(".notice.question")).to_contain_text("1 possible round trip")
    page.get_by_role("link", name="See the lines").click()
    question = page.locator("#possible-trips")
    expect(question).to_be_in_viewport()
    expect(question).to_contain_text(QUESTION)
    expect_the_way(question, "either", "possible")
    expect(page.locator(".trip:not(.legend *), .dip, .path:not(.possible)")).to_have_count(0)
    expect(page.locator(".trip-band")).to_be_hidden()
    question.get_by_role("link", name="The download").click()
    expect(page.locator("#inspector")).to_contain_text(CODE["either"][0])
    tab.assert_accessible()

    page.get_by_role("link", name="What would settle it").click()
    finding = page.locator(".finding")
    expect(finding.locator("h2")).to_have_text("Possible round trip")
    expect(finding.locator("h3")).to_have_text(["What was seen", "What would settle it", "Evidence"])
    expect(finding).not_to_contain_text("Saving")
    expect_the_way(finding, "either", "possible")
    expect(page.locator("nav h2 + ul strong")).to_have_text(["Possible round trip"])
    tab.assert_accessible()

    expect(tab.visit("/graph").locator(".node[data-model=either]")).not_to_have_class(re.compile("trip"))
    expect(tab.visit("/compare?length=all").locator("#tally")).to_have_text("0 findings fixed, 0 new, 3 remaining.")
    expect(page.locator(".card", has_text="Open questions")).to_contain_text("either")


def test_a_deletion_is_marked_and_has_nothing_to_copy(tab):
    change = tab.visit("/findings?model=clamps&cause=model_code").locator(".change")
    expect(change.locator("del")).to_have_text("x = x.cpu()")
    expect(change.locator("del")).to_have_css("text-decoration-line", "line-through")
    expect(change.locator(".badge")).to_have_text("delete")
    expect(change.locator("ins, button")).to_have_count(0)


def test_a_library_is_named_and_code_stays_text(tab, service):
    page = tab.visit(request_of(service, "encodes"))
    expect(page.locator(".notice.trip code")).to_have_text(MARKUP)
    expect_the_way(page.locator("#trips"), "encodes", "traced")
    expect(page.locator("#copies")).to_contain_text("inside vendor")
    page.locator("#trips").get_by_role("link", name="The download").click()
    expect(page.locator("#inspector .facts div", has_text="Made by")).to_contain_text("the library vendor")
    expect(page.locator("main img")).to_have_count(0)


def test_a_trace_from_an_older_store_opens(tab, service):
    path = request_of(service, "encodes")
    trace = graded.as_released(service.get(f"/api/v1{path}"))
    tab.page.route(f"**/api/v1{path}*", lambda route: route.fulfill(json=trace))
    page = tab.visit(f"{path}?copy=c1")
    expect(page.locator(".notice.trip")).to_contain_text("left the GPU and came back the same size")
    expect(page.locator("#inspector")).to_contain_text("model code")
    expect(page.locator(".dip")).to_have_count(1)
    expect(page.locator(".path, .certainty")).to_have_count(0)
    expect(page.locator("main")).not_to_contain_text("undefined")


def test_each_kind_of_request_in_a_store_of_the_release_opens(open_tab, tmp_path):
    store = Path(__file__).parents[1] / "recordings" / "released" / "store.sqlite.gz"
    (tmp_path / "traces.sqlite").write_bytes(gzip.decompress(store.read_bytes()))
    with Service(["--retention-hours", 10**6], data_dir=tmp_path) as service:
        rows = service.get("/api/v1/traces", limit=1000)["traces"]
        assert any(row["round_trips"] for row in rows)
        tab = open_tab(service.url)
        for row in {(row["spans"], row["round_trips"], bool(row["error"])): row for row in rows}.values():
            page = tab.visit(f"/traces/{row['id']}")
            expect(page.locator("#copies h2")).to_be_attached()
            assert page.locator("#copies").is_visible() or not row["round_trips"]
            assert page.locator("#trips").is_visible() == bool(row["round_trips"])
            expect(page.locator("main")).not_to_contain_text("undefined")
        tab.page.close()
