"""Turns what was read from a service or a recording into text, HTML or a Chrome trace."""
