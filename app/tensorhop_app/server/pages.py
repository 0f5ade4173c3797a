"""The dashboard's pages. Each is a shell that the browser fills from the JSON API."""

from collections.abc import Awaitable, Callable

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from tensorhop_app.resources import web_dir
from tensorhop_app.server.threads import aside
from tensorhop_app.structs.queries import NotFound

_TEMPLATES = {
    "": "pipelines.html",
    "graph": "graph.html",
    "timeline": "timeline.html",
    "traces": "requests.html",
    "findings": "findings.html",
    "compare": "compare.html",
    "status": "status.html",
}


def add_pages(app: FastAPI) -> None:
    """Links are relative to `root`, so a proxy may serve the pages under any prefix."""
    templates = Environment(
        loader=FileSystemLoader(web_dir() / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
    )

    def page(section: str, template: str) -> Callable[[], Awaitable[Response]]:
        async def show() -> Response:
            return HTMLResponse(templates.get_template(template).render(root="./", section=section))

        return show

    for section, template in _TEMPLATES.items():
        app.get(f"/{section}", include_in_schema=False)(page(section, template))

    @app.get("/traces/{trace_id}", include_in_schema=False)
    async def request_page(request: Request, trace_id: str) -> HTMLResponse:
        try:
            await aside(request, lambda: request.app.state.reader.trace(trace_id))
        except NotFound:
            template, status = "missing_request.html", 404
        else:
            template, status = "request.html", 200
        text = templates.get_template(template).render(root="../", section="traces", trace_id=trace_id)
        return HTMLResponse(text, status)

    def missing_page(path: str) -> Response:
        root = "../" * (path.count("/") - 1) or "./"
        return HTMLResponse(templates.get_template("missing_page.html").render(root=root, section=None, path=path), 404)

    app.state.missing_page = missing_page
    app.mount("/static", StaticFiles(directory=web_dir() / "static"), name="static")
