"""A budget for each request, read from flags or a TOML file."""

import difflib
import math
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tensorhop.cli.public import CommandError
from tensorhop_app import units
from tensorhop_app.cli import readings
from tensorhop_app.cli.readings import Observed, Reading
from tensorhop_app.structs.api.problems import COPY_TIME, ERRORS, HOST_BYTES, LATENCY, ROUND_TRIPS

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_AMOUNT = re.compile(r"\s*(\d+(?:\.\d+)?|\.\d+)\s*([^\s\d.,]*)\s*")
_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
# Time has no bare form, apart from 0: a budget read in the wrong unit would be off by a factor of a thousand.
_NANOSECONDS = {"ns": 1, "us": 10**3, "µs": 10**3, "μs": 10**3, "ms": 10**6, "s": 10**9}


@dataclass(frozen=True)
class Limit:
    key: str
    figure: str  # as a problem names what it hides
    read: Callable[[Observed], Reading]
    label: str
    units: Mapping[str, float]
    example: str
    show: Callable[[float | None], str]
    most: float = math.inf

    def parse(self, value: object) -> float:
        """Raises ValueError with what is wrong."""
        amount, unit = math.nan, ""
        if isinstance(value, str) and (match := _AMOUNT.fullmatch(value)):
            amount, unit = float(match[1]), match[2].lower()
        elif isinstance(value, int | float) and not isinstance(value, bool) and value < sys.float_info.max:
            amount = value
        if amount == 0 and not unit:
            return 0.0
        if not 0 <= amount < math.inf or unit not in self.units or amount * self.units[unit] > self.most:
            raise ValueError(f"{value!r} is not an amount such as {self.example}")
        return float(amount * self.units[unit])


def _mean(name: str) -> Callable[[Observed], Reading]:
    return lambda seen: Reading(getattr(seen.row, name))


_TIME = (_NANOSECONDS, '"250 us" or "1.5 ms"', units.duration)
_SIZE = (_BYTES, '4096, "500 kB" or "4 MiB"', units.size)
_SHARE = ({"": 1, "%": 0.01}, '0.01 or "1%"', units.percent)
LIMITS = (
    Limit("max_round_trips", ROUND_TRIPS, _mean("round_trips"), "mean round trips", {"": 1}, "0 or 0.5", units.number),
    Limit("max_host_bytes", HOST_BYTES, _mean("host_bytes"), "mean host bytes", *_SIZE),
    Limit("max_copy_time", COPY_TIME, _mean("copy_ns"), "mean copy time", *_TIME),
    Limit("max_p99", LATENCY, readings.p99, "p99 latency", *_TIME),
    Limit("max_first_response", LATENCY, readings.first_response, "p99 first response", *_TIME),
    # Above 1 is refused: whoever writes 5 means 5%, and would get a limit that nothing breaks.
    Limit("max_error_rate", ERRORS, readings.error_rate, "error rate", *_SHARE, 1),
    Limit("max_non_finite", ERRORS, readings.non_finite, "share with NaN or infinity", *_SHARE, 1),
)
LIMIT_BY_KEY = {limit.key: limit for limit in LIMITS}


@dataclass(frozen=True)
class Budget:
    """Amounts by `Limit.key`, in bytes and nanoseconds. A model's own replace the general ones, key by key."""

    general: dict[str, float] = field(default_factory=dict)
    models: dict[str, dict[str, float]] = field(default_factory=dict)

    def of(self, model: str) -> dict[str, float]:
        return {**self.general, **self.models.get(model, {})}


def parse_limits(given: dict[str, Any]) -> dict[str, float]:
    """Written as in the file. Raises ValueError with what is wrong."""
    return _amounts(given, "", list(LIMIT_BY_KEY))


def read_budget(path: Path) -> Budget:
    try:
        table = _parse_toml(path.read_text(encoding="utf-8-sig"))
        models = table.pop("models", {})
        if not isinstance(models, dict) or not all(isinstance(limits, dict) for limits in models.values()):
            raise ValueError("a model's limits go in a table such as [models.pipeline]")
        return Budget(
            _amounts(table, "", [*LIMIT_BY_KEY, "models"]),
            {model: _amounts(limits, f"models.{model}.", list(LIMIT_BY_KEY)) for model, limits in models.items()},
        )
    except OSError as error:
        raise CommandError(f"The budget {path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise CommandError(f"The budget {path} is not UTF-8 text; save it as UTF-8.") from None
    except ValueError as error:
        raise CommandError(f"In the budget {path}, {error}.") from None


def _parse_toml(text: str) -> dict[str, Any]:
    try:
        # With a final line break, an error in the last line is reported with its number too.
        return dict(tomllib.loads(text + "\n"))
    except tomllib.TOMLDecodeError as error:
        # Quoted with repr, which shows what an editor hides, such as a pasted no-break space.
        place = re.search(r"at line (\d+)", str(error))
        culprit = repr(text.split("\n")[int(place[1]) - 1]) if place else "the end"
        raise ValueError(f"{culprit} is not valid TOML: {error}") from None


def _amounts(table: dict[str, Any], prefix: str, known: list[str]) -> dict[str, float]:
    amounts = {}
    for key, value in table.items():
        if key not in LIMIT_BY_KEY:
            closest = difflib.get_close_matches(key.lower(), known, n=1)
            hint = f"write {closest[0]}" if closest else f"the keys are {', '.join(known)}"
            raise ValueError(f"the key {prefix}{key} is unknown; {hint}")
        try:
            amounts[key] = LIMIT_BY_KEY[key].parse(value)
        except ValueError as error:
            raise ValueError(f"{prefix}{key} = {error}") from None
    return amounts
