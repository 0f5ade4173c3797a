"""JSON answers, and errors as one sentence."""

from collections.abc import Mapping
from typing import Any

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from tensorhop_app.structs import api
from tensorhop_app.structs.queries import BadQuery, NotFound, Unavailable
from tensorhop_app.structs.wire import BadBatch


class JsonResponse(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return msgspec.json.encode(content)


def refusal(status: int, sentence: str, headers: Mapping[str, str] | None = None) -> Response:
    return JsonResponse(api.Refusal(sentence), status, headers)


def add_error_handlers(app: FastAPI) -> None:
    # All async, or Starlette would run them in a thread.
    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> Response:
        path = request.scope["path"]
        wants_a_page = "text/html" in request.headers.get("accept", "") and not path.startswith("/api/")
        if error.status_code == 404 and wants_a_page:
            page: Response = request.app.state.missing_page(path)
            return page
        sentences = {
            "Not Found": f"There is nothing at {path}.",
            "Method Not Allowed": f"{path} takes no {request.method}.",
        }
        return refusal(error.status_code, sentences.get(error.detail, error.detail), error.headers)

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        problem = "is required" if first["type"] == "missing" else first["msg"].split(" ", 1)[1]
        problem = problem if first["type"] == "literal_error" else problem.split(",")[0]
        return refusal(422, f"The parameter {first['loc'][-1]} {problem}.")

    @app.exception_handler(NotFound)
    async def not_found(request: Request, error: NotFound) -> Response:
        return refusal(404, str(error))

    @app.exception_handler(Unavailable)
    async def unavailable(request: Request, error: Unavailable) -> Response:
        return refusal(503, str(error), {"Retry-After": "5"})

    @app.exception_handler(BadQuery)
    @app.exception_handler(BadBatch)
    async def bad_input(request: Request, error: ValueError) -> Response:
        return refusal(422, str(error))
