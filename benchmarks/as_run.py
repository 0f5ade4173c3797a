"""A Triton that is set up as `tensorhop run` sets it up, and what it then records."""

import os
from collections import Counter

from tensorhop.probe.locate import server_environment
from tests.support.service import Service
from tests.support.triton import Triton


def as_run(repository: os.PathLike[str], url: str, port: int | None = None) -> Triton:
    """With the tap, the probe and every model instrumented."""
    environment = {"TENSORHOP_URL": url, "TENSORHOP_AUTO": "1", "TENSORHOP_STRICT": None, **server_environment()}
    return Triton(repository, environment, port=port, tap=True)


def what_was_recorded(service: Service) -> str:
    """Of the latest sampled requests."""
    rows = [row for row in service.get("/api/v1/traces", limit=40)["traces"] if not row["partial"]]
    traces = [service.get(f"/api/v1/traces/{row['id']}") for row in rows]
    weights = Counter(f"1 in {trace['weight']:g}" for trace in traces)
    copies = [copy for trace in traces for span in trace["spans"] for copy in span["copies"]]
    kinds = Counter(copy["evidence"] + (", untimed" if copy["duration_ns"] is None else "") for copy in copies)
    return f"The last {len(traces)} traces: {dict(weights)}; their copies: {dict(kinds)}"
