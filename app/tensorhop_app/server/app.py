"""The application: its parts, and the order in which they start and stop."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing

from fastapi import FastAPI

from tensorhop_app.clock import service_time_ns
from tensorhop_app.export.otlp import Forwarder
from tensorhop_app.history.archive import Archive
from tensorhop_app.history.clickhouse import ClickHouseStore
from tensorhop_app.history.local import LocalHistory
from tensorhop_app.history.sqlite import Store
from tensorhop_app.intake.intake import Intake
from tensorhop_app.intake.recording import BadRecording
from tensorhop_app.server import reads
from tensorhop_app.server.background import repeat
from tensorhop_app.server.credentials import Credentials
from tensorhop_app.server.events import add_events
from tensorhop_app.server.guard import Guard
from tensorhop_app.server.openapi import add_schema
from tensorhop_app.server.pages import add_pages
from tensorhop_app.server.responses import add_error_handlers
from tensorhop_app.server.sign_in import add_sign_in
from tensorhop_app.server.streams import add_streams
from tensorhop_app.server.threads import new_readers
from tensorhop_app.settings import Settings, StartupError
from tensorhop_app.views.reader import Reader

TICK_S = 0.05
_WATCH_AGAIN_S = 1.0


def _open_store(settings: Settings) -> Archive:
    max_age_s = settings.retention_hours * 3600
    if settings.clickhouse_url:
        return ClickHouseStore(settings.clickhouse_url, settings.clickhouse_password, max_age_s, settings.history_days)
    return Store(settings.data_dir, max_age_s, settings.max_store_mb * 2**20, settings.history_days)


def create_app(settings: Settings) -> FastAPI:
    """Opens the store and the recordings at once, so their problems are a StartupError. The lifespan closes them."""
    settings.check()
    with ExitStack() as opening:
        store = _open_store(settings)
        opening.callback(store.close)
        forwarder = opening.enter_context(closing(Forwarder(settings.otlp_url))) if settings.otlp_url else None
        history = LocalHistory(store)
        if settings.data_dir or settings.clickhouse_url:
            opening.callback(lambda: history.hand_over(service_time_ns()))
        intake = Intake(history, settings.triton_urls, forwarder.offer if forwarder else None, service_time_ns)
        opening.callback(intake.close)
        for path in settings.recordings:
            try:
                intake.open_recording(path)
            except BadRecording as error:
                raise StartupError(str(error)) from None
        readers = new_readers()
        opening.callback(readers.shutdown, wait=False, cancel_futures=True)
        parts = opening.pop_all()

    async def tick() -> None:
        if forwarder:
            for reason, spans in forwarder.take_losses().items():
                intake.count_dropped(reason, spans)
        intake.tick()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with parts:
            tasks = [
                asyncio.create_task(repeat("Finishing traces", tick, TICK_S)),
                asyncio.create_task(repeat("Watching Triton", intake.watch, _WATCH_AGAIN_S)),
            ]
            try:
                yield
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks, timeout=2)

    # FastAPI's docs pages load from a CDN, and its slash redirects are absolute, which breaks under a proxy.
    app = FastAPI(title="tensorhop", lifespan=lifespan, openapi_url=None, redirect_slashes=False)
    app.state.intake = intake
    app.state.reader = Reader(history, service_time_ns)
    app.state.readers = readers
    app.state.stopping = asyncio.Event()
    credentials = Credentials(settings.token) if settings.token else None
    app.add_middleware(Guard, settings=settings, credentials=credentials)
    add_error_handlers(app)
    add_events(app, intake, history.cursor)
    app.include_router(reads.router)
    add_streams(app, intake, app.state.stopping)
    add_schema(app, reads.ANSWERS)
    add_sign_in(app, credentials)
    add_pages(app)
    return app
