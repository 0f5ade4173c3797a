"""Exit statuses, and the error that ends a command with one sentence."""

from tensorhop.common.urls import without_url_secrets

BUDGET_BROKEN = 1
NO_TRAFFIC = 2
# Apart from the two above, so that a CI job can tell a mistyped command from a verdict.
FAILED = 3
INTERRUPTED = 130


class CommandError(Exception):
    """Something that the user can put right. The message says what and how, and is shown without a traceback."""

    def __init__(self, message: str) -> None:
        super().__init__(without_url_secrets(message))
