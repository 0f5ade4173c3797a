"""The pages on constructed batches: what is unknown, rare, broken or hostile."""

import re
from urllib.parse import quote, urlencode

import pytest
from playwright.sync_api import expect

from tensorhop.cli.loopback import free_port
from tensorhop_app.resources import gpu_recording, web_dir
from tests.browser.constructed import ConstructedServer, send_large_graph
from tests.browser.legibility import NARROW_LAPTOP
from tests.browser.proxy import prefix_proxy
from tests.support import batches
from tests.support.service import Service
from tests.support.wait import until

HOSTILE = "<img src=x onerror=alert(1)>\"'&amp;#?"
ON_A_GPU = {"kind": "GPU", "gpu": "Constructed GPU", "config": {"kind": "GPU"}}
SPENT = {"age_ns": 10**10, "background_ns": 5 * 10**7, "hooks_ns": 4 * 10**6, "busy_ns": 2 * 10**8}


@pytest.fixture(scope="module")
def service():
    with Service() as running:
        yield running


@pytest.fixture
def tab(open_tab, service):
    return open_tab(service.url)


@pytest.fixture
def server(service, request):
    """Each test has a source of its own."""
    return ConstructedServer(service, request.node.name)


def finished(service, trace_id):
    until(lambda: service.http.get(f"/api/v1/traces/{trace_id}").is_success)
    return f"/traces/{trace_id}"


FAILED_STORE = {
    "severity": "critical",
    "title": "The trace store failed",
    "text": "The trace store failed.",
    "hides": [],
}


def send_round_trip(server, caller="caller", callee="callee", **span):
    return server.request(caller, {caller: [callee]}, device="gpu:0", arrives="cpu", **span)


def test_hostile_names_stay_text(tab, service):
    server = ConstructedServer(service, f"server{HOSTILE}", tensor=f"tensor{HOSTILE}")
    callee = f"callee{HOSTILE}"
    trace_id = send_round_trip(server, "__proto__", callee, request_id=HOSTILE, error=HOSTILE)
    server.send(**{**ON_A_GPU, "gpu": HOSTILE}, probe={"state": "off", "reason": HOSTILE, "remedy": HOSTILE})
    scope = urlencode({"source": server.name})
    for path, holder in [
        (finished(service, trace_id), "#journey"),
        (f"/traces?{scope}", "tbody"),
        (f"/findings?{scope}", ".finding"),
        (f"/status?{scope}", "#status"),
        (f"/compare?{urlencode({'before': server.name, 'after': server.name, 'length': 'all'})}", ".finding-list"),
        (f"/graph?{scope}", "#canvas"),
    ]:
        page = tab.visit(path)
        expect(page.locator(holder)).to_contain_text(HOSTILE)
        expect(page.locator("main img")).to_have_count(0)
    page.locator(".edge").hover()
    expect(page.locator(".tooltip")).to_contain_text(callee)
    page.locator(".edge").click()
    expect(page.locator("#panel h2")).to_have_text(f"__proto__ → {callee}")
    expect(page.locator("img")).to_have_count(1)


def test_no_script_parses_markup():
    scripts = list((web_dir() / "static" / "js").rglob("*.js"))
    sinks = re.compile(r"innerHTML|outerHTML|insertAdjacentHTML|document\.write|DOMParser|createContextualFragment")
    assert scripts
    assert [script.name for script in scripts if sinks.search(script.read_text(encoding="utf-8"))] == []


def test_an_unknown_trace_gets_a_helpful_page(tab):
    tab.expects_failed_requests = True
    assert tab.page.goto(f"{tab.base}/traces/{quote(HOSTILE)}").status == 404
    expect(tab.page.locator("main code")).to_have_text(HOSTILE)
    tab.assert_accessible()
    tab.page.get_by_role("link", name="Search by request id").click()
    expect(tab.page.get_by_label("Request id")).to_have_value(HOSTILE)


@pytest.mark.parametrize(("query", "named"), [("source=gone", "gone"), ("window=soon", "window")])
def test_a_bad_address_says_what_is_wrong(tab, query, named):
    tab.expects_failed_requests = True
    page = tab.visit(f"/graph?{query}")
    expect(page.get_by_role("alert")).to_contain_text(named)
    page.get_by_role("link", name="Back to the overview").click()
    expect(page.locator("#verdict .headline")).to_be_visible()


