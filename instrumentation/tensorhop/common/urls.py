"""Keeps the secrets in a URL, which are its user name, password and query, out of what is shown, sent or logged."""

from __future__ import annotations

import re

_IN_TEXT = (
    (r"""(?<=://)[^\s'"]*(?<!/)@""", ""),
    (r"""(?<![^\s'"=])(?!\w+://)[^\s'":=]*:[^\s'"]*@(?=[\w.-]+:\d)""", ""),  # an address without its scheme
    (r"""(://[^\s'"?#]*|:\d+/?)[?#][^\s'"]*[^\s'".,;:)]""", r"\1?…"),
    (r"(?<=with url: )\S+", "…"),  # as urllib3 quotes a path
)


def bare_url(url: str) -> str:
    """Of a valid URL, only the scheme, host, port and path."""
    from urllib.parse import urlsplit  # Importing the mixin need not pay for it.

    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def without_url_secrets(text: str) -> str:
    """For a message that may quote URLs, valid or not."""
    for pattern, replacement in _IN_TEXT:
        text = re.sub(pattern, replacement, text)
    return text
