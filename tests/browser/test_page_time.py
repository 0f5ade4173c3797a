"""Time on the pages: the timeline, date ranges, lists that page, pause, and what counts as live."""

import copy
import re
from typing import NamedTuple

import pytest
from playwright.sync_api import expect

from tests.browser.constructed import ConstructedServer
from tests.browser.history import REQUESTS, STEP_S, STEPS, write_history
from tests.support.service import Service
from tests.support.wait import until

TOKEN = "a-token-that-is-long-enough"
PHONE = {"width": 390, "height": 844}


class Past(NamedTuple):
    service: Service
    start: int
    deploy: int

    @property
    def range(self):
        return f"from={self.start}&to={self.start + STEPS * STEP_S}"


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    data_dir = tmp_path_factory.mktemp("history")
    times = write_history(data_dir)
    with Service(env={"TENSORHOP_TOKEN": TOKEN}, data_dir=data_dir) as service:
        yield Past(service, *times)


@pytest.fixture
def tab(open_tab, past):
    tab = open_tab(past.service.url)
    tab.page.request.post(f"{tab.base}/sign-in", form={"token": TOKEN}, max_redirects=0)
    yield tab
    tab.page.unroute_all(behavior="ignoreErrors")


@pytest.fixture
def server(past, request):
    """A live one, with a request to `model`."""
    server = ConstructedServer(past.service, request.node.name[:40])
    serve(past, server)
    return server


def serve(past, server, model="model", **fields):
    trace_id = server.request(model, **fields)
    server.send()
    until(lambda: past.service.http.get(f"/api/v1/traces/{trace_id}").is_success)


def signal(page):
    """A stream that gives one update and breaks, so that the page reads again whenever its clock is moved on."""
    page.clock.install()
    update = "event: update\ndata: {}\n\n"
    page.route("**/api/v1/stream", lambda route: route.fulfill(content_type="text/event-stream", body=update))


def follow(page, name):
    page.get_by_role("navigation", name="Pages").get_by_role("link", name=name).click()


def test_a_deploy_is_marked_and_compared_in_one_click_and_its_links_hold(tab, past):
    page = tab.visit(f"/timeline?{past.range}")
    expect(page.locator("#chart-errors .overall")).to_contain_text("3 failed")
    expect(page.locator("#chart-bytes .overall")).to_contain_text("round trips")
    expect(page.locator(".changes li").first).to_contain_text("detector: version 1 → 2")
    expect(page.locator("#mode")).to_have_text("History")
    expect(page.locator(".histogram")).to_be_visible()
    tab.assert_accessible()
    plot, flag = (page.locator(f"#chart-latency {part}").bounding_box() for part in (".u-over", ".flag[href]"))
    assert flag["x"] + flag["width"] / 2 == pytest.approx(plot["x"] + plot["width"] / 2, abs=2)

    page.locator("#chart-latency .flag[href]").click()
    expect(page.get_by_role("row", name="detector")).to_contain_text(re.compile(r"\+\d{3}%"))
    assert int(tab.query["before_to"]) == past.deploy
    links = page.locator("#comparison .finding-link").evaluate_all("(all) => all.map((link) => link.href)")
    assert {"to=" + str(past.deploy) in link for link in links} == {True, False}
    page.locator(".card", has_text="New").locator(".finding-link").first.click()
    expect(page.locator("article.finding")).to_contain_text("detector")


def test_a_link_from_a_comparison_of_windows_names_the_time_of_its_side(tab, past):
    page = tab.visit("/compare?before=test:8000&after=test:8000&length=150")
    page.locator(".finding-link", has_text="Forced CPU input").first.click()
    expect(page.locator("article.finding")).to_contain_text("callee")
    assert (tab.query["source"], int(tab.query["to"]) - int(tab.query["from"])) == ("test:8000", 150)


