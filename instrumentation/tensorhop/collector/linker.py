"""Links each upload and outgoing tensor of a span to the downloads and incoming tensors that it comes from.

There are two witnesses: equal content, and the model's source. An address counts only inside an input, which is alive
for the whole request; any other buffer may have been freed and given to something else.
"""

from __future__ import annotations

import functools
import hashlib
from typing import NamedTuple

from tensorhop.collector.drafts import DraftSpan
from tensorhop.collector.links import Fields, Links
from tensorhop.collector.source_follower import SourceFollower
from tensorhop.common.facts import BUILDS, MAX_NOTES, ON_CPU, READS, FrameFacts
from tensorhop.common.wire import MAX_LINKS, SCALAR_BYTES
from tensorhop.source.flow import Answer, Stack
from tensorhop.source.positions import Frame
from tensorhop.source.rewrites import Rewrite
from tensorhop.source.watch import ORIGIN, SEND, UPLOAD
from tensorhop.source.ways import Way

_VARIED = 2  # the bit of a fingerprint that says its samples differ
_MAX_STACKS_CACHED = 4096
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


class Linking(NamedTuple):
    """A span's links before the source has been asked."""

    links: Links
    events: list[_Event]
    sites: list[tuple[str, Stack]]


class Linker:
    def __init__(self, flow: SourceFollower) -> None:
        self._flow = flow

    def prepare(self, span: DraftSpan) -> Linking | None:
        """None if there is nothing to link, or too much to be sure."""
        links = Links()
        events = sorted([*self._copies(span), *self._notes(span, links)], key=lambda event: event.at_ns)
        if not events or span.truncated or len(span.uses) >= MAX_NOTES:
            return None
        return Linking(links, events, list(dict.fromkeys((event.role, event.stack) for event in events)))

    def link(self, span: DraftSpan, linking: Linking) -> Links:
        """Once the follower is ready for its sites."""
        links, events, _ = linking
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

    def _copies(self, span: DraftSpan) -> list[_Event]:
        events = []
        for index, ((record, site, _), copy) in enumerate(zip(span.placed, span.copies or ())):
            if copy["by"] != "model" or copy["direction"] not in ("h2d", "d2h"):
                continue
            stack = _stack(site.frames)
            if record.bytes <= SCALAR_BYTES:
                continue
            event = _Event(record.asked_ns, UPLOAD, stack, "copy", index, record.bytes, copy, record.fingerprint)
            if copy["direction"] == "h2d":
                events.append(event._replace(address=record.source))
            else:
                events.append(event._replace(role=ORIGIN, fingerprint=0 if record.pinned else record.fingerprint))
        return events

    def _notes(self, span: DraftSpan, links: Links) -> list[_Event]:
        at_boundary: dict[tuple[bool, str, int], list[int]] = {}
        for index, seen in enumerate(span.tensors if span.uses else ()):
            at_boundary.setdefault((seen.outgoing, seen.name, seen.address), []).append(index)
        events, reported = [], 0
        for note in span.uses:
            name, dtype, _, size, place, address, fingerprint, _ = note.tensor
            event = _Event(note.at_ns, ORIGIN, _stack(note.frames), "note", reported, size, {})
            reported += note.is_reported
            indexes = at_boundary.get((note.kind in BUILDS, name, address), [])
            if note.kind in READS:
                for index in [index for index in indexes if span.tensors[index].at_ns <= note.at_ns][-1:]:
                    seen, fields = span.tensors[index], links.tensors.setdefault(index, {})
                    alive = address if seen.role == "input" and place == ON_CPU else 0
                    event = event._replace(kind="tensor", position=index, fields=fields, name=name)
                    events.append(event._replace(fingerprint=seen.fingerprint, address=alive))
            elif note.kind in BUILDS:
                later = [index for index in indexes if span.tensors[index].at_ns >= note.at_ns]
                if later and dtype != "BYTES" and size > SCALAR_BYTES and (place == ON_CPU or not span.probed):
                    # It may be sent several times. A later tensor at this address takes over its own sendings.
                    links.tensors.update(dict.fromkeys(later, event.fields))
                    events.append(event._replace(role=SEND, fingerprint=fingerprint, address=address))
            elif not span.probed and size > SCALAR_BYTES and (note.kind == "to_numpy" or not name):
                links.notes[event.position] = event.fields
                events.append(event._replace(role=ORIGIN if note.kind == "to_numpy" else UPLOAD))
        return events


@functools.lru_cache(maxsize=_MAX_STACKS_CACHED)
def _stack(frames: tuple[FrameFacts, ...]) -> Stack:
    return tuple(map(Frame._make, frames))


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


def _drop_unproven_matches(span: DraftSpan, links: Links) -> None:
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