def test_a_selection_that_is_gone_leaves_the_graph(tab, server):
    server.request("present")
    server.send()
    page = tab.visit(f"/graph?source={server.name}&model=absent")
    expect(page.locator(".node")).to_contain_text("present")
    expect(page.locator("#panel h2")).to_have_text("absent")


def test_an_inferred_copy_looks_and_reads_inferred(tab, service, server):
    trace_id = send_round_trip(server)
    server.send(**ON_A_GPU)
    page = tab.visit(finished(service, trace_id))
    expect(page.locator(".dip")).to_have_count(1)
    assert page.locator(".dip").bounding_box()["x"] == pytest.approx(
        page.locator(".trip-band").first.bounding_box()["x"], abs=2
    )
    expect(page.locator("#journey .copy-mark.inferred")).to_have_count(2)
    expect(page.locator("#journey .crossing.inferred")).not_to_have_css("stroke-dasharray", "none")
    expect(page.locator(".figures div", has_text="In transfer")).to_contain_text("unknown")
    page.locator("#journey a").first.click()
    expect(page.locator("#inspector .facts div", has_text="Transfer")).to_contain_text("unknown")
    expect(page.locator("#inspector")).to_contain_text("Not measured")


def test_an_untimed_copy_reads_measured_and_has_no_time(tab, service, server):
    upload = batches.copy("h2d", 128, 1, duration_ns=None, pinned=None, source=0)
    span = batches.span(0, 5, [batches.tensor("X", "input", "cpu")], copies=[upload], probed=True)
    service.http.post("/api/v1/events", content=batches.Stub("writes", server.name, **ON_A_GPU).batch(span))
    page = tab.visit(finished(service, span["trace_id"]))
    expect(page.locator(".figures div", has_text="In transfer")).to_contain_text("unknown")
    page.locator("#journey a").first.click()
    expect(page.locator("#inspector")).to_contain_text("Not timed")
    page = tab.visit(f"/graph?source={server.name}&model=writes")
    expect(page.locator("#panel li[data-key=h2d] .badge")).to_have_text("measured")


def test_a_pool_fallback_dips_without_a_download(tab, service, server):
    trace_id = send_round_trip(server)
    server.send(**{**ON_A_GPU, "config": {"kind": "GPU", "gpu_inputs": True}})
    page = tab.visit(finished(service, trace_id))
    expect(page.locator(".notice.trip")).to_contain_text("CUDA memory pool full")
    expect(page.locator(".dip")).to_have_count(1)
    expect(page.locator("#journey .copy-mark")).to_have_count(1)


def test_a_crowded_journey_resolves_when_zoomed(tab, service, server):
    trace_id = server.request("caller", {"caller": ["callee"] * 100}, device="gpu:0", arrives="cpu")
    server.send(**ON_A_GPU)
    page = tab.visit(finished(service, trace_id))
    expect(page.locator("#journey")).to_contain_text("200 copies between devices")
    expect(page.locator("#journey a")).to_have_count(0)
    page.get_by_role("button", name="Zoom in").click(click_count=4)
    expect(page.locator(".dip-label").first).to_contain_text("Round trip")


def test_each_gpu_has_a_lane(tab, service, server):
    trace_id = server.request("caller", {"caller": ["callee"]}, device="gpu:0", arrives="gpu:1", returns="gpu:1")
    server.send(**ON_A_GPU)
    page = tab.visit(finished(service, trace_id))
    expect(page.locator(".lane-name strong")).to_have_text(["GPU 0", "GPU 1", "Host"])
    expect(page.locator("#copies")).to_contain_text("GPU → GPU")


@pytest.mark.parametrize(("weight", "carried"), [(1, "8 MiB"), (10, "≈80 MiB")])
def test_only_sampled_totals_are_marked_approximate(tab, service, weight, carried):
    server = ConstructedServer(service, f"weight-{weight}")
    server.request("caller", {"caller": ["callee"]}, weight=weight)
    server.send(sample_rate=1 / weight)
    page = tab.visit(f"/graph?source={server.name}&model=caller&target=callee")
    expect(page.locator("#panel .facts div", has_text="Carried").locator("dd")).to_have_text(carried)