def test_a_dragged_range_goes_with_every_link_and_is_not_a_requests_zoom(tab, past):
    page = tab.visit(f"/timeline?{past.range}&model=detector")
    expect(page.locator("#chart-rate .overall")).to_have_text(f"{STEPS * REQUESTS} requests")
    plot = page.locator("#chart-rate .u-over").bounding_box()
    page.mouse.move(plot["x"] + 0.19 * plot["width"], plot["y"] + 40)
    page.mouse.down()
    page.mouse.move(plot["x"] + 0.41 * plot["width"], plot["y"] + 40, steps=3)
    page.mouse.up()
    page.mouse.move(0, 0)
    expect(page.locator("#chart-rate .overall")).to_have_text(f"{6 * REQUESTS} requests")
    chosen = {name: tab.query[name] for name in ("from", "to")}

    follow(page, "Requests")
    page.locator(".row-link").first.click()
    expect(page.locator(".row-label").first).to_be_visible()
    assert not tab.query.keys() & chosen.keys()
    follow(page, "Findings")
    expect(page.get_by_label("Time window")).to_have_value("range")
    assert chosen.items() <= tab.query.items()
    page.get_by_label("Time window").select_option("60")
    expect(page.get_by_label("From", exact=True)).to_be_hidden()
    assert tab.query == {"source": "pod-a:8000", "window": "60"}


