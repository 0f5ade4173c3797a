"""The dashboard's pages. Each is a shell that the browser fills from the JSON API."""

import mimetypes
import re
import zlib
from collections.abc import Awaitable, Callable

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse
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
    _add_static_files(app)


def _add_static_files(app: FastAPI) -> None:
    """From memory: a page needs 40 of them, and Starlette's StaticFiles goes to another thread four times for each."""
    folder = web_dir() / "static"
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    # A browser would ask for these only once app.css has come, and run no script until they have.
    files["css/app.css"] = re.sub(rb'@import "(.+)";', lambda to: files[f"css/{to[1].decode()}"], files["css/app.css"])

    async def static_file(request: Request) -> Response:
        if (name := request.path_params["name"]) not in files:
            raise HTTPException(404)
        headers = {"etag": f'"{zlib.crc32(files[name]):x}"'}
        if headers["etag"] in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=headers)
        return Response(files[name], headers=headers, media_type=mimetypes.guess_type(name)[0] or "text/plain")

    app.add_route("/static/{name:path}", static_file, include_in_schema=False)
