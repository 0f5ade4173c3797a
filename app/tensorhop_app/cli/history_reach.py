"""Refuses a window that begins before a service's history. The API would shorten it, and a gate judge only the rest."""

from datetime import datetime, timezone

from tensorhop.cli.public import CommandError
from tensorhop_app.cli.service_client import ServiceClient
from tensorhop_app.model import api, units
from tensorhop_app.settings import Settings
from tensorhop_app.totals.tiers import DAY_S

# A window of this length and its `ago` are not worth another read.
_RECENT_S = 2 * 3600
_USUALLY_KEPT_S = Settings.history_days * DAY_S


def require_history(client: ServiceClient, source: str | None, back_s: float) -> None:
    """A history that is merely young has lost nothing, and answers any window up to the usual length."""
    if back_s <= _RECENT_S:
        return
    whole = client.get("graph", api.Graph, source=source)
    if whole.since is None or whole.until is None or whole.until - back_s >= whole.since:
        return
    # Servers that have left are deleted with their totals, so past the usual length no loss can be ruled out.
    has_lost_some = any(one.first_seen is not None and one.first_seen < whole.since for one in whole.sources)
    if has_lost_some or back_s > _USUALLY_KEPT_S:
        begins = datetime.fromtimestamp(whole.since, timezone.utc).strftime("%Y-%m-%d %H:%M UTC")
        raise CommandError(
            f"The window begins {units.number(back_s / DAY_S)} days ago, and the history at {client.url} goes back "
            f"only to {begins}; shorten the window, or keep more with `tensorhop serve --history-days`."
        )
