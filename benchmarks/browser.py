"""
The dashboard in real Chromium: python -m benchmarks.browser [delay] [graph] [month] [calls] [memory]

delay   from sending a request to a real Triton until the open graph page has painted it
graph   from navigation until a connected graph of 200 models is painted, and until its pipelines are
month   from navigation until the pipelines, and the timeline, of 30 days of 200 models are painted
calls   from navigation until a real request with 1,000 BLS calls is painted
memory  the tab's heap, DOM nodes and listeners under live traffic; only when named, as it takes ten minutes
"""

import argparse
import os
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from playwright.sync_api import Browser

from benchmarks.history import DAYS, Month
from tensorhop.cli.terminal import interrupt_on_stop_signals
from tensorhop_app.history.sqlite import Store
from tensorhop_app.totals.tiers import DAY_S
from tests.browser.chromium import LAPTOP, chromium
from tests.browser.constructed import ConstructedServer, send_large_graph
from tests.browser.loop_models import calls, write_repository
from tests.support.service import Service
from tests.support.triton import Triton
from tests.support.wait import until

# Resolves in the task after the frame that first holds a match, which is when that frame has been painted.
PAINTED = """([selector, text]) => new Promise((resolve) => {
    const check = () => [...document.querySelectorAll(selector)].some((one) => one.textContent.includes(text))
        ? setTimeout(() => resolve({ sinceNavigation: performance.now(), unix: Date.now() }))
        : requestAnimationFrame(check);
    requestAnimationFrame(check);
})"""


@contextmanager
def live() -> Iterator[tuple[Service, Triton]]:
    with tempfile.TemporaryDirectory() as folder, Service() as service:
        settings = {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": "1"}
        with Triton(write_repository(Path(folder)), settings) as triton:
            triton.infer("outer", calls(3))
            until(lambda: service.get("/api/v1/traces")["traces"])
            yield service, triton


def report(what: str, times_ms: list[float]) -> None:
    print(f"{what}: median {statistics.median(times_ms):.0f} ms, worst {max(times_ms):.0f} ms of {len(times_ms)}")


def cold_loads(browser: Browser, url: str, selector: str, runs: int = 7) -> list[float]:
    """Each in a new context, with nothing cached."""
    times = []
    for _ in range(runs):
        page = browser.new_page(viewport=LAPTOP)
        page.add_init_script(f"window.painted = ({PAINTED})([{selector!r}, ''])")
        page.goto(url)
        times.append(page.evaluate("window.painted")["sinceNavigation"])
        page.close()
    return times


def delay(browser: Browser) -> None:
    with live() as (service, triton):
        page = browser.new_page(viewport=LAPTOP)
        page.goto(f"{service.url}/graph")
        page.locator(".node").first.wait_for()
        times = []
        for number in range(40):
            # Uneven pauses meet every phase of the exporter's, the stream's and the page's timers.
            time.sleep(random.uniform(0, 0.6))
            request_id = f"request-{number:02}"
            page.evaluate(f"(wanted) => {{ window.painted = ({PAINTED})(wanted) }}", [".recent a", request_id])
            sent_ms = time.time() * 1000
            triton.infer("outer", calls(3), request_id)
            times.append(page.evaluate("window.painted")["unix"] - sent_ms)
        page.close()
    report("Request to page", times)


def graph(browser: Browser) -> None:
    with Service() as service:
        small, large = ConstructedServer(service, "small"), ConstructedServer(service, "large")
        small.request("caller", {"caller": ["callee"]})
        small.send()
        send_large_graph(large)
        until(lambda: len(service.get("/api/v1/traces", source="large")["traces"]) == 40)
        for source in ("small", "large"):
            drawn = service.get("/api/v1/graph", source=source)
            times = cold_loads(browser, f"{service.url}/graph?source={source}", ".node")
            report(f"Graph of {len(drawn['nodes'])} models and {len(drawn['edges'])} edges", times)
            report("  their pipelines", cold_loads(browser, f"{service.url}/?source={source}", ".step"))


def month(browser: Browser) -> None:
    with tempfile.TemporaryDirectory() as folder:
        history = Month()
        with closing(Store(Path(folder), DAY_S, 256 * 2**20)) as store:
            history.write(store, 1)
        with Service(data_dir=Path(folder)) as service:
            days = f"from={history.now_s - DAYS * DAY_S}&to={history.now_s}"
            for name, path, drawn in ("Pipelines", "", ".step"), ("Timeline", "timeline", "canvas"):
                times = cold_loads(browser, f"{service.url}/{path}?{days}", drawn)
                report(f"{name} of {history.models} models over {DAYS} days", times)


def many_calls(browser: Browser) -> None:
    with live() as (service, triton):
        for count in (3, 1000):
            triton.infer("outer", calls(count), f"calls-{count}")

            def whole(count: int = count) -> list[str]:
                rows = service.get("/api/v1/traces", request_id=f"calls-{count}")["traces"]
                return [row["id"] for row in rows if row["spans"] == count + 1]

            times = cold_loads(browser, f"{service.url}/traces/{until(whole)[0]}", "#journey .stay")
            report(f"Request with {count:,} BLS calls", times)


def memory(browser: Browser, minutes: int) -> None:
    """A tab on each page that redraws by itself, at five requests a second."""
    with live() as (service, triton):
        sessions = {}
        for name, path in (
            ("pipelines", "/"),
            ("timeline", "/timeline"),
            ("graph", "/graph"),
            ("side panel", "/graph?model=outer"),
        ):
            page = browser.new_page(viewport=LAPTOP)
            page.goto(service.url + path)
            sessions[name] = page.context.new_cdp_session(page)
            sessions[name].send("Performance.enable")
        started = time.monotonic()
        for minute in range(1, minutes + 1):
            while time.monotonic() < started + 60 * minute:
                triton.infer("outer", calls(random.randint(1, 4)), f"{time.monotonic():.1f}")
                page.wait_for_timeout(200)
            for name, session in sessions.items():
                session.send("HeapProfiler.collectGarbage")
                found = {entry["name"]: entry["value"] for entry in session.send("Performance.getMetrics")["metrics"]}
                print(
                    f"Minute {minute:2}, {name}: heap {found['JSHeapUsedSize'] / 2**20:.2f} MiB,"
                    f" {found['Nodes']:.0f} nodes, {found['JSEventListeners']:.0f} listeners",
                    flush=True,
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["delay", "graph", "month", "calls"])
    parser.add_argument("--minutes", type=int, default=10, help="how long memory runs")
    options = parser.parse_args()
    parts = {
        "delay": delay,
        "graph": graph,
        "month": month,
        "calls": many_calls,
        "memory": lambda b: memory(b, options.minutes),
    }
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no part is called {', '.join(sorted(unknown))}")
    with chromium() as browser:
        print(f"Chromium {browser.version}, {os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
        for part in options.parts:
            parts[part](browser)


if __name__ == "__main__":
    interrupt_on_stop_signals()  # or its servers would outlive it
    main()
