"""Finds the web files and the example models, in a checkout or inside the installed package."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent


def _folder(name: str) -> Path:
    checkout = _PACKAGE.parent.parent
    # Both marks are needed: two levels above an installed package there may be a user's own models/ folder.
    if _PACKAGE.parent.name == "app" and (checkout / "instrumentation" / "tensorhop").is_dir():
        return checkout / name
    return _PACKAGE / "_bundled" / name


def web_dir() -> Path:
    return _folder("web")


def models_dir() -> Path:
    return _folder("models")


def gpu_recording() -> Path:
    return models_dir() / "recording.jsonl.gz"
