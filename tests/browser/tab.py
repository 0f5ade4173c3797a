"""A browser tab that notes whatever a page must never do."""

import re
import socket
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

_AXE = (Path(__file__).parent / "vendor" / "axe-core" / "axe.min.js").read_text(encoding="utf-8")


class Tab:
    def __init__(self, context, base):
        self.base = base
        self.page = context.new_page()
        self.page.set_default_timeout(30_000)
        # The browser itself logs each failed request. A test that causes some says so.
        self.expects_failed_requests = False
        self._complaints = []
        self.page.on("console", self._logged)
        self.page.on("pageerror", lambda error: self._complaints.append(f"uncaught: {error.stack}"))
        self.page.on("dialog", lambda dialog: (self._complaints.append(f"dialog: {dialog.message}"), dialog.dismiss()))
        self.page.on("request", self._requested)

    def _logged(self, message):
        expected = self.expects_failed_requests and message.text.startswith("Failed to load resource")
        if message.type in ("error", "warning") and not expected:
            self._complaints.append(f"console: {message.text} at {message.location['url']}")

    def _requested(self, request):
        if not request.url.startswith((self.base + "/", "data:")):
            self._complaints.append(f"request outside the service: {request.url}")

    def visit(self, path):
        self.page.goto(self.base + path)
        return self.page

    def alter(self, route, change):
        """From now on, the page gets that route's real answer after `change(answer)` has edited it."""

        def altered(asked):
            response = asked.fetch()
            answer = response.json()
            change(answer)
            asked.fulfill(response=response, json=answer)

        self.page.route(re.compile(rf"/api/v1/{route}(\?|$)"), altered)

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.page.evaluate("location.href")).query))

    def assert_accessible(self):
        """In both themes. The page must also fit the window's width."""
        self.page.evaluate(_AXE)
        for scheme, options in (("light", {}), ("dark", {"runOnly": ["color-contrast"]})):
            self.page.emulate_media(color_scheme=scheme)
            found = self.page.evaluate(
                "async (options) => (await axe.run(options)).violations",
                {"preload": False, "resultTypes": ["violations"], **options},
            )
            serious = [
                (violation["id"], node["html"][:200], node["failureSummary"])
                for violation in found
                for node in violation["nodes"]
                if violation["impact"] in ("serious", "critical")
            ]
            assert not serious, f"{scheme}: {serious[:5]}"
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    def has_lost_its_service(self):
        """Such a page logs an error only if it happens to ask for something, so its test would fail now and then."""
        if self.page.is_closed() or self.expects_failed_requests:
            return False
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", urlsplit(self.base).port)) != 0

    def assert_quiet(self):
        assert not self._complaints, "\n".join(self._complaints)
