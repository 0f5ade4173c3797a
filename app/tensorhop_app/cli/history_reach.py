"""Refuses a window that begins before a service's history. The API would shorten it, and a gate judge only the rest."""

import time

from tensorhop.cli.public import CommandError
from tensorhop_app import units
from tensorhop_app.cli.service_client import ServiceClient
from tensorhop_app.structs import api

# A window of this length and its `ago` are not worth another read.
_RECENT_S = 2 * 3600


def require_history(client: ServiceClient, source: str | None, back_s: float) -> None:
    since_s = client.get("status", api.Status, source=source).history_since if back_s > _RECENT_S else None
    if since_s and time.time() - back_s < since_s:
        begins = units.moment(since_s)
        raise CommandError(
            f"The window begins {units.period(back_s)} ago, and the history at {client.url} goes back only to "
            f"{begins}; shorten the window, or keep more with `tensorhop serve --history-days`."
        )
