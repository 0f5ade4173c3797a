"""A Triton that is set up as `tensorhop run` sets it up."""

import os

from tensorhop.probe.locate import server_environment
from tests.support.triton import Triton


def as_run(repository: os.PathLike[str], url: str, port: int | None = None, **settings: str) -> Triton:
    """With the tap, the probe and every model instrumented. `settings` are further environment variables."""
    environment = {"TENSORHOP_URL": url, "TENSORHOP_AUTO": "1", "TENSORHOP_STRICT": None, **server_environment()}
    return Triton(repository, environment | settings, port=port, tap=True)
