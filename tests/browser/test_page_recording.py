"""The pages on the recording from a real GPU. What they should show is read from the API."""

import itertools

import pytest
from playwright.sync_api import expect

from tensorhop.cli.loopback import free_port
from tensorhop_app.resources import gpu_recording
from tests.browser.proxy import prefix_proxy
from tests.support.service import Service
from tests.support.wait import until

SLOW = [
    "pipeline_forced_cpu_input",
    "pipeline_preferred_memory",
    "pipeline_model_code",
    "pipeline_cpu_step",
    "torch_pipeline",
]


@pytest.fixture
def tab(open_tab, recorded):
    return open_tab(recorded.url)


def latest(service, model):
    return service.get("/api/v1/traces/" + service.get("/api/v1/traces", model=model, limit=1)["traces"][0]["id"])


def rectangles(locator):
    return locator.evaluate_all("(all) => all.map((one) => one.getBoundingClientRect().toJSON())")


def overlap(a, b):
    return a["left"] < b["right"] and b["left"] < a["right"] and a["top"] < b["bottom"] and b["top"] < a["bottom"]


def test_the_overview_shows_the_whole_graph_legibly_on_a_laptop(tab, recorded):
    graph, findings = recorded.get("/api/v1/graph"), recorded.get("/api/v1/findings")
    page = tab.visit("/graph")
    expect(page.locator("h1")).to_have_text(findings["verdict"]["text"])
    expect(page.locator("#mode")).to_contain_text(f"Recording from {graph['sources'][0]['gpu']}")
    expect(page.get_by_label("Time window")).to_have_value("all")
    expect(page.locator(".node")).to_have_count(len(graph["nodes"]))
    expect(page.locator(".edge")).to_have_count(len(graph["edges"]))
    # torch_segment's trip is of what it computes, and so on no edge.
    with_trips = sum(edge["round_trips"] > 0 and edge["target"] != "torch_segment" for edge in graph["edges"])
    assert with_trips == len(SLOW) - 1
    expect(page.locator('.node.trip[data-model="torch_segment"]')).to_be_visible()
    expect(page.locator(".edge .badge.trip")).to_have_count(with_trips)

    boxes = rectangles(page.locator(".node, .edge"))
    assert not any(overlap(a, b) for a, b in itertools.combinations(boxes, 2))
    assert all(box["left"] >= 0 and box["bottom"] <= 768 and box["height"] >= 17 for box in boxes)
    assert page.evaluate("document.documentElement.scrollHeight <= innerHeight")
    tab.assert_accessible()


def test_the_graph_works_by_keyboard(tab):
    page = tab.visit("/graph")
    first = page.locator(".node").first
    fitted = first.bounding_box()
    page.locator("#viewport").focus()
    page.keyboard.press("ArrowLeft")
    assert first.bounding_box()["x"] > fitted["x"]
    page.keyboard.press("+")
    assert first.bounding_box()["width"] > fitted["width"]
    page.keyboard.press("0")
    assert first.bounding_box() == fitted

    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#panel h2")).to_have_text(f"{tab.query['model']} → {tab.query['target']}")
    page.keyboard.press("Escape")
    expect(page.locator("#panel h2")).to_have_text("Recent requests")

    page.keyboard.press("/")
    page.keyboard.type("model_code")
    expect(page.locator(".node.found", has_text="pipeline_model_code")).to_be_visible()
    expect(page.locator(".node.found:not([data-model*=model_code])")).to_have_count(0)
    assert tab.query == {"find": "model_code"}


def test_dragging_pans_without_selecting(tab):
    page = tab.visit("/graph")
    node = page.locator(".node").first
    box = node.bounding_box()
    page.mouse.move(box["x"] + 20, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + 120, box["y"] + 20, steps=4)
    page.mouse.up()
    assert node.bounding_box()["x"] == pytest.approx(box["x"] + 100, abs=2)
    assert tab.query == {}


