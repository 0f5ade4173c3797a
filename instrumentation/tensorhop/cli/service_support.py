"""Whether the service can run on this Python. `pip install --no-deps` and old Pythons leave its packages out."""

from __future__ import annotations

import importlib.util
import platform
import sys

_OLDEST_PYTHON = (3, 10)
_PACKAGES = ("fastapi", "httpx", "jinja2", "msgspec", "numpy", "prometheus_client", "rich", "tritonclient", "uvicorn")


def why_service_cannot_run() -> str | None:
    if sys.version_info < _OLDEST_PYTHON:
        return (
            f"the service needs Python 3.10 or later and this is {platform.python_version()}; "
            "install tensorhop on a newer Python too, and point TENSORHOP_URL at the service there."
        )
    absent = [package for package in _PACKAGES if importlib.util.find_spec(package) is None]
    if absent:
        return (
            f"the service needs {', '.join(absent)}; "
            "install tensorhop without --no-deps, here or in an environment of its own."
        )
    return None
