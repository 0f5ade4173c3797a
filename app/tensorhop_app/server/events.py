"""The route that collectors post to."""

import asyncio
from collections.abc import Callable

from fastapi import FastAPI, HTTPException, Request, Response

from tensorhop_app.intake.intake import Intake
from tensorhop_app.server.body import MAX_NESTING, BodyReader, nests_too_deep
from tensorhop_app.structs.cursor import Cursor
from tensorhop_app.structs.decoding import decode_batch

MAX_BATCH_BYTES = 8 * 2**20
MAX_ARRIVING_BYTES = 128 * 2**20


def add_events(app: FastAPI, intake: Intake, stored_cursor: Callable[[str], Cursor | None]) -> None:
    reader = BodyReader(MAX_BATCH_BYTES, MAX_ARRIVING_BYTES)

    async def events(request: Request) -> Response:
        body = await reader.read(request)
        if nests_too_deep(body):
            raise HTTPException(400, f"The batch nests deeper than {MAX_NESTING} levels.")
        batch = decode_batch(body)
        stranger = intake.stranger_in(batch)
        cursor = await asyncio.to_thread(stored_cursor, stranger) if stranger else None
        intake.add(batch, body, lambda _: cursor)
        return Response(status_code=204)

    # A plain route: this is the hot one, and it has no parameters for FastAPI to resolve.
    app.router.add_route("/api/v1/events", events, methods=["POST"])
