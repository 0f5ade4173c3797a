"""Each pipeline's account, of the latest steady stretch of its traffic in a window.

A mean over the whole window would thin a minute of load out with an idle hour, and mix a config with its fix.
"""

import weakref
from functools import cached_property
from typing import NamedTuple, cast

from tensorhop_app.capacity.account import Account
from tensorhop_app.totals import keys
from tensorhop_app.views.accounts.ledger import Ledger
from tensorhop_app.views.accounts.stretches import (
    FEWEST_REQUESTS,
    Steps,
    crowded_steps,
    steps_with_fewer_instances,
    steps_with_traffic,
    stretch_to,
)
from tensorhop_app.views.accounts.tapped import TappedAccount
from tensorhop_app.views.accounts.untapped import UntappedAccounts
from tensorhop_app.views.clients import UntappedClients
from tensorhop_app.views.window import Window


class Stretch(NamedTuple):
    account: Account
    requests: float
    until_s: int


class Accounts:
    def __init__(self, window: Window) -> None:
        self._window = cast(Window, weakref.proxy(window))
        self._ledger = Ledger(self._window)
        self._accounts: dict[Steps, Account] = {}
        self._latest: dict[str, Stretch | None] = {}

    @cached_property
    def pipelines(self) -> list[str]:
        return sorted({*self._ledger.most_clients, *self._unaccounted})

    def servers(self, pipeline: str) -> int:
        return max(1, sum(not source.gone and pipeline in source.catalog.configs for source in self._window.sources))

    def latest(self, pipeline: str) -> Stretch | None:
        if pipeline not in self._latest:
            steps = steps_with_traffic(self._ledger, pipeline)
            self._latest[pipeline] = self._ending(pipeline, steps[-1]) if steps else self._of_totals(pipeline)
        return self._latest[pipeline]

    def latest_crowded(self, pipeline: str) -> Stretch | None:
        steps = crowded_steps(self._ledger, pipeline, self._window.reached_from(pipeline))
        return self._ending(pipeline, steps[-1]) if steps else None

    def latest_with_fewer(self, pipeline: str, model: str, instances: float) -> Stretch | None:
        steps = steps_with_fewer_instances(self._ledger, pipeline, model, instances)
        return self._ending(pipeline, steps[-1]) if steps else None

    def resized(self, account: Account, pipeline: str) -> list[str]:
        """The models that now have another number of instances than they had in that account."""
        taps = sorted((source.tap for source in self._window.sources if source.tap), key=lambda tap: tap.heard_ns)
        loaded = {model: instances for tap in taps for model, (instances, _) in tap.recent_busy.items()}
        stations = {model: account.station(model) for model in sorted(account.runs(pipeline).keys() & loaded.keys())}
        return [
            model
            for model, own in stations.items()
            if own.rate and own.instances not in (loaded[model], own.config.instances)
        ]

    def _ending(self, pipeline: str, last: int) -> Stretch | None:
        steps = stretch_to(self._ledger, pipeline, last)
        requests = self._ledger.total(pipeline, "from_clients", steps.taken).count
        if requests < FEWEST_REQUESTS or not steps.seconds:
            return None
        if steps not in self._accounts:
            self._accounts[steps] = TappedAccount(self._ledger, steps).account()
        account = self._accounts[steps]
        return (
            Stretch(account, requests, self._ledger.cuts_s[steps.last + 1]) if pipeline in account.clients() else None
        )

    @cached_property
    def _unaccounted(self) -> dict[str, float]:
        """The clients' requests that no tap kept an account of. One version's requests are only a part of one."""
        if self._window.version:
            return {}
        tapped = {key.model: count for key, count, _ in self._window.totals.rows(keys.FromClients)}
        found = UntappedClients(self._window).requests | tapped
        return {model: count for model, count in found.items() if model not in self._ledger.most_clients}

    @cached_property
    def _untapped(self) -> UntappedAccounts:
        return UntappedAccounts(self._ledger)

    def _of_totals(self, pipeline: str) -> Stretch | None:
        requests = self._unaccounted.get(pipeline, 0)
        account = self._untapped.of(pipeline, requests, self.servers(pipeline)) if requests >= FEWEST_REQUESTS else None
        return Stretch(account, requests, self._window.until_s) if account else None


_READ: weakref.WeakKeyDictionary[Window, Accounts] = weakref.WeakKeyDictionary()


def accounts_of(window: Window) -> Accounts:
    """Several views of one answer use them, and they take a read of the history."""
    return _READ.get(window) or _READ.setdefault(window, Accounts(window))
