"""Turns uploads, and the downloads that they come from, into round trips. Each download is in one at most."""

from collections import defaultdict

from tensorhop_app.analysis.host import Lineage
from tensorhop_app.analysis.trace import Copy, Download, Hop, RoundTrip, TraceNode


class Trips:
    def __init__(self) -> None:
        self._returned: dict[Download, RoundTrip] = {}
        self._suspected: dict[Download, RoundTrip] = {}
        self._carriers: dict[Download, list[Hop]] = defaultdict(list)

    def carried(self, hop: Hop, lineages: tuple[Lineage, ...]) -> tuple[Lineage, ...]:
        for lineage in lineages:
            self._carriers[lineage.download].append(hop)
        return tuple(lineage._replace(hops=(*lineage.hops, hop), arrived=lineage.certainty) for lineage in lineages)

    def upload(self, node: TraceNode, upload: Copy, lineages: tuple[Lineage, ...]) -> int | None:
        """`lineages` has the best first. Returns the flow of the round trip that this is a leg of, if any."""
        certain = [lineage for lineage in lineages if lineage.certainty != "possible"]
        if not certain:
            lead = next((lineage for lineage in lineages if lineage.download not in self._returned), None)
            if lead is not None:
                self._suspected.setdefault(lead.download, _trip(lead, node, upload))
            return None
        # Having steered one upload, a download can still come back as data in another.
        fresh = [
            lineage
            for lineage in certain
            if (trip := self._returned.get(lineage.download)) is None or (trip.steers and not lineage.steers)
        ]
        if not fresh or (fresh[0].steers and not certain[0].steers):
            trip = self._returned[certain[0].download]
            trip.more_uploads.append(upload)
        else:
            trip = _trip(fresh[0], node, upload)
        for lineage in fresh:
            self._returned[lineage.download] = trip
            if lineage.download is not trip.download and lineage.steers == trip.steers:
                trip.more_downloads.append(lineage.download)
        return trip.download.flow

    def found(self) -> tuple[list[RoundTrip], list[RoundTrip]]:
        """Those that are observed or traced, and those that are possible."""
        trips = [trip for download, trip in self._returned.items() if download is trip.download]
        for trip in trips:
            trip.carriers = self._carriers[trip.download]
            downloads = (download.copy for download in (trip.download, *trip.more_downloads))
            for leg in filter(None, (*downloads, trip.upload, *trip.more_uploads)):
                leg.round_trip = True
        possible = [trip for download, trip in self._suspected.items() if download not in self._returned]
        return [trip for trip in trips if trip.uploader.counted], [trip for trip in possible if trip.uploader.counted]


def _trip(lineage: Lineage, node: TraceNode, upload: Copy) -> RoundTrip:
    cause = "cpu_step" if lineage.cpu_step else lineage.download.cause
    if cause == "cpu_operation" and (lineage.hops or upload.by != "model"):
        cause = "cpu_output"
    return RoundTrip(
        cause, lineage.download, upload, node, lineage.hops, lineage.certainty, lineage.steers, lineage.ways
    )
