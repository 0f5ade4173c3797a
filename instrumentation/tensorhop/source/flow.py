"""Answers whether the value that reached the host at one site can reach the upload, or the tensor, at another."""

from __future__ import annotations

from typing import Iterable, NamedTuple, Tuple

from tensorhop.source.interpreter import Interpreter
from tensorhop.source.machine import TooLarge
from tensorhop.source.marks import Mark, combined
from tensorhop.source.positions import Frame, Positions, Site
from tensorhop.source.rewrites import Rewrite, Rewriter
from tensorhop.source.sources import Sources
from tensorhop.source.watch import ORIGIN, Place, Watch
from tensorhop.source.ways import Way, describe

Stack = Tuple[Frame, ...]  # the user's frames, innermost first

MAX_SITES = 512
# The files are followed again only when a request copies at a new site. After this many steps in all, they are not.
MAX_STEPS_IN_ALL = 1_000_000


class Answer(NamedTuple):
    reaches: bool | None  # None: it is not known
    way: Way
    steers: bool = False
    gathered: bool = False
    doubt: str | None = None  # why not: "unread", "one_call" or "unresolved"


class DataFlow:
    def __init__(self, sources: Sources, model_file: str, has_cupy: bool = False) -> None:
        self._sources = sources
        self._model_file = model_file
        self._has_cupy = has_cupy
        self._positions = Positions(sources)
        self._sites: dict[tuple[str, Stack], Site | None] = {}
        self._watch = Watch(sources, ())
        self._packages: set[str] = set()
        self._steps = 0
        self._answers: dict[tuple[Stack, str, Stack], Answer] = {}
        self._rewrites: dict[Stack, Rewrite | None] = {}

    def watch(self, seen: Iterable[tuple[str, Stack]]) -> None:
        """Takes the role and the stack of each site that is about to be asked about."""
        new = [key for key in dict.fromkeys(seen) if key not in self._sites][: MAX_SITES - len(self._sites)]
        if not new or self._steps >= MAX_STEPS_IN_ALL:
            return
        self._sites.update(dict.fromkeys(new))
        self._sites.update((key, self._positions.site(key[1])) for key in new)
        if not any(self._sites[key] for key in new):
            return
        watch = Watch(self._sources, [(role, site) for (role, _), site in self._sites.items() if site])
        interpreter = Interpreter(self._sources, watch)
        # Until it has succeeded, nothing is known.
        self._watch, self._answers, self._rewrites = Watch(self._sources, ()), {}, {}
        try:
            interpreter.serve(self._model_file)
        except (TooLarge, RecursionError):
            self._steps = MAX_STEPS_IN_ALL
            return
        finally:
            self._steps += interpreter.steps
        self._watch, self._packages = watch, interpreter.packages

    def answer(self, origin: Stack, role: str, sink: Stack) -> Answer:
        answer = self._answers.get((origin, role, sink))
        if answer is None:
            if len(self._answers) >= 8 * MAX_SITES:
                self._answers.clear()
            answer = self._answers[origin, role, sink] = self._answer(origin, role, sink)
        return answer

    def rewrite(self, origin: Stack) -> Rewrite | None:
        if origin not in self._rewrites and (ORIGIN, origin) in self._sites:
            places = self._places(ORIGIN, origin)
            rewriter = places and Rewriter(self._sources, self._watch, places[0], self._packages, self._has_cupy)
            self._rewrites[origin] = rewriter.rewrite() if rewriter else None
        return self._rewrites.get(origin)

    def _places(self, role: str, stack: Stack) -> list[Place]:
        site = self._sites.get((role, stack))
        return self._watch.places_of(role, site) if site else []

    def _answer(self, origin: Stack, role: str, sink: Stack) -> Answer:
        starts, ends, watch = self._places(ORIGIN, origin), self._places(role, sink), self._watch
        # Frames that don't tell two calls apart fit several places, and then all of them must agree.
        marks = {(start, end): watch.arriving[end].get(watch.origins[start]) for start in starts for end in ends}
        sure = {pair: mark for pair, mark in marks.items() if mark and mark.sure}
        best = combined([{0: mark} for mark in marks.values() if mark], together=False).get(0, Mark(0))
        sites = self._sites.get((ORIGIN, origin)), self._sites.get((role, sink))
        way = describe(self._sources, origin, sink, sites, best.steps)
        if sure and {start for start, _ in sure} == set(starts) and {end for _, end in sure} == set(ends):
            return Answer(True, way, best.steers, best.gathered)
        if origin and origin == sink:
            return Answer(None, way, doubt="one_call")
        if not marks:
            return Answer(None, way, doubt="unread")
        if any(marks.values()) or any(start.thread is not end.thread for start, end in marks):
            return Answer(None, way, doubt="unresolved")
        return Answer(False, way)