@pytest.mark.parametrize(
    ("requests", "overhead", "shown"),
    [
        (100, SPENT, "≈40 µs, 2% of its timeand 0.5% of a core"),
        (19, {**SPENT, "age_ns": 10**9}, "too few requests"),
        (100, None, "unknown"),
    ],
)
def test_overhead_is_shown_only_once_it_has_been_measured(tab, server, requests, overhead, shown):
    server.request("model")
    server.send({"requests": requests}, overhead=overhead)
    page = tab.visit(f"/status?source={server.name}")
    expect(page.locator("td[data-label=Overhead]")).to_have_text(shown)


def test_an_instance_with_a_long_name_fits_a_laptop_in_a_few_lines(tab, server):
    server.request("pipeline_preferred_memory")
    probe = {"state": "waiting", "reason": "This machine has no NVIDIA GPU, so no copies happen."}
    server.send({"requests": 100}, overhead=SPENT, probe=probe, sample="auto")
    page = tab.visit(f"/status?source={server.name}")
    page.set_viewport_size(NARROW_LAPTOP)
    last = page.locator("td[data-label=Faults]").bounding_box()
    assert last["x"] + last["width"] <= NARROW_LAPTOP["width"]
    assert last["height"] < 80


def test_a_flip_of_one_in_a_thousand_is_visible(tab, server):
    for number in range(1000):
        server.request("model", device="cpu" if number == 500 else "gpu:0")
    server.send(**ON_A_GPU)
    page = tab.visit(f"/graph?source={server.name}&model=model&tensor=X")
    expect(page.locator(".shares li")).to_have_text(["GPU 99.9% (999)", "CPU 0.1% (1)"])
    expect(page.locator("#panel")).to_contain_text("flips")
    rows_in_the_cpu_colour = """(canvas) => {
        const wanted = getComputedStyle(document.querySelector(".key.cpu")).backgroundColor;
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        const rows = new Set();
        for (let at = 0; at < data.length; at += 4) {
            if (`rgb(${data.slice(at, at + 3).join(", ")})` === wanted) rows.add(Math.floor(at / 4 / canvas.width));
        }
        return rows.size;
    }"""
    until(lambda: page.locator("#placement canvas").evaluate(rows_in_the_cpu_colour) >= 4)


def test_two_servers_compare_as_before_and_after(tab, service):
    before, after = ConstructedServer(service, "before"), ConstructedServer(service, "after")
    send_round_trip(before)
    before.send(**ON_A_GPU)
    fixed = after.request("caller", {"caller": ["callee"]}, device="gpu:0", probed=True)
    after.send(**ON_A_GPU)
    finished(service, fixed)
    page = tab.visit("/compare")
    page.get_by_role("combobox", name=re.compile("^Before")).select_option("before")
    page.get_by_role("combobox", name=re.compile("^After")).select_option("after")
    expect(page.locator("#tally")).to_have_text("1 finding fixed, 0 new, 0 remaining.")
    expect(page.locator(".verdict.ok")).to_have_text("Better.")
    expect(page.get_by_role("row", name="caller")).to_contain_text("8 MiB → 0 B")

    tab.visit("/compare?before=before&after=before&length=60&after_ago=900&before_ago=0")
    expect(page.locator(".verdict")).to_contain_text("no traffic after")
    expect(page.get_by_role("heading", name="Fixed")).to_have_count(0)


def test_a_change_that_makes_every_request_fail_gets_no_green(tab, service):
    before, after = ConstructedServer(service, "works"), ConstructedServer(service, "fails")
    send_round_trip(before)
    before.send(**ON_A_GPU)
    failed = after.request("caller", error="It broke.")
    after.send({"errors": 1}, **ON_A_GPU)
    finished(service, failed)
    page = tab.visit("/compare?before=works&after=fails")
    expect(page.locator(".verdict.critical")).to_have_text("Worse.")
    expect(page.locator("#tally")).to_have_text("0 findings fixed, 1 new, 0 remaining, 1 not exercised.")
    expect(page.locator(".card", has_text="Not exercised").last).to_contain_text("callee")
    expect(page.locator("#comparison .ok")).to_have_count(0)


