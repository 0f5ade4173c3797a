"""Finished traces in SQLite, within an age and a size limit."""

from tensorhop_app.history.sqlite.search import TraceFilter
from tensorhop_app.history.sqlite.store import Store

__all__ = ["Store", "TraceFilter"]
