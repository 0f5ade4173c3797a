"""The configs of a server's loaded models, kept fresh a few at a time."""

from __future__ import annotations

import json
from typing import Any, Callable, Collection, Generic, TypeVar

# A reload can change a config and leave no sign in the statistics.
REREAD_EACH_POLL = 10
_T = TypeVar("_T")


def parsed(text: bytes) -> Any:
    """None for an answer that is not JSON."""
    try:
        return json.loads(text.decode(errors="replace"))
    except ValueError:
        return None


class ModelConfigs(Generic[_T]):
    def __init__(self, ask: Callable[[str], bytes], describe: Callable[[dict[str, Any]], _T]) -> None:
        """`ask` gives a model's config as JSON, or nothing for one that has just been unloaded."""
        self.described: dict[str, _T] = {}  # least recently read first
        self.changed = True  # until whoever uses them clears it
        self._texts: dict[str, bytes] = {}
        self._ask = ask
        self._describe = describe

    def refresh(self, loaded: Collection[str], reread: int = REREAD_EACH_POLL) -> None:
        for name in self.described.keys() - loaded:
            del self.described[name], self._texts[name]
            self.changed = True
        for name in [*list(self.described)[:reread], *sorted(set(loaded) - self.described.keys())]:
            self.read(name)

    def read(self, name: str) -> None:
        text = self._ask(name) if name else b""
        if text == self._texts.get(name):
            self.described[name] = self.described.pop(name)
        elif (config := parsed(text)) is not None:
            described, known = self._describe(config), self.described.pop(name, None)
            self.described[name], self._texts[name] = described, text
            self.changed |= described != known


def statistics_by_name(index: bytes, statistics_of: Callable[[str], bytes]) -> list[Any] | None:
    """For a Triton that cannot give all of its statistics at once, as under --model-namespacing.

    `index` lists its models. It cannot be asked about a name that two of them share.
    """
    models = parsed(index)
    if not isinstance(models, list):
        return None
    answers = [parsed(statistics_of(name)) for name in {one["name"] for one in models if one.get("state") == "READY"}]
    return [version for answer in answers if answer for version in answer["model_stats"]] or None
