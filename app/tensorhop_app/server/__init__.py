"""The service over HTTP."""

from tensorhop_app.server.app import create_app
from tensorhop_app.server.run import serve

__all__ = ["create_app", "serve"]
