"""The sites where data was seen to reach the host or leave it, and what the analysis finds at each."""

from __future__ import annotations

import ast
from typing import Iterable, Iterator, NamedTuple

from tensorhop.source.marks import Mark, Marks, combined, doubted
from tensorhop.source.positions import Site
from tensorhop.source.sources import Sources
from tensorhop.source.values import Cell

# Data comes from a download or a tensor that is read, and goes to an upload or a tensor that is built.
ORIGIN, UPLOAD, SEND = "origin", "upload", "send"


class Place:
    """An expression, reached by one chain of calls."""

    def __init__(self, node: ast.AST | None, caller: Place | None) -> None:
        self.node = node
        self.caller = caller
        self.detached = False  # what is called here runs later or elsewhere, under other frames
        self.thread: Place | None = caller and caller.thread
        self._inner: dict[ast.AST, Place] = {}
        self.roles: set[str] | None = None

    def at(self, node: ast.AST) -> Place:
        return self._inner.get(node) or self._inner.setdefault(node, Place(node, self))

    def chain(self) -> Iterator[ast.AST]:
        """Innermost first."""
        place: Place | None = self
        while place is not None and place.node is not None:
            yield place.node
            place = place.caller


class Use(NamedTuple):
    """Something done with a value. Each operand is "moved" (an array of it), "wrapped", "plain" or "other"."""

    place: Place
    name: str
    operands: tuple[str, ...]


class Watch:
    def __init__(self, sources: Sources, sites: Iterable[tuple[str, Site]]) -> None:
        self._sources = sources
        self._ending_at: dict[ast.AST, list[tuple[str, Site]]] = {}
        self._passing: dict[ast.AST, list[tuple[Site, int]]] = {}
        for role, site in sites:
            self._ending_at.setdefault(site.nodes[-1], []).append((role, site))
            for depth, node in enumerate(site.nodes[:-1], 1):
                self._passing.setdefault(node, []).append((site, depth))
        self._matches: dict[tuple[str, Site], dict[Place, int]] = {}
        self.turns = 0
        self.origins: dict[Place, int] = {}
        self.arriving: dict[Place, Marks] = {}
        self.places: dict[ast.AST | None, set[Place]] = {}
        self.uses: dict[int, dict[Use, None]] = {}
        # Arrays that are apart today, and would be one if an origin's copies were taken out.
        self.aliases: dict[int, set[Cell]] = {}
        self.changed: set[Cell] = set()
        self.operations: dict[Place, str] = {}
        self.strided: set[Place] = set()  # given part of an array, of which a copy is also a compaction
        self.lost = 0  # origins that reached code which could not be followed

    def roles(self, place: Place) -> set[str]:
        if place.roles is None:
            place.roles = set()
            self.places.setdefault(place.node, set()).add(place)
            for role, site in self._ending_at.get(place.node, ()) if place.node else ():
                score = self._agreement(place, site)
                if score >= 0:
                    self._matches.setdefault((role, site), {})[place] = score
                    place.roles.add(role)
        return place.roles

    def cross(self, place: Place, marks: Marks, lost: int) -> Marks:
        """The marks of an operation's result, given those of its operands."""
        roles = self.roles(place)
        if UPLOAD in roles or SEND in roles:
            self.arriving[place] = combined([self.arriving.get(place, {}), marks], together=False)
            self.may_arrive(place, lost)
        if UPLOAD in roles:
            marks = {}
        if ORIGIN in roles:
            self.turns += 1
            # On another request the same line may be given host data, and copy nothing.
            marks = {**doubted(marks), self.origins.setdefault(place, 1 << len(self.origins)): Mark(self.turns)}
        return marks

    def may_arrive(self, place: Place, origins: int) -> None:
        for origin in self.origins.values():
            if origin & origins:
                self.arriving[place].setdefault(origin, Mark(0, sure=False))

    def places_of(self, role: str, site: Site) -> list[Place]:
        scores = self._matches.get((role, site), {})
        return [place for place, score in scores.items() if score == max(scores.values())]

    def unmet(self) -> list[Site]:
        """Those that no place fits, and whose outermost function has not been followed either."""
        seen = (key for keys in self._ending_at.values() for key in keys)
        return [site for role, site in seen if (role, site) not in self._matches and site.nodes[0] not in self.places]

    def seen_inside(self, place: Place) -> list[ast.AST]:
        """Nodes that were seen to run in the frame next below this call."""
        sites = self._passing.get(place.node, ()) if place.node else ()
        inside = (site.nodes[n] for site, n in sites if self._agreement(place, Site(site.nodes[:n], site.whole)) >= 0)
        return list(dict.fromkeys(inside))

    def _agreement(self, place: Place, site: Site) -> int:
        """How well the calls that lead to `place` fit the frames that were seen; below 0 if they don't."""
        score, call, at_least = 0, place.caller, -1
        for node in reversed(site.nodes[:-1]):
            if call is None or call.node is None or (call.node is not node and not call.detached):
                return at_least
            file = self._sources.file_of(node)
            if file.function_of(call.node) is not file.function_of(node):
                return score
            score += 1 + (file.statement_of(call.node) is file.statement_of(node))
            at_least = score if call.detached else at_least
            call = call.caller
        return score if call is None or call.node is None or call.detached or not site.whole else at_least
