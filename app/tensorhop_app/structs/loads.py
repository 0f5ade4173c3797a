"""When a server began to run a revision of a model."""

from typing import NamedTuple

# A digest of only the part of a config that batches carry begins with this. Only digests of one kind compare.
OF_EXTRACT = "x"


class Load(NamedTuple):
    at_s: int
    source: str
    model: str
    version: str
    config: str  # digests, which are empty where no witness gave one
    code: str
    # `load`; `seen` if it was loaded at some time before; `shift` if it began to behave worse, and `recovery`.
    event: str
    shift_s: int = 0  # when it began to behave worse, which makes it a revision of its own

    @property
    def revision(self) -> str:
        return f"{self.version}/{self.config}/{self.code}/{self.shift_s}"


def what_changed(before: Load | None, load: Load) -> str:
    """As the `kind` of a change in the API."""
    if load.event in ("shift", "recovery") or before is None:
        return load.event
    if before.version != load.version:
        return "version"
    if before.code != load.code and before.code and load.code:
        return "source"
    if before.config != load.config and before.config[:1] == load.config[:1]:
        return "config"
    return load.event
