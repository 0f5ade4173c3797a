"""The routes that read. All are async, because the history belongs to the event loop."""

from collections.abc import Awaitable, Callable
from typing import Annotated, TypeVar

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response

from tensorhop_app.export.metrics import render_metrics
from tensorhop_app.model import api
from tensorhop_app.model.queries import Scope, TraceFilter
from tensorhop_app.server.responses import JsonResponse
from tensorhop_app.views.reader import Reader

MAX_WINDOW_S = 3600
MAX_TRACES_LISTED = 1000

Window = Annotated[float | None, Query(gt=0, le=MAX_WINDOW_S, allow_inf_nan=False)]
Ago = Annotated[float, Query(ge=0, le=10**9, allow_inf_nan=False)]
Milliseconds = Annotated[float | None, Query(ge=0, le=10**12, allow_inf_nan=False)]


async def _reader(request: Request) -> Reader:
    reader: Reader = request.app.state.reader
    return reader


async def _scope(source: str | None = None, window: Window = None, ago: Ago = 0.0) -> Scope:
    return Scope(source=source or None, window=window, ago=ago)


TheReader = Annotated[Reader, Depends(_reader)]
TheScope = Annotated[Scope, Depends(_scope)]

router = APIRouter()
ANSWERS: dict[str, type[api.Answer]] = {}
_Route = TypeVar("_Route", bound=Callable[..., Awaitable[Response]])


def _read(path: str, answer: type[api.Answer]) -> Callable[[_Route], _Route]:
    """FastAPI can neither encode nor describe a Struct, so the answer's type is noted for the schema."""
    ANSWERS[path] = answer
    return router.get(path)


@_read("/api/v1/sources", api.SourceList)
async def sources(reader: TheReader) -> Response:
    return JsonResponse(reader.sources())


@_read("/api/v1/graph", api.Graph)
async def graph(reader: TheReader, scope: TheScope) -> Response:
    return JsonResponse(reader.graph(scope))


@_read("/api/v1/detail", api.Detail)
async def detail(
    reader: TheReader, scope: TheScope, model: str, target: str | None = None, tensor: str | None = None
) -> Response:
    return JsonResponse(reader.detail(scope, model, target=target or None, tensor=tensor or None))


@_read("/api/v1/traces", api.TraceList)
async def traces(
    reader: TheReader,
    scope: TheScope,
    model: str | None = None,
    request_id: str | None = None,
    round_trip: bool | None = None,
    error: bool | None = None,
    min_duration_ms: Milliseconds = None,
    max_duration_ms: Milliseconds = None,
    limit: Annotated[int, Query(ge=1, le=MAX_TRACES_LISTED)] = 100,
) -> Response:
    if min_duration_ms is not None and max_duration_ms is not None and min_duration_ms > max_duration_ms:
        raise HTTPException(422, "The parameter min_duration_ms should be at most max_duration_ms.")
    wanted = TraceFilter(
        model=model or None,
        request_id=request_id or None,
        round_trip=round_trip,
        error=error,
        min_duration_ns=_nanoseconds(min_duration_ms),
        max_duration_ns=_nanoseconds(max_duration_ms),
        limit=limit,
    )
    return JsonResponse(reader.traces(scope, wanted))


@_read("/api/v1/traces/{trace_id}", api.Trace)
async def trace(reader: TheReader, trace_id: str) -> Response:
    return JsonResponse(reader.trace(trace_id))


@_read("/api/v1/findings", api.Findings)
async def findings(reader: TheReader, scope: TheScope) -> Response:
    return JsonResponse(reader.findings(scope))


@_read("/api/v1/latency", api.Latency)
async def latency(reader: TheReader, scope: TheScope, model: str) -> Response:
    return JsonResponse(reader.latency(scope, model))


@_read("/api/v1/summary", api.Summary)
async def summary(reader: TheReader, scope: TheScope) -> Response:
    return JsonResponse(reader.summary(scope))


@_read("/api/v1/compare", api.Comparison)
async def compare(
    reader: TheReader,
    before: str | None = None,
    after: str | None = None,
    window: Window = None,
    before_ago: Ago = 0.0,
    after_ago: Ago = 0.0,
) -> Response:
    before_scope = Scope(source=before or None, window=window, ago=before_ago)
    after_scope = Scope(source=after or None, window=window, ago=after_ago)
    return JsonResponse(reader.compare(before_scope, after_scope))


@_read("/api/v1/status", api.Status)
async def status(reader: TheReader, scope: TheScope) -> Response:
    return JsonResponse(reader.status(scope))


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(reader: TheReader) -> Response:
    return Response(render_metrics(reader.all_live()), media_type="text/plain; version=0.0.4; charset=utf-8")


@_read("/healthz", api.Liveness)
async def healthz() -> Response:
    return JsonResponse(api.Liveness("ok"))


def _nanoseconds(milliseconds: float | None) -> int | None:
    return None if milliseconds is None else round(milliseconds * 1e6)
