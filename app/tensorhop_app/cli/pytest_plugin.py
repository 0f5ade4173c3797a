"""The `tensorhop_run` fixture. Pytest imports this at start-up, so it imports the service's packages only on use."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from tensorhop_app.cli.captured import Run


@pytest.fixture
def tensorhop_url() -> str | None:
    """The service that `tensorhop_run` listens to. By default it is $TENSORHOP_URL, or the one on this machine."""
    return None


@pytest.fixture
def tensorhop_run(tensorhop_url: str | None) -> Iterator[Run]:
    """Captures the traffic that the test sends. Each read of it waits for the requests sent so far."""
    run = importlib.import_module("tensorhop").capture(tensorhop_url).__enter__()
    yield run
    # Nobody is left to read it, so nothing is waited for.
    run.abandon()
