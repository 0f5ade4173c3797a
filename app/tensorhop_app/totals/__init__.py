"""Totals of everything received, by key, version and time."""
