"""The routes that read. All are async, because the Hub belongs to the event loop."""

from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response

from tensorhop_app.history.sqlite import TraceFilter
from tensorhop_app.hub import Hub, Scope
from tensorhop_app.server.responses import JsonResponse

MAX_WINDOW_S = 3600
MAX_TRACES_LISTED = 1000

Window = Annotated[float | None, Query(gt=0, le=MAX_WINDOW_S, allow_inf_nan=False)]
Ago = Annotated[float, Query(ge=0, le=10**9, allow_inf_nan=False)]
Milliseconds = Annotated[float | None, Query(ge=0, le=10**12, allow_inf_nan=False)]


async def _hub(request: Request) -> Hub:
    hub: Hub = request.app.state.hub
    return hub


async def _scope(source: str | None = None, window: Window = None, ago: Ago = 0.0) -> Scope:
    return Scope(source=source or None, window=window, ago=ago)


TheHub = Annotated[Hub, Depends(_hub)]
TheScope = Annotated[Scope, Depends(_scope)]

router = APIRouter()


@router.get("/api/v1/sources")
async def sources(hub: TheHub) -> Response:
    return JsonResponse(hub.sources())


@router.get("/api/v1/graph")
async def graph(hub: TheHub, scope: TheScope) -> Response:
    return JsonResponse(hub.graph(scope))


@router.get("/api/v1/detail")
async def detail(
    hub: TheHub, scope: TheScope, model: str, target: str | None = None, tensor: str | None = None
) -> Response:
    return JsonResponse(hub.detail(scope, model, target=target or None, tensor=tensor or None))


@router.get("/api/v1/traces")
async def traces(
    hub: TheHub,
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
    return JsonResponse(hub.traces(scope, wanted))


@router.get("/api/v1/traces/{trace_id}")
async def trace(hub: TheHub, trace_id: str) -> Response:
    return JsonResponse(hub.trace(trace_id))


@router.get("/api/v1/findings")
async def findings(hub: TheHub, scope: TheScope) -> Response:
    return JsonResponse(hub.findings(scope))


@router.get("/api/v1/summary")
async def summary(hub: TheHub, scope: TheScope) -> Response:
    return JsonResponse(hub.summary(scope))


@router.get("/api/v1/compare")
async def compare(
    hub: TheHub,
    before: str | None = None,
    after: str | None = None,
    window: Window = None,
    before_ago: Ago = 0.0,
    after_ago: Ago = 0.0,
) -> Response:
    before_scope = Scope(source=before or None, window=window, ago=before_ago)
    after_scope = Scope(source=after or None, window=window, ago=after_ago)
    return JsonResponse(hub.compare(before_scope, after_scope))


@router.get("/api/v1/status")
async def status(hub: TheHub, scope: TheScope) -> Response:
    return JsonResponse(hub.status(scope))


@router.get("/metrics")
async def metrics(hub: TheHub) -> Response:
    return Response(hub.metrics(), media_type="text/plain; version=0.0.4; charset=utf-8")


@router.get("/healthz")
async def healthz() -> Response:
    return JsonResponse({"status": "ok"})


def _nanoseconds(milliseconds: float | None) -> int | None:
    return None if milliseconds is None else round(milliseconds * 1e6)
