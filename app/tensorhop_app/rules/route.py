"""The way that a round trip takes, as lines and in a sentence."""

from typing import NamedTuple

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.trace import Cause, RoundTrip
from tensorhop_app.rules import words
from tensorhop_app.structs.fields import Certainty
from tensorhop_app.structs.wire import CitedLine, Way

_INSIDE = ("model_code", "cpu_operation", "cpu_output")


class Route(NamedTuple):
    """A round trip, less all that differs from one request to the next."""

    cause: Cause
    certainty: Certainty
    steers: bool
    model: str
    tensor: str | None
    line: str | None
    start: str | None  # the download's line, or the call of the helper that has it; None if Triton downloads
    library: str | None  # that makes the download
    uploader: str
    upload_line: str | None
    uploaded_by_triton: bool
    upload_library: str | None
    ways: tuple[str, ...]

    @property
    def is_a_librarys_own(self) -> bool:
        return self.library is not None and self.line == self.upload_line

    def known_ways(self, catalog: Catalog) -> list[Way]:
        return [catalog.ways[key] for key in self.ways if key in catalog.ways]

    def calls(self, catalog: Catalog) -> list[str]:
        return list(dict.fromkeys(call for way in self.known_ways(catalog) for call in way.calls))

    def path(self, catalog: Catalog) -> tuple[CitedLine, ...]:
        steps = {step.line: step for way in self.known_ways(catalog) for step in way.path}
        first, last = (
            [CitedLine(line, catalog.code.get(line) or None)] if line and line not in steps else []
            for line in (self.line, self.upload_line)
        )
        return tuple(dict.fromkeys((*first, *steps.values(), *last)))

    def sentence(self, catalog: Catalog) -> str:
        ways, calls = self.known_ways(catalog), self.calls(catalog)
        name = (ways[0].variable if ways and self.start else None) or self.tensor
        leaves = f"{f'`{name}`' if name else 'Data'} leaves the GPU"
        leaves += self._at(self.start) or f" {'in' if self.cause in _INSIDE else 'on its way to'} {self.model}"
        if self.library is not None:
            leaves += f" (inside {self.library})"
        end = (ways[-1].end if ways and self.upload_line else None) or self.upload_line
        where = f" for {self.uploader}" if self.uploaded_by_triton else self._at(end) or f" in {self.uploader}"
        if self.upload_library is not None:
            where += f" (inside {self.upload_library})"
        if self.certainty == "possible":
            return f"{leaves}, and something is then uploaded{where}."
        if self._goes_backwards(end):
            where += ", on the loop's next turn"
        passes = f", passes {words.listed(calls)}," if calls else ""
        if self.steers:
            return f"{leaves}{passes} and only chooses what is uploaded{where}."
        return f"{leaves}{passes} and {'Triton uploads it' if self.uploaded_by_triton else 'returns'}{where}."

    def _goes_backwards(self, end: str | None) -> bool:
        (file, _, first), (other, _, last) = ((line or "").rpartition(":") for line in (self.start, end))
        return len(self.ways) == 1 and file == other != "" and (len(last), last) < (len(first), first)

    def _at(self, line: str | None) -> str:
        """By its number alone if it is in the file where the way starts."""
        file, _, number = (line or "").rpartition(":")
        return (
            f" at line {number}"
            if line and file == (self.start or self.line or "").rpartition(":")[0]
            else words.at(line)
        )


def route_of(trip: RoundTrip) -> Route:
    download, upload = trip.download, trip.upload
    by_code = download.copy if download.hop is None else None
    start = (trip.start or by_code.line) if by_code else None
    return Route(
        trip.cause, trip.certainty, trip.steers, trip.model, download.tensor, trip.line, start,
        by_code.library if by_code else None, trip.uploader.model, upload.line,
        upload.by != "model", upload.library, trip.ways,
    )  # fmt: skip
