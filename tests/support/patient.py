"""
The `tensorhop` command, with a service that waits longer for spans that may or may not come.

Without the tap, the service joins a failed call's callee and an ensemble's steps only if their stubs report within
about half a second of each other. That suits a server, but not dozens of stubs that share two cores with other tests.
"""

import sys
from types import ModuleType

from tensorhop.cli.main import main
from tensorhop_app.witnesses import assembler, ensembles


def _lengthen(module: ModuleType, name: str, seconds: float) -> None:
    assert getattr(module, name) < seconds * 1e9, name
    setattr(module, name, int(seconds * 1e9))


if __name__ == "__main__":
    _lengthen(assembler, "_DOUBT_NS", 2.5)
    # A preview would show such a trace without the span, and as whole.
    _lengthen(assembler, "PREVIEW_NS", 3.5)
    _lengthen(ensembles, "_ARRIVAL_SKEW_NS", 2.5)
    sys.exit(main())
