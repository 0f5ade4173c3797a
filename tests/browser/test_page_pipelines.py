"""The start page: pipelines ranked, and one of them as steps and tensors."""

import msgspec
import pytest
from playwright.sync_api import expect

from tensorhop.common.wire import EVENTS_PATH
from tensorhop_app.structs.api.problems import problem
from tests.browser.chromium import LAPTOP
from tests.browser.legibility import PHONE, flaws
from tests.support.batches import tensor
from tests.support.released import RELEASED
from tests.support.replay import RECORDINGS
from tests.support.service import Service
from tests.support.tap_batches import Tapped, served

# From what is drawn, not from the layout's own count.
CROSSINGS = """() => {
  const segments = [...document.querySelectorAll(".drawing .line")].map((line) => {
    const points = line.getAttribute("d").slice(1).split("L").map((pair) => pair.split(" ").map(Number));
    return points.slice(1).map((point, at) => [points[at], point]);
  });
  const side = ([a, b], p) => Math.sign((b[0] - a[0]) * (p[1] - a[1]) - (b[1] - a[1]) * (p[0] - a[0]));
  const cross = (s, t) => side(s, t[0]) * side(s, t[1]) < 0 && side(t, s[0]) * side(t, s[1]) < 0;
  const crossed = (own, at) => segments.slice(at + 1).flat().filter((t) => own.some((s) => cross(s, t)));
  return segments.flatMap(crossed).length;
}"""
TRIPS = {
    "torch_pipeline": ("maps", "torch_segment/1/model.py:23"),
    "pipeline_cpu_step": ("FRAME", "crop_cpu_step"),
    "pipeline_forced_cpu_input": ("FRAME", "detect_forced_cpu_input/1/model.py:"),
    "pipeline_preferred_memory": ("CROPS", "pipeline_preferred_memory/1/model.py:"),
    "pipeline_model_code": ("FRAME", "crop_model_code/1/model.py:27"),
}


def step(page, model):
    return page.locator(f".step[data-model={model}]:not(.caller)")


def choose(page, model):
    page.locator(f'#ranking a[href$="pipeline={model}"]').click()
    expect(page.locator("#pipeline-heading h2")).to_have_text(model)


def test_each_pipeline_of_the_recording_shows_its_own_trip_and_no_wires_cross(open_tab, recorded):
    tab = open_tab(recorded.url)
    page = tab.visit("/")
    expect(page.locator("#ranking strong")).to_have_text([*TRIPS, "pipeline"])
    expect(page.locator("#pipeline-heading h2")).to_have_text("torch_pipeline")
    tab.assert_accessible()
    for model, (name, line) in TRIPS.items():
        choose(page, model)
        expect(page.locator(".trip-label")).to_contain_text(name)
        expect(page.locator(".trip-label")).to_contain_text(line)
        expect(page.locator(".trip-label")).to_be_in_viewport(ratio=1)
        expect(page.locator("#pipeline-findings li")).to_have_count(1)
        assert page.evaluate(CROSSINGS) == 0, model

    assert flaws(page) == []
    page.set_viewport_size(LAPTOP)
    choose(page, "pipeline")
    expect(page.locator(".drawing .trip, #pipeline-findings li")).to_have_count(0)
    assert page.evaluate(CROSSINGS) == 0
    boxes = [step(page, model).bounding_box() for model in ("preprocess", "detect", "crop", "classify")]
    lane = page.locator(".lane-band.gpu").bounding_box()
    assert boxes == sorted(boxes, key=lambda box: box["x"]) and len({box["x"] for box in boxes}) == 4
    assert all(lane["y"] < box["y"] < lane["y"] + lane["height"] for box in boxes)


def test_an_edge_has_only_its_own_copies_and_a_model_lists_its_neighbours(open_tab, recorded):
    def downloads(**selection):
        copies = recorded.get("/api/v1/detail", **selection)["copies"]
        return sum(copy["count"] for copy in copies if copy["direction"] == "d2h")

    assert downloads(model="pipeline", target="crop", tensor="CROPS") == 0
    assert downloads(model="pipeline_preferred_memory", target="crop", tensor="CROPS") == 30
    page = open_tab(recorded.url).visit("/graph?model=crop")
    callers = page.locator("#panel [data-key=Callers] a")
    expect(callers).to_have_text(["pipeline", "pipeline_forced_cpu_input", "pipeline_preferred_memory"])


@pytest.fixture(scope="module")
def service():
    with Service() as running:
        yield running


def fan_out(error=None):
    """`top` calls `left` and `right` at once, and then `again` five times in turn."""

    def request(model, start_ms, end_ms, parent=None, **more):
        tensors = [tensor("X", "input", at_ms=start_ms), tensor(model.upper(), "output", at_ms=end_ms)]
        return served(model, start_ms, end_ms, parent=parent, tensors=tensors, **more)

    top = request("top", 0, 100, **({"error": error} if error else {}))
    loop = [request("again", 50 + 10 * turn, 58 + 10 * turn, top) for turn in range(5)]
    return [top, request("left", 1, 41, top), request("right", 2, 30, top), *loop]


