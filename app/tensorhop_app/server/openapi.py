"""The API's schema: FastAPI describes the routes and their parameters, and msgspec the answers."""

import functools
from typing import Any

import msgspec
from fastapi import FastAPI, Response
from fastapi.openapi.utils import get_openapi

from tensorhop.common.wire import RELEASE
from tensorhop_app.server.responses import JsonResponse
from tensorhop_app.structs import api

_REFERENCE = "#/components/schemas/{name}"
_Json = dict[str, Any]


def add_schema(app: FastAPI, reads: dict[str, type[api.Answer]]) -> None:
    """`reads` has the type of each route's answer, by its path."""
    # Made when it is first asked for, so that it does not hold up the start.
    document = functools.cache(lambda: _document(app, reads))

    @app.get("/api/v1/openapi.json")
    async def schema() -> Response:
        return JsonResponse(document())


def _document(app: FastAPI, reads: dict[str, type[api.Answer]]) -> _Json:
    document = get_openapi(title=app.title, version=RELEASE, routes=app.routes)
    (refusal, *answers), schemas = msgspec.json.schema_components(
        [api.Refusal, *reads.values()], ref_template=_REFERENCE
    )
    for schema in schemas.values():
        # Defaults are for reading what an older release wrote. This one sends every key.
        schema["required"] = list(schema["properties"])
    document["components"] = {"schemas": schemas}
    paths = document["paths"]
    for path, answer in zip(reads, answers, strict=True):
        paths[path]["get"]["responses"]["200"]["content"] = _content(answer)
    # FastAPI does not see a plain route.
    paths["/api/v1/events"] = {
        "post": {
            "summary": "Events",
            "requestBody": {"description": "A batch from the mixin.", "content": _content({"type": "object"})},
            "responses": {"204": {"description": "The batch has been counted."}},
        }
    }
    for operations in paths.values():
        for operation in operations.values():
            operation["responses"].pop("422", None)  # FastAPI's own form, which `add_error_handlers` replaces
            operation["responses"]["4XX"] = {"description": "A refusal.", "content": _content(refusal)}
    return document


def _content(schema: _Json) -> _Json:
    return {"application/json": {"schema": schema}}
