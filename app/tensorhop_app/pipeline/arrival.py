"""A batch that has been read and checked, and is yet to be counted."""

from typing import NamedTuple

from msgspec import Raw

from tensorhop_app.analysis.templates import Parked, Templates
from tensorhop_app.model.decoding import decode_any_batch
from tensorhop_app.model.tap import TapBatch
from tensorhop_app.model.wire import Batch


class Arrival(NamedTuple):
    body: bytes | Raw
    batch: Batch | TapBatch
    spans: list[Parked]  # Of a mixin's batch. Their tensors, copies and notes are to be read only through these.


def read_arrival(body: bytes | Raw, templates: Templates) -> Arrival:
    spans: list[Parked] = []
    batch = decode_any_batch(body, lambda span, process, json: spans.append(templates.park(span, process, json)))
    return Arrival(body, batch, spans)