def test_the_side_panel_has_its_own_url(tab, recorded):
    finding = next(f for f in recorded.get("/api/v1/findings")["findings"] if f["cause"] == "forced_cpu_input")
    page = tab.visit("/graph")
    page.locator(f".node[data-model={finding['model']}]").click()
    panel = page.locator("#panel")
    expect(panel.locator(".finding-link", has_text="Forced CPU input")).to_be_visible()
    expect(panel.locator("canvas")).to_be_visible()
    expect(panel).to_contain_text("p99")
    tab.assert_accessible()

    panel.get_by_role("link", name=finding["tensor"], exact=True).first.click()
    page.reload()
    expect(panel.locator("h2")).to_have_text(finding["tensor"])
    page.go_back()
    expect(panel.locator("h2")).to_have_text(finding["model"])


@pytest.mark.parametrize("model", SLOW)
def test_a_round_trip_dips_from_the_gpu_lane_to_the_host_lane(tab, recorded, model):
    trace = latest(recorded, model)
    page = tab.visit(f"/traces/{trace['id']}")
    expect(page.locator(".lane-name strong")).to_have_text(["GPU 0", "Host"])
    expect(page.locator(".dip")).to_have_count(len(trace["round_trips"]))
    expect(page.locator(".dip-label").first).to_contain_text("Round trip")
    gpu, host = rectangles(page.locator(".lane"))
    for dip in rectangles(page.locator(".dip")):
        assert gpu["top"] < dip["top"] < gpu["bottom"] < host["top"] < dip["bottom"] < host["bottom"] <= 768
    # One time axis: the dip lies exactly under its band in the waterfall.
    dips, band = rectangles(page.locator(".dip")), rectangles(page.locator(".trip-band"))[0]
    assert min(dip["left"] for dip in dips) == pytest.approx(band["left"], abs=2)
    assert max(dip["right"] for dip in dips) == pytest.approx(band["right"], abs=2)
    assert not any(overlap(a, b) for a, b in itertools.combinations(rectangles(page.locator("#journey text")), 2))

    page.get_by_role("link", name="See the fix").first.click()
    expect(page.locator(".finding")).to_contain_text(trace["round_trips"][0]["model"])


def test_the_pytorch_trip_has_its_lines_and_the_loop_is_left_alone(tab, recorded):
    trace = latest(recorded, "torch_pipeline")
    page = tab.visit(f"/traces/{trace['id']}")
    expect(page.locator("#trips .path li")).to_contain_text([".cpu().numpy()", "cv2.GaussianBlur", "torch.from_numpy"])
    expect(page.locator("#trips .prose code").first).to_have_text("maps")
    expect(page.locator("#copies tr", has_text="torch_embed").first).to_be_visible()
    expect(page.locator("#copies tr", has_text="torch_embed").locator(".trip")).to_have_count(0)
    expect(page.locator("#possible-trips")).to_be_hidden()


def test_the_fixed_twin_has_no_dip(tab, recorded):
    trace = latest(recorded, "pipeline")
    page = tab.visit(f"/traces/{trace['id']}")
    expect(page.locator("#copies tbody tr")).to_have_count(sum(len(span["copies"]) for span in trace["spans"]))
    expect(page.locator("#mode")).to_contain_text("Recording")
    expect(page.locator(".dip")).to_have_count(0)


