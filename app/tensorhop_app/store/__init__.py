"""Finished traces in SQLite, within an age and a size limit."""

from tensorhop_app.store.search import TraceFilter
from tensorhop_app.store.store import Store

__all__ = ["Store", "TraceFilter"]
