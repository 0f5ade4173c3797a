"""Turns what was read from a service or a recording into HTML or a Chrome trace."""
