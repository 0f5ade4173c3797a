"""Totals and traces in SQLite, within an age and a size limit."""

from tensorhop_app.history.sqlite.store import Store

__all__ = ["Store"]
