"""Links each upload and outgoing tensor of a span to the downloads and incoming tensors that it comes from.

There are two witnesses: equal content, and the model's source. An address counts only inside an input, which is alive
for the whole request; any other buffer may have been freed and given to something else.
"""

from __future__ import annotations

import functools
import hashlib
import os
import sys
import time
from importlib.machinery import PathFinder
from types import CodeType, ModuleType
from typing import Callable, NamedTuple

from tensorhop.code.flow import Answer, DataFlow, Stack
from tensorhop.code.positions import Frame, frame_at
from tensorhop.code.rewrites import Rewrite
from tensorhop.code.sources import Sources
from tensorhop.code.watch import ORIGIN, SEND, UPLOAD
from tensorhop.code.ways import Way
from tensorhop.spans.lines import Frames, Lines
from tensorhop.spans.links import Fields, Links
from tensorhop.spans.span import BUILDS, MAX_NOTES, READS, Span, is_reported
from tensorhop.triton.pb_utils import ON_CPU
from tensorhop.wire import MAX_LINKS, SCALAR_BYTES

_VARIED = 2  # the bit of a fingerprint that says its samples differ
_MAX_FRAMES_CACHED = 4096
# How many sites, and how many of the copies at each, are looked back over, so that a long span costs linear time.
_RECENT = 64


class _Event(NamedTuple):
    """Data that reaches the host, or leaves it."""

    at_ns: int
    role: str
    stack: Stack
    kind: str  # "tensor", "copy" or "note", with its position among those
    position: int
    bytes: int
    fields: Fields
    fingerprint: int = 0
    address: int = 0  # of an origin, only if it is sure to be alive
    name: str = ""


class Linker:
    def __init__(self, lines: Lines, model_file: str, stack_of: Callable[[int], tuple[Stack, str | None]]) -> None:
        self._lines = lines
        self._stack_of = functools.lru_cache(maxsize=_MAX_FRAMES_CACHED)(stack_of)
        self._sources = Sources(lines.repository, [os.path.dirname(model_file), lines.model])
        self._sources.hold(model_file)
        has_cupy = PathFinder.find_spec("cupy") is not None
        # Letting go of the GIL keeps the model from waiting for the analysis.
        self._flow = DataFlow(self._sources, model_file, has_cupy, functools.partial(time.sleep, 0))
        self._frames: dict[tuple[int, int], tuple[Frame, CodeType]] = {}

    def hold_loaded_files(self) -> None:
        folders = [os.path.join(os.path.normpath(path), ".") for path in sys.path if isinstance(path, str)]
        self._sources.folders[:0] = map(os.path.normpath, filter(None, map(self._lines.relative, folders)))
        for module in list(sys.modules.values()):
            # A lazy module would load itself if it were asked in the usual way.
            path = (
                object.__getattribute__(module, "__dict__").get("__file__")
                if issubclass(type(module), ModuleType)
                else None
            )
            if isinstance(path, str) and path.startswith(self._lines.repository) and self._lines.relative(path):
                self._sources.hold(self._lines.relative(path))

    def link(self, span: Span) -> Links | None:
        links = Links()
        events = sorted([*self._copies(span), *self._notes(span, links)], key=lambda event: event.at_ns)
        span.records = []
        if not events or span.truncated or len(span.notes) >= MAX_NOTES:
            return None
        self._flow.watch((event.role, event.stack) for event in events)
        origins: dict[Stack, list[_Event]] = {}
        linked: set[tuple[str, int]] = set()
        older = {seen.fingerprint for seen in span.tensors}  # content that the host had without a download
        for event in events:
            if event.role == ORIGIN:
                origins[event.stack] = [*origins.pop(event.stack, [])[-_RECENT:], event]
                rewrite = self._flow.rewrite(event.stack)
                key = links.cite("rewrites", *_rewrite_fields(rewrite)) if rewrite else ""
                event.fields["rewrites"] = list(dict.fromkeys([*event.fields.get("rewrites", ()), key]))[:MAX_LINKS]
                continue
            found = self._origins_of(event, list(origins.values())[-_RECENT:], linked, older)
            event.fields["links"] = [
                {
                    "origin": origin.kind,
                    "index": origin.position,
                    "certainty": certainty,
                    "steers": answer.steers,
                    "way": links.cite(
                        "ways", *_way_fields(answer.way, answer.doubt if certainty == "possible" else None)
                    ),
                }
                for origin, certainty, answer in found
            ]
            linked.update((origin.kind, origin.position) for origin, certainty, _ in found if certainty != "possible")
            if event.role == UPLOAD and all(origin.kind == "tensor" for origin, _, _ in found):
                older.add(event.fingerprint)
        _drop_unproven_matches(span, links)
        return links

    def _origins_of(
        self, sink: _Event, sites: list[list[_Event]], linked: set[tuple[str, int]], older: set[int]
    ) -> list[tuple[_Event, str, Answer]]:
        answers = [(events, self._flow.answer(events[0].stack, sink.role, sink.stack)) for events in sites]
        explained = any(answer.reaches for _, answer in answers)
        found = []
        for events, answer in answers:
            same = next((event for event in reversed(events) if _is_same(event, sink, answer, explained, older)), None)
            if same is not None:
                found.append((same, "observed", answer._replace(steers=False)))
            elif answer.reaches is not False:
                # One line can read several tensors, and the source does not say which of them it is.
                sure = answer.reaches and (answer.gathered or len({event.name for event in events}) == 1)
                fresh = [event for event in events if (event.kind, event.position) not in linked] or events[-1:]
                alike = [event for event in fresh if event.bytes == sink.bytes]
                chosen = (
                    fresh if answer.gathered or (events[0].kind == "tensor" and not sure) else (alike or fresh)[-1:]
                )
                found += [(event, "traced" if sure else "possible", answer) for event in chosen]
        if any(certainty == "observed" for _, certainty, _ in found):
            found = [link for link in found if link[1] != "possible"]
        return sorted(found, key=lambda link: link[1] == "possible")[:MAX_LINKS]

    def _copies(self, span: Span) -> list[_Event]:
        events = []
        for index, ((record, _), copy) in enumerate(zip(span.records, span.copies or ())):
            if copy["by"] != "model" or copy["direction"] not in ("h2d", "d2h"):
                continue
            stack, library = self._stack_of(record.stack)
            if library:
                copy["library"] = library
            if record.bytes <= SCALAR_BYTES:
                continue
            event = _Event(record.asked_ns, UPLOAD, stack, "copy", index, record.bytes, copy, record.fingerprint)
            if copy["direction"] == "h2d":
                events.append(event._replace(address=record.source))
            else:
                events.append(event._replace(role=ORIGIN, fingerprint=0 if record.pinned else record.fingerprint))
        return events

    def _notes(self, span: Span, links: Links) -> list[_Event]:
        sightings: dict[tuple[bool, str, int], list[int]] = {}
        for index, seen in enumerate(span.tensors if span.notes else ()):
            sightings.setdefault((seen.outgoing, seen.name, seen.address), []).append(index)
        events, reported = [], 0
        for note in span.notes:
            name, dtype, _, size, place, address, fingerprint = note.tensor
            event = _Event(note.at_ns, ORIGIN, self._stack(note.frames), "note", reported, size, {})
            reported += is_reported(note)
            indexes = sightings.get((note.kind in BUILDS, name, address), [])
            if note.kind in READS:
                for index in [index for index in indexes if span.tensors[index].at_ns <= note.at_ns][-1:]:
                    seen, fields = span.tensors[index], links.tensors.setdefault(index, {})
                    alive = address if seen.role == "input" and place == ON_CPU else 0
                    event = event._replace(kind="tensor", position=index, fields=fields, name=name)
                    events.append(event._replace(fingerprint=seen.fingerprint, address=alive))
            elif note.kind in BUILDS:
                later = [index for index in indexes if span.tensors[index].at_ns >= note.at_ns]
                if later and dtype != "BYTES" and size > SCALAR_BYTES and (place == ON_CPU or not span.probed):
                    # It may be sent several times. A later tensor at this address takes over its own sightings.
                    links.tensors.update(dict.fromkeys(later, event.fields))
                    events.append(event._replace(role=SEND, fingerprint=fingerprint, address=address))
            elif not span.probed and size > SCALAR_BYTES and (note.kind == "to_numpy" or not name):
                links.notes[event.position] = event.fields
                events.append(event._replace(role=ORIGIN if note.kind == "to_numpy" else UPLOAD))
        return events

    def _stack(self, frames: Frames) -> Stack:
        if len(self._frames) >= _MAX_FRAMES_CACHED:
            self._frames.clear()
        for file, line, code, offset in frames:
            if (id(code), offset) not in self._frames:
                # The code is held, so that no other can get its id.
                self._frames[id(code), offset] = frame_at(file, code, offset, line), code
        return tuple(self._frames[id(code), offset][0] for _, _, code, offset in frames)