def test_the_histogram_leads_to_the_slow_requests_and_a_stream_has_its_pace(tab, past):
    gaps = {"p50": 10**7, "p95": 2 * 10**7, "p99": 4 * 10**8}
    pace = {"first_response_ns": None, "gap_ns": gaps, "longest_gap_ns": gaps, "responses_per_s": None}
    tab.alter("latency", lambda answer: answer.update(streams=pace))
    page = tab.visit(f"/timeline?source=pod-a:8000&from={past.deploy}")
    expect(page.get_by_role("row", name="Gap between")).to_contain_text("400 ms")
    expect(page.get_by_role("row", name="First response")).to_contain_text("unknown")
    expect(page.get_by_role("row", name="Own code")).to_contain_text(re.compile(r"≈[23]\d.* ms.*≈[89]\d.* ms"))
    page.get_by_role("link", name="Slow requests").click()
    expect(page.locator("tbody code")).to_have_text([re.compile(r"req-\d+-0")] * (STEPS // 2))


def test_a_gone_server_a_version_and_typed_dates_can_be_chosen(tab):
    page = tab.visit("/timeline")
    page.get_by_label("Server or recording").select_option(label="pod-a:8000 (gone)")
    total = page.locator("#chart-rate .overall")
    expect(total).to_have_text(f"{STEPS * REQUESTS} requests")
    expect(page.locator("#mode")).to_contain_text("Gone, last heard")
    page.get_by_label("Model version").focus()
    page.get_by_label("Model version").select_option("1")
    expect(total).to_have_text(f"{STEPS * REQUESTS // 2} requests")

    page.get_by_label("Time window").select_option("range")
    end = page.get_by_label("To", exact=True)
    end.fill("2001-01-01T00:00")
    assert end.evaluate("(input) => input.validationMessage") == "The end must be after the start."
    page.get_by_label("From", exact=True).fill("2000-01-01T00:00")
    expect(page.locator("#nothing")).to_contain_text("No requests in this window")
    follow(page, "Findings")
    expect(page.locator("h1")).to_have_text("No requests to version 1 in this window.")


def test_requests_sort_and_page_and_a_search_takes_a_prefix_and_owns_up_to_sampling(tab, past):
    sampled = {"problems": []}
    tab.alter("traces", lambda answer: answer.update(sampled))
    page = tab.visit(f"/traces?{past.range}&model=detector&limit={REQUESTS}")
    ids, step = page.locator("tbody code"), lambda number: [re.compile(f"req-{number}-")] * REQUESTS
    page.get_by_label("Order").select_option("oldest")
    expect(ids).to_have_text(step(0))
    for turn, number in (("Next", 1), ("Next", 2), ("Previous", 1)):
        page.get_by_role("link", name=turn).click()
        expect(ids).to_have_text(step(number))
    page.get_by_label("Request id").fill("  req-7- ")
    expect(ids).to_have_text(step(7))

    page.get_by_label("Request id").fill("never-sent")
    expect(page.locator("#requests")).to_have_text("No recorded request matches. Look beyond this window")
    sampled["problems"] = [{"cause": "sampled", "text": "Only a sample was recorded."}]
    page.get_by_role("link", name="Look beyond").click()
    expect(page.locator("#requests")).to_contain_text("Only a sample")

    # The callee takes 3 ms of the caller's 10.
    for label, text in (("Request id", ""), ("Model", "callee "), ("At least (ms)", "2.5"), ("At most (ms)", "4")):
        page.get_by_label(label, exact=True).fill(text)
    expect(page.locator("#timed")).to_contain_text("the time in callee")
    expect(page.locator("tbody tr").first).to_contain_text(re.compile("caller.*10 ms"))


def test_findings_say_when_they_were_seen_and_what_was_not_and_page(tab, past):
    def multiply(answer):
        answer["findings"][:0] = [{**answer["findings"][0], "id": f"copy-{n}"} for n in range(25)]

    tab.alter("findings", multiply)
    page = tab.visit(f"/findings?{past.range}")
    expect(page.locator(".caveats")).to_contain_text("Without the tap")
    expect(page.locator("article")).to_contain_text(re.compile(r"First seen .*\d, last seen .*\d"))
    expect(page.locator(".finding-link")).to_have_count(25)
    page.get_by_role("link", name="Next").click()
    page.locator("h2:text('Resolved') + ul a", has_text="Forced CPU input").click()
    expect(page.locator("article .notice.ok")).to_contain_text("Resolved")
    with page.expect_request(re.compile(r"api/v1/findings.*sort=count")):
        page.get_by_label("Order").select_option("count")


def test_pause_holds_the_status_too_and_what_is_opened_meanwhile(tab, past, server):
    page = tab.visit(f"/traces?source={server.name}")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#mode")).to_have_text("Paused")
    with page.expect_request(re.compile(r"api/v1/traces.*oldest")) as opened:
        page.get_by_label("Order").select_option("oldest")
    paused_at = int(re.search(r"[?&]to=(\d+)", opened.value.url)[1])
    until(lambda: past.service.get("/api/v1/graph", window=1)["since"] > paused_at)
    server.request("model")
    server.send({"dropped": {"queue_full": 7}})
    until(lambda: len(past.service.get("/api/v1/traces", source=server.name)["traces"]) == 2)

    with page.expect_response(re.compile(r"api/v1/traces.*slowest")) as later:
        page.get_by_label("Order").select_option("slowest")
    assert len(later.value.json()["traces"]) == 1
    expect(page.locator("#problem-count")).to_be_hidden()
    page.get_by_role("button", name="Pause").click()
    expect(page.locator("tbody tr")).to_have_count(2)
    expect(page.locator("#problem-count")).to_have_text("1")


def test_a_frozen_service_is_not_live(tab, server):
    page, waiting = tab.page, []
    page.clock.install()
    tab.visit(f"/findings?source={server.name}")
    expect(page.locator("#mode")).to_have_text("Live")
    page.route("**/api/v1/sources", lambda route: waiting.append(route))
    server.request("model")
    server.send()
    # The page may have asked by itself already, and then asks no more. Routes run only while Playwright waits.
    until(lambda: page.wait_for_timeout(10) or waiting)
    page.clock.fast_forward(11_000)
    expect(page.locator("#mode")).to_have_text("No answer")
    expect(page.get_by_role("alert")).to_contain_text("stopped answering")
    page.unroute_all(behavior="ignoreErrors")
    expect(page.locator("#mode")).to_have_text("Live")


def test_the_badge_and_the_status_follow_what_is_heard(tab, past, server):
    real = past.service.get("/api/v1/status", source=server.name)
    [instance] = real["instances"]
    silent, shown = {**instance, "state": "silent", "pid": 1}, copy.deepcopy(real)
    tap = {"source": server.name, "state": "silent", "faults": 0, "open": [], "open_count": 0}
    down = {"url": "http://triton:8000", "state": "down", "error": "refused"}
    lost = {"problems": [{"severity": "warning", "title": "Lost", "text": "Lost.", "hides": [], "models": []}]}
    page = tab.page
    signal(page)
    page.route("**/api/v1/status*", lambda route: route.fulfill(json=shown))
    tab.visit(f"/status?source={server.name}")
    for change, badge, headline in [
        ({}, "Live", "and nothing is lost"),
        ({"instances": [silent], **lost}, "Not reporting", "1 problem"),
        (
            {"instances": [{**silent, "state": "replaced"}, instance]},
            "Live",
            "1 model instance reporting, and nothing is lost",
        ),
        ({"instances": [{**instance, "state": "unloaded"}]}, "Stopped", "No model instance"),
        ({"taps": [tap], **lost}, "Not reporting", "1 problem"),
        ({"instances": [{**instance, "dropped": {"queue_full": 7}}]}, "Live", "with 7 spans dropped outside"),
        ({"instances": [], "tritons": [down], **lost}, "Triton is down", "1 problem"),
    ]:
        shown |= real | change
        page.clock.fast_forward(2000)
        expect(page.locator("#mode")).to_have_text(badge)
        expect(page.locator("h1")).to_contain_text(headline)


def test_a_source_that_does_not_exist_is_not_live_and_shows_no_others_numbers(tab, server):
    tab.expects_failed_requests = True
    page = tab.visit(f"/findings?source={server.name}")
    expect(page.locator("#healthy")).to_contain_text("model")
    page.evaluate("history.pushState(null, '', '?source=nowhere'); dispatchEvent(new Event('popstate'))")
    expect(page.get_by_role("alert")).to_contain_text("No server or recording is called 'nowhere'")
    expect(page.locator("#mode")).to_be_empty()
    expect(page.locator("#healthy")).to_be_hidden()


def test_a_recording_is_read_again_after_a_break_as_it_may_be_another(open_tab, recorded):
    tab, verdict = open_tab(recorded.url), {"text": "The first recording."}
    signal(tab.page)
    tab.alter("findings", lambda answer: answer["verdict"].update(verdict))
    page = tab.visit("/findings")
    expect(page.locator("h1")).to_have_text("The first recording.")
    expect(page.get_by_role("button", name="Sign out")).to_be_hidden()
    verdict["text"] = "Its replacement."
    page.clock.fast_forward(2000)
    expect(page.locator("h1")).to_have_text("Its replacement.")
    page.unroute_all(behavior="ignoreErrors")


def test_the_top_bar_fits_a_laptop_and_a_phone_and_signs_out(tab, past):
    tab.expects_failed_requests = True
    page = tab.visit(f"/traces?{past.range}")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    expect(page.locator("tbody tr").first).to_be_visible()
    for size, most_px in (({"width": 1280, "height": 720}, 80), (PHONE, 280)):
        page.set_viewport_size(size)
        boxes = page.locator(".masthead :is(nav a, select, input, button, .mode)").evaluate_all(
            "(all) => all.filter((one) => one.checkVisibility()).map((one) => one.getBoundingClientRect().toJSON())"
        )
        assert all(box["left"] >= 0 and box["right"] <= size["width"] and box["bottom"] <= most_px for box in boxes)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.request.get(f"{tab.base}/api/v1/findings").status == 401


def test_changes_that_share_a_mark_each_have_their_own_server(tab, past):
    def two_changes(answer):
        change = {"at": past.deploy, "kind": "source", "version": "1", "previous_version": None}
        answer["changes"] = [change | {"model": "a", "sources": ["one"]}, change | {"model": "b", "sources": ["two"]}]

    for name in "one", "two":
        serve(past, ConstructedServer(past.service, name))
    tab.alter("timeline", two_changes)
    page = tab.visit(f"/timeline?{past.range}")
    expect(page.locator(".changes .what")).to_have_text("a: code changed on one, b: code changed on two")
