"""Makes the documentation's pictures from the GPU recording: python -m scripts.screenshots"""

from io import BytesIO
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page

from tensorhop_app.resources import gpu_recording
from tests.browser.chromium import LAPTOP, chromium
from tests.support.service import Service

IMAGES = Path(__file__).resolve().parent.parent / "docs" / "images"
PIPELINE = "pipeline_forced_cpu_input"
JOURNEY_MODEL = "pipeline_model_code"
FINDING_MODEL = "torch_segment"
MAX_BYTES = 300_000


def typical_trace(service: Service) -> str:
    """The request with the median duration, so that the picture is neither a warm-up nor a best case."""
    traces = service.get("/api/v1/traces", model=JOURNEY_MODEL, round_trip=True)["traces"]
    return str(sorted(traces, key=lambda trace: trace["duration_ns"])[len(traces) // 2]["id"])


def down_to(page: Page, selector: str) -> bytes:
    bottom = page.locator(selector).evaluate("(card) => card.getBoundingClientRect().bottom")
    return page.screenshot(clip={"x": 0, "y": 0, "width": LAPTOP["width"], "height": bottom + 11}, full_page=True)


def save(name: str, screenshot: bytes) -> None:
    """With a palette, which makes the file a third of the size."""
    picture = Image.open(BytesIO(screenshot)).convert("RGB")
    picture.quantize(method=Image.Quantize.MEDIANCUT, kmeans=1).save(IMAGES / name, optimize=True)
    size = (IMAGES / name).stat().st_size
    print(f"docs/images/{name}: {size / 1000:.0f} kB")
    if size > MAX_BYTES:
        raise SystemExit(f"That is over {MAX_BYTES // 1000} kB.")


def main() -> None:
    IMAGES.mkdir(exist_ok=True)
    with Service(["--recording", gpu_recording()]) as service, chromium() as browser:
        page = browser.new_page(viewport=LAPTOP, color_scheme="light", locale="en-GB", timezone_id="UTC")

        page.goto(f"{service.url}/?pipeline={PIPELINE}")
        page.locator(".trip-label").wait_for()
        save("overview.png", down_to(page, "#pipelines"))

        page.goto(f"{service.url}/graph")
        page.locator(".edge.trip").first.wait_for()
        save("graph.png", page.screenshot())

        page.goto(f"{service.url}/traces/{typical_trace(service)}")
        page.locator(".dip").first.wait_for()
        save("journey.png", down_to(page, "#trips"))

        page.goto(f"{service.url}/findings?model={FINDING_MODEL}&cause=model_code")
        page.locator(".path").wait_for()
        save("finding.png", down_to(page, "#findings"))


if __name__ == "__main__":
    main()