def _is_same(origin: _Event, sink: _Event, answer: Answer, explained: bool, older: set[int]) -> bool:
    """`explained`: the source shows some origin to reach the sink."""
    equal = origin.fingerprint == sink.fingerprint != 0
    if equal and (answer.reaches or (origin.kind == "tensor" and answer.doubt == "one_call")):
        return True
    telling = equal and bool(origin.fingerprint & _VARIED)
    if origin.kind != "tensor":
        return telling and answer.reaches is None and sink.fingerprint not in older
    inside = 0 < origin.address <= sink.address and sink.address + sink.bytes <= origin.address + origin.bytes
    return (telling or inside) and (answer.reaches is not False or not explained)


def _drop_unproven_matches(span: Span, links: Links) -> None:
    """Attribution matches copies and tensors by address too. On the host, a link must bear that out."""

    def proves(fields: Fields, origin: str, index: int) -> bool:
        found = fields.get("links")
        return found is None or any(
            (link["origin"], link["index"]) == (origin, index) and link["certainty"] != "possible" for link in found
        )

    for index, copy in enumerate(span.copies or ()):
        if copy["direction"] == "h2d" and "source" in copy and not proves(copy, "tensor", copy["source"]):
            del copy["source"]
        if copy["direction"] == "d2h" and not proves(links.tensors.get(copy.get("target", -1), {}), "copy", index):
            del copy["target"]


def _keyed(fields: Fields) -> tuple[str, Fields]:
    return hashlib.blake2b(ascii(fields).encode(), digest_size=6).hexdigest(), fields


@functools.lru_cache(maxsize=1024)
def _way_fields(way: Way, doubt: str | None) -> tuple[str, Fields]:
    return _keyed({**way._asdict(), "path": [{"line": line, "code": code} for line, code in way.path], "doubt": doubt})


@functools.lru_cache(maxsize=1024)
def _rewrite_fields(rewrite: Rewrite) -> tuple[str, Fields]:
    keep, fetch = (None if splices is None else [each._asdict() for each in splices] for splices in rewrite[1:])
    return _keyed({"library": rewrite.library, "keep": keep, "fetch": fetch})