def test_loops_fold_parallel_calls_stack_and_the_page_stays_live(open_tab, service):
    tapped = Tapped(top={}, left={}, right={}, again={})

    def send(*trees, errors=0):
        rises = {"models": {"top": {"requests": len(trees), "from_clients": len(trees), "client_errors": errors}}}
        service.http.post(EVENTS_PATH, content=tapped.batch(*trees, rises=rises)).raise_for_status()

    send(fan_out())
    page = open_tab(service.url).visit("/")
    expect(step(page, "again")).to_contain_text("×5 in turn")
    expect(step(page, "again")).to_contain_text("≈40%")
    left, right, again = (step(page, model).bounding_box() for model in ("left", "right", "again"))
    assert left["x"] == right["x"] and abs(left["y"] - right["y"]) > left["height"]
    assert again["x"] > left["x"] or again["y"] > max(left["y"], right["y"])
    expect(page.locator(".lane-band")).to_have_text([""])
    expect(page.locator("#step-table .chip")).to_have_count(0)
    expect(page.locator("#ranking .ok")).to_have_count(1)
    send(fan_out("It broke"), errors=1)
    expect(page.locator("#pipeline-findings")).to_contain_text("It broke")
    expect(page.locator("#ranking .ok")).to_have_count(0)


def test_a_pipeline_that_passes_a_clients_nan_on_has_no_green_tick(open_tab):
    def request(model, answer):
        ends = ("X", "input", "nan"), ("Y", "output", answer)
        tensors = [
            {**tensor(name, role), "values": kind, "non_finite": int(kind == "nan")} for name, role, kind in ends
        ]
        return [served(model, 0, 1, tensors=tensors)]

    rises = {"models": {model: {"requests": 1, "from_clients": 1} for model in ("passes", "fills_in")}}
    batch = Tapped(passes={}, fills_in={}).batch(request("passes", "nan"), request("fills_in", "finite"), rises=rises)
    with Service() as service:
        service.http.post(EVENTS_PATH, content=batch).raise_for_status()
        page = open_tab(service.url).visit("/")
        expect(page.locator("#ranking li")).to_contain_text(["NaN or infinity in answers", "No findings"])
        expect(page.locator("#ranking .ok")).to_have_count(1)
        page.close()


def test_the_status_page_gives_the_services_reason(open_tab, recorded):
    tab = open_tab(recorded.url)
    row = {
        "source": "recording",
        "model": "quiet",
        "cause": "disabled",
        "reason": "It is off.",
        "remedy": "Turn it on.",
    }
    found = problem("unreported", "info", "quiet never reported", "It is <b>off</b>", "Turn it on")
    more = {"unreported": [row], "problems": [msgspec.to_builtins(found)]}
    status = recorded.get("/api/v1/status") | more | {"refusing_batches": True, "instances": []}
    tab.page.route("**/api/v1/status*", lambda route: route.fulfill(json=status))
    main = tab.visit("/status").locator("main")
    for words in ("quiet never reported", "It is <b>off</b>. Turn it on.", "It is off."):
        expect(main).to_contain_text(words)
    expect(main).not_to_contain_text("Add the mixin")
    expect(main.locator("#onboarding")).to_be_hidden()


def test_every_edge_of_an_ensemble_has_its_tensors_the_first_too(open_tab):
    with Service(["--recording", RECORDINGS / "ensemble_slow_no_id.jsonl.gz"]) as service:
        edges = [edge for edge in service.get("/api/v1/graph")["edges"] if edge["ensemble"] and edge["calls"]]
        assert all(service.get("/api/v1/detail", model=e["source"], target=e["target"])["tensors"] for e in edges)
        first = next(edge for edge in edges if edge["source"] == edge["ensemble"])
        tab = open_tab(service.url)
        panel = tab.visit(f"/graph?model={first['source']}&target={first['target']}").locator("#panel")
        expect(panel.locator("[data-key=Tensors]")).to_contain_text(first["tensors"][0]["name"])
        expect(panel).not_to_contain_text("No tensor was seen")
        tab.page.close()


def chain(name, models, error=None):
    """An ensemble's request, and its config. With an `error`, the last step fails."""
    names = [f"T{number}" for number in range(len(models) + 1)]
    steps = [
        {"model": m, "inputs": {"IN": a}, "outputs": {"OUT": b}}
        for m, a, b in zip(models, names, names[1:], strict=False)
    ]

    def tensors(taken, given, at_ms, end_ms):
        ends = (taken, "input", at_ms), (given, "output", end_ms)
        return [tensor(name, role, at_ms=ms, shape=(1, 3, 224, 224)) for name, role, ms in ends]

    end_ms = 10 * len(models)
    top = served(name, 0, end_ms, execution=None, has_steps=True, tensors=tensors("T0", names[-1], 0, end_ms))
    inner = [
        served(model, 10 * n, 10 * n + 9, parent=top, step=True, tensors=tensors("IN", "OUT", 10 * n, 10 * n + 9))
        for n, model in enumerate(models)
    ]
    for request in (top, inner[-1]) if error else ():
        request["error"] = error
    return [top, *inner], {"backend": "ensemble", "steps": steps}


