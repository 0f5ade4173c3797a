import pytest
from playwright.sync_api import Error, expect

from tensorhop_app.resources import gpu_recording
from tests.browser.chromium import LAPTOP, chromium
from tests.browser.tab import Tab
from tests.support.machine import missing
from tests.support.service import Service

expect.set_options(timeout=30_000)


# Not for the session: Playwright keeps an event loop running, which would break asyncio.run in later tests.
@pytest.fixture(scope="module")
def browser():
    started = False
    try:
        with chromium() as running:
            started = True
            yield running
    except Error as error:
        if started:
            raise
        missing(f"Chromium did not start: {error.message}")


@pytest.fixture
def open_tab(browser):
    """Every tab's test fails on a console error, an uncaught exception, or a request outside the service."""
    context = browser.new_context(viewport=LAPTOP, permissions=["clipboard-read", "clipboard-write"])
    tabs = []

    def open_tab(base):
        tabs.append(Tab(context, base))
        return tabs[-1]

    yield open_tab
    orphans = [tab.base for tab in tabs if tab.has_lost_its_service()]
    context.close()
    assert not orphans, "Close a page before its service stops."
    for tab in tabs:
        tab.assert_quiet()


@pytest.fixture(scope="session")
def recorded():
    """A service with the GPU recording alone."""
    with Service(["--recording", gpu_recording()]) as service:
        yield service