def test_a_copy_opens_by_keyboard_and_the_axis_zooms(tab, recorded):
    trace = latest(recorded, "pipeline_model_code")
    download_id = trace["round_trips"][0]["download_id"]
    copy = next(copy for span in trace["spans"] for copy in span["copies"] if copy["id"] == download_id)
    page = tab.visit(f"/traces/{trace['id']}")
    page.locator(f"#journey a[data-key='{download_id}']").focus()
    page.keyboard.press("Enter")
    for text in ("GPU → host", "measured", "GB/s", copy["line"], copy["code"]):
        expect(page.locator("#inspector")).to_contain_text(text)
    tab.assert_accessible()
    page.keyboard.press("Escape")
    expect(page.locator("#inspector")).to_be_hidden()

    whole = page.locator("#axis").text_content()
    axis = page.locator("#axis").bounding_box()
    page.mouse.move(axis["x"] + 300, axis["y"] + 40)
    page.mouse.down()
    page.mouse.move(axis["x"] + 500, axis["y"] + 40, steps=3)
    page.mouse.up()
    assert set(tab.query) == {"from", "to"}
    page.reload()
    expect(page.locator("#axis text").first).not_to_have_text("0")
    page.locator("#axis").press("0")
    expect(page.locator("#axis")).to_have_text(whole)


@pytest.mark.parametrize("clipboard_api", [True, False])
def test_a_fix_is_copied_as_written(tab, recorded, clipboard_api):
    finding = next(f for f in recorded.get("/api/v1/findings")["findings"] if f["cause"] == "forced_cpu_input")
    page = tab.visit("/findings")
    page.evaluate("navigator.clipboard.writeText('')")
    if not clipboard_api:
        page.evaluate("() => { navigator.clipboard.writeText = undefined }")
    page.get_by_role("link", name="Forced CPU input").first.click()
    expect(page.locator(".finding")).to_contain_text(finding["summary"].replace("`", ""))
    expect(page.locator(".finding .figures dd").first).to_contain_text("≈")
    button = page.get_by_role("button", name="Copy the fix")
    # It says so only until the next redraw, or for two seconds.
    button.evaluate("""(button) => {
        window.said = [];
        new MutationObserver(() => window.said.push(button.textContent)).observe(button, { childList: true });
    }""")
    button.click()
    assert until(lambda: page.evaluate("window.said"))[0] == "Copied"
    assert page.evaluate("navigator.clipboard.readText()").strip() == finding["fix"].strip()


@pytest.mark.parametrize(
    ("path", "ready"),
    [
        ("/traces?round_trip=true&limit=10", "tbody .badge.trip"),
        ("/findings", ".finding"),
        ("/compare?length=all", "tbody tr"),
        ("/status", "tbody tr"),
    ],
)
def test_the_other_pages_are_accessible(tab, path, ready):
    expect(tab.visit(path).locator(ready).first).to_be_visible()
    tab.assert_accessible()


def test_a_recording_that_stands_in_for_a_dead_server_is_not_called_live(open_tab):
    with Service(["--recording", gpu_recording(), "--triton", f"http://127.0.0.1:{free_port()}"]) as service:
        page = open_tab(service.url).visit("/graph")
        expect(page.locator("#notices")).to_contain_text("is down")
        expect(page.locator(".edge.trip").first).to_be_visible()
        expect(page.locator("#mode")).to_contain_text("Recording from")
        page.close()


def test_the_theme_is_remembered(tab):
    page = tab.visit("/status")
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.get_by_role("button", name="Switch between light and dark").click()
    page.reload()
    expect(page.locator("body")).not_to_have_css("background-color", light)


def test_every_page_works_under_a_path_prefix(open_tab, recorded):
    with prefix_proxy(recorded.port, "/team/tensorhop") as base:
        page = open_tab(base).visit("/graph")
        page.locator(".recent a", has_text="round trip").first.click()
        page.get_by_role("link", name="See the fix").first.click()
        page.get_by_role("link", name="Request 1", exact=True).click()
        expect(page.locator(".dip").first).to_be_visible()
        for name, ready in [("Requests", "tbody"), ("Compare", ".verdict"), ("Status", "tbody"), ("Graph", ".node")]:
            page.get_by_role("navigation", name="Pages").get_by_role("link", name=name).click()
            expect(page.locator(ready).first).to_be_visible()
        assert page.url.startswith(base + "/")
        page.close()