def test_pipelines_fit_are_found_and_have_only_their_own_errors(open_tab):
    long = "a_model_with_a_name_that_goes_on_and_on_" + "x" * 40
    five = [long, "second", "third", "fourth", "shared"]
    chains = {
        "five": chain("five", five),
        "wide": chain("wide", [f"step_{n}" for n in range(11)] + ["shared"], "Bad input"),
    }
    chains |= {f"z{n:02}": chain(f"z{n:02}", ["second"]) for n in range(30)}
    tapped = Tapped(**{name: config for name, (_, config) in chains.items()})
    rises = {
        "models": {name: {"requests": 1, "from_clients": 1, "client_errors": int(name == "wide")} for name in chains}
    }
    with Service(["--recording", RECORDINGS / "streams.jsonl.gz"]) as service:
        service.http.post(
            EVENTS_PATH, content=tapped.batch(*(tree for tree, _ in chains.values()), rises=rises)
        ).raise_for_status()
        tab = open_tab(service.url)
        page = tab.visit("/?pipeline=five")
        expect(page.locator(".step[data-model]")).to_have_count(5)
        expect(page.locator(".drawing")).to_have_count(1)
        assert page.locator("#picture").evaluate("(picture) => picture.scrollWidth <= picture.clientWidth")
        assert step(page, long).evaluate(
            "(box) => box.scrollWidth <= box.clientWidth && box.scrollHeight <= box.clientHeight"
        )
        expect(page.locator(".tensor-name").first).to_contain_text("588 KiBFP32[1,3,224,224]")
        expect(page.locator("#step-table tbody tr").nth(1)).to_contain_text("IN FP32[1,3,224,224] 588 KiB")
        expect(page.locator("#ranking .critical, #ranking .warning")).to_have_count(1)
        expect(page.locator(".flagged")).to_have_count(0)

        choose(page, "wide")
        expect(page.locator(".flagged")).to_have_attribute("data-model", "shared")
        expect(page.locator(".flagged")).to_be_in_viewport(ratio=1)
        page.set_viewport_size(PHONE)
        page.locator("#picture").scroll_into_view_if_needed()
        expect(page.locator(".flagged")).to_be_in_viewport(ratio=0.9)
        page.set_viewport_size(LAPTOP)

        page.get_by_role("searchbox").fill("THIRD")
        expect(page.locator("#ranking strong")).to_have_text(["five"])
        tab.visit("/?pipeline=z29")
        expect(page.locator("#ranking [aria-current]")).to_be_in_viewport(ratio=0.9)
        page.locator("#source").select_option("streams")
        expect(page.locator("#pipeline-heading h2")).not_to_have_text("z29")

        tab.visit("/graph")
        expect(page.locator("#canvas a[data-model]").first).to_be_attached()
        page.evaluate("history.pushState(null, '', '?model=z29'), dispatchEvent(new Event('addresschange'))")
        expect(page.locator("#canvas [data-model=z29]:not([data-target])")).to_be_in_viewport()

        tab.expects_failed_requests = True
        expect(tab.visit("/no/such/<b>page").locator("h1")).to_have_text("This page is not here")
        page.get_by_role("main").get_by_role("link", name="Pipelines").click()
        expect(page.locator("#ranking")).to_be_visible()
        assert service.http.get("/api/v1/nothing", headers={"Accept": "text/html"}).json()
        page.close()


def test_a_nested_ensemble_opens_and_a_refused_request_was_in_no_queue(open_tab):
    with Service(["--recording", RELEASED / "5c4cd6f" / "tap.jsonl.gz"]) as service:
        tab = open_tab(service.url)
        page = tab.visit("/?pipeline=twice")
        expect(page.locator(".step.group")).to_have_count(0)  # Each holds the step that fails.
        page.get_by_role("link", name="Close cleanup").first.click()
        expect(page.locator(".step.group")).to_contain_text("2 steps")
        page.locator(".step.group").click()
        expect(step(page, "trim").first).to_be_visible()

        [refused] = [row for row in service.get("/api/v1/traces", error=True)["traces"] if row["model"] == "scale"]
        tab.visit(f"/traces/{refused['id']}")
        expect(page.locator(".spent")).to_contain_text("Being refused")
        expect(page.locator("main")).not_to_contain_text("In the queue", use_inner_text=True)
        page.close()