def test_cycles_and_long_chains_are_drawn(tab, server):
    server.request("a", {"a": ["b", "e"], "b": ["c"], "c": ["d"], "d": ["e"]})
    server.request("c", {"c": ["a"]})
    server.request("x", {"x": ["y"]})
    server.request("y", {"y": ["x"]})
    server.request("alone")
    server.send()
    page = tab.visit(f"/graph?source={server.name}")
    expect(page.locator(".node")).to_have_count(8)
    expect(page.locator("#canvas .wire")).to_have_count(8)


def test_search_brings_one_of_200_models_into_view(tab, server):
    send_large_graph(server)
    page = tab.visit(f"/graph?source={server.name}")
    expect(page.locator(".node")).to_have_count(200)
    page.get_by_label("Find a model or tensor").fill("leaf_042")
    expect(page.locator("#matches")).to_have_text("1 of 1: leaf_042")
    expect(page.locator(".node.found .numbers")).to_be_in_viewport()
    page.locator(".node").last.focus()
    expect(page.locator(".node").last.locator(".numbers")).to_be_in_viewport()
    page.get_by_role("button", name="Fit").click()
    expect(page.locator("#canvas .wire")).to_have_count(320)


def test_the_empty_page_shows_the_way_in_then_what_is_wrong(open_tab):
    closed = f"http://127.0.0.1:{free_port()}"
    with Service(["--triton", closed]) as service:
        tab = open_tab(service.url)
        page = tab.visit("/graph")
        expect(page.locator("#onboarding")).to_contain_text("class TritonPythonModel(TensorHopMixin):")
        expect(page.locator("#notices")).to_contain_text(f"Triton at {closed} is down")
        tab.assert_accessible()

        server = ConstructedServer(service)
        server.request("model")
        probe = {"state": "off", "reason": "It was not built", "remedy": "Install a compiler"}
        server.send({"dropped": {"queue_full": 7}}, probe=probe, **ON_A_GPU)
        expect(page.locator("#onboarding")).to_be_hidden()
        expect(page.locator("#notices")).to_contain_text("7 spans were dropped")
        expect(page.locator("#notices")).to_contain_text("The copy probe was off in model")
        page.locator("#notices").get_by_role("link", name="Status").first.click()
        expect(page.locator("#problems")).to_contain_text("It was not built. Install a compiler.")
        page.close()


def test_a_stored_request_opens_after_its_server_is_gone(open_tab, tmp_path):
    with Service(data_dir=tmp_path) as service:
        server = ConstructedServer(service)
        trace_id = send_round_trip(server)
        server.send(**ON_A_GPU)
        path = finished(service, trace_id)
    with Service(["--recording", gpu_recording()], data_dir=tmp_path) as service:
        page = open_tab(service.url).visit(f"{path}?source={server.name}")
        expect(page.locator(".dip")).to_have_count(1)
        expect(page.locator("#mode")).to_contain_text("Gone")
        expect(page.locator("#failure")).to_be_empty()
        page.close()


def test_a_failed_store_shows_on_the_overview(tab, service):
    status = {**service.get("/api/v1/status"), "problems": [FAILED_STORE]}
    tab.page.route("**/api/v1/status*", lambda route: route.fulfill(json=status))
    expect(tab.visit("/graph").locator("#notices .critical")).to_contain_text("The trace store failed")


def test_signing_in_and_out_with_back_and_an_ended_session(open_tab):
    token = "a-token-that-is-long-enough"
    with Service(env={"TENSORHOP_TOKEN": token}) as service, prefix_proxy(service.port, "/hop") as base:
        tab = open_tab(base)
        tab.expects_failed_requests = True
        page = tab.visit("/status?window=60")

        def sign_in():
            page.get_by_label("Token").fill(token)
            page.get_by_role("button", name="Sign in").click()
            expect(page.locator("#onboarding")).to_be_visible()

        page.get_by_label("Token").fill("mistyped")
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_role("alert")).to_contain_text("not this service's token")
        sign_in()
        # Where it would ask to send a form again, Chromium fails with ERR_CACHE_MISS.
        page.go_back()
        expect(page.locator("#onboarding")).to_be_visible()
        page.context.clear_cookies()
        page.get_by_role("link", name="Sign in again").click()
        sign_in()
        assert page.url == f"{base}/status?window=60"
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        assert page.request.get(f"{base}/api/v1/status").status == 401
        page.close()
