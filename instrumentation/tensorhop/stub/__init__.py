"""Runs in each Python stub. It writes raw facts into a journal, and leaves all else to the collector."""
