"""The routes that read."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Annotated, Literal, TypeVar

from fastapi import APIRouter, HTTPException, Query, Request, Response

from tensorhop.common.wire import MAX_NAME_LENGTH
from tensorhop_app.export.metrics import render_metrics
from tensorhop_app.server.guard import refused_a_batch_lately
from tensorhop_app.server.parameters import MAX_LISTED, Ago, From, Limit, TheScope, Window, scope_of
from tensorhop_app.server.responses import JsonResponse
from tensorhop_app.server.threads import aside
from tensorhop_app.structs import api
from tensorhop_app.structs.queries import Page, TraceFilter, TraceSort
from tensorhop_app.views.reader import Reader
from tensorhop_app.views.timeline import By

Milliseconds = Annotated[float | None, Query(ge=0, le=10**12, allow_inf_nan=False)]
_LINES = "application/x-ndjson"

router = APIRouter()
ANSWERS: dict[str, type[api.Answer]] = {}
_Route = TypeVar("_Route", bound=Callable[..., Awaitable[Response]])


def _read(path: str, answer: type[api.Answer]) -> Callable[[_Route], _Route]:
    """FastAPI can neither encode nor describe a Struct, so the answer's type is noted for the schema."""
    ANSWERS[path] = answer
    return router.get(path)


async def _answer(request: Request, read: Callable[[Reader], api.Answer]) -> Response:
    return await aside(request, lambda: JsonResponse(read(request.app.state.reader)))


@_read("/api/v1/sources", api.SourceList)
async def sources(
    request: Request,
    scope: TheScope,
    sort: Literal["first_seen", "last_seen", "name"] | None = None,
    cursor: str | None = None,
    limit: Limit = None,
) -> Response:
    return await _answer(request, lambda reader: reader.sources(scope, Page(sort, cursor, limit)))


@_read("/api/v1/graph", api.Graph)
async def graph(request: Request, scope: TheScope) -> Response:
    return await _answer(request, lambda reader: reader.graph(scope))


@_read("/api/v1/detail", api.Detail)
async def detail(
    request: Request, scope: TheScope, model: str, target: str | None = None, tensor: str | None = None
) -> Response:
    return await _answer(
        request, lambda reader: reader.detail(scope, model, target=target or None, tensor=tensor or None)
    )


@_read("/api/v1/traces", api.TraceList)
async def traces(
    request: Request,
    scope: TheScope,
    model: str | None = None,
    request_id: str | None = None,
    round_trip: bool | None = None,
    error: bool | None = None,
    min_duration_ms: Milliseconds = None,
    max_duration_ms: Milliseconds = None,
    limit: Annotated[int, Query(ge=1, le=MAX_LISTED)] = 100,
    request_id_prefix: str | None = None,
    times_model: bool = False,
    sort: TraceSort = "newest",
    cursor: str | None = None,
) -> Response:
    if min_duration_ms is not None and max_duration_ms is not None and min_duration_ms > max_duration_ms:
        raise HTTPException(422, "The parameter min_duration_ms should be at most max_duration_ms.")
    wanted = TraceFilter(
        model=model or None,
        request_id=(request_id or "")[:MAX_NAME_LENGTH] or None,  # as it was cut when it was recorded
        round_trip=round_trip,
        error=error,
        min_duration_ns=_nanoseconds(min_duration_ms),
        max_duration_ns=_nanoseconds(max_duration_ms),
        limit=limit,
        sort=sort,
        request_id_prefix=(request_id_prefix or "")[:MAX_NAME_LENGTH] or None,
        times_model=times_model,
    )
    return await _answer(request, lambda reader: reader.traces(scope, wanted, cursor))


@_read("/api/v1/traces/{trace_id}", api.Trace)
async def trace(request: Request, trace_id: str) -> Response:
    return await _answer(request, lambda reader: reader.trace(trace_id))


@router.get("/api/v1/traces/{trace_id}/recording", response_class=Response, responses={200: {"content": {_LINES: {}}}})
async def trace_recording(request: Request, trace_id: str) -> Response:
    return Response(await aside(request, lambda: request.app.state.reader.trace_recording(trace_id)), media_type=_LINES)


@_read("/api/v1/timeline", api.Timeline)
async def timeline(request: Request, scope: TheScope, model: str | None = None, by: By | None = None) -> Response:
    return await _answer(request, lambda reader: reader.timeline(scope, model or None, by))


@_read("/api/v1/findings", api.Findings)
async def findings(
    request: Request,
    scope: TheScope,
    sort: Literal["rank", "last_seen", "first_seen", "count"] | None = None,
    cursor: str | None = None,
    limit: Limit = None,
) -> Response:
    return await _answer(request, lambda reader: reader.findings(scope, Page(sort, cursor, limit)))


@_read("/api/v1/pipelines", api.Pipelines)
async def pipelines(request: Request, scope: TheScope) -> Response:
    return await _answer(request, lambda reader: reader.pipelines(scope))


@_read("/api/v1/latency", api.Latency)
async def latency(request: Request, scope: TheScope, model: str) -> Response:
    return await _answer(request, lambda reader: reader.latency(scope, model))


@_read("/api/v1/profile", api.Profile)
async def profile(request: Request, scope: TheScope, model: str) -> Response:
    return await _answer(request, lambda reader: reader.profile(scope, model))


@_read("/api/v1/summary", api.Summary)
async def summary(request: Request, scope: TheScope) -> Response:
    return await _answer(request, lambda reader: reader.summary(scope))


@_read("/api/v1/compare", api.Comparison)
async def compare(
    request: Request,
    before: str | None = None,
    after: str | None = None,
    window: Window = None,
    before_ago: Ago = 0.0,
    after_ago: Ago = 0.0,
    since: From = None,
    to: str | None = None,
    before_from: str | None = None,
    before_to: str | None = None,
    before_version: str | None = None,
    after_from: str | None = None,
    after_to: str | None = None,
    after_version: str | None = None,
    version: str | None = None,
) -> Response:
    before_scope = scope_of(
        before, window, before_ago, before_from or since, before_to or to, before_version or version, "before_"
    )
    after_scope = scope_of(
        after, window, after_ago, after_from or since, after_to or to, after_version or version, "after_"
    )
    return await _answer(request, lambda reader: reader.compare(before_scope, after_scope))


@_read("/api/v1/status", api.Status)
async def status(request: Request, scope: TheScope) -> Response:
    return await _answer(request, lambda reader: reader.status(scope, refused_a_batch_lately(request.app)))


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(request: Request) -> Response:
    # Not among the readers, where it would wait behind slow ones.
    text = await asyncio.to_thread(lambda: render_metrics(request.app.state.reader.all_live()))
    return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")


@_read("/healthz", api.Liveness)
async def healthz() -> Response:
    return JsonResponse(api.Liveness("ok"))


def _nanoseconds(milliseconds: float | None) -> int | None:
    return None if milliseconds is None else round(milliseconds * 1e6)
