"""Places the model graph in columns, callers on the left.

The dashboard's layout library needs a browser, and ticket systems show attachments with scripts switched off.
"""

import statistics
from dataclasses import dataclass
from itertools import pairwise

from tensorhop_app.structs import api

NODE_HEIGHT = 46
_ROW = 62
_NARROWEST_GAP = 90
_ALL_GAPS = 360
_MARGIN = 24
_CHARACTER_WIDTH = 7.6
_NARROWEST_NODE = 190

# A model, or the place where a long edge (by its index) passes through a column.
_Slot = str | tuple[int, int]


@dataclass(frozen=True)
class Box:
    node: api.Node
    x: float
    y: float
    width: float


@dataclass(frozen=True)
class Link:
    edge: api.Edge
    path: str


@dataclass(frozen=True)
class Layout:
    width: float
    height: float
    boxes: list[Box]
    links: list[Link]


def lay_out(graph: api.Graph) -> Layout:
    nodes = {node.model: node for node in graph.nodes}
    edges = [edge for edge in graph.edges if edge.source in nodes and edge.target in nodes]
    column = _columns(list(nodes), [(edge.source, edge.target) for edge in edges])
    routes: list[list[_Slot]] = []
    for index, edge in enumerate(edges):
        passed = [(index, number) for number in range(column[edge.source] + 1, column[edge.target])]
        column.update({slot: slot[1] for slot in passed})
        routes.append([edge.source, *passed, edge.target])

    columns = _ordered(column, routes)
    rows = max(map(len, columns), default=0)
    left: dict[_Slot, float] = {}
    right: dict[_Slot, float] = {}
    middle: dict[_Slot, float] = {}
    gap = max(_NARROWEST_GAP, _ALL_GAPS / max(len(columns) - 1, 1))
    x = float(_MARGIN)
    for slots in columns:
        width = max([_NARROWEST_NODE, *(len(s) * _CHARACTER_WIDTH + 24 for s in slots if isinstance(s, str))])
        for row, slot in enumerate(slots):
            left[slot], right[slot] = x, x + width
            middle[slot] = _MARGIN + (row + 0.5) * rows * _ROW / len(slots)
        x += width + gap

    def path(route: list[_Slot]) -> str:
        steps = [f"M{right[route[0]]:.0f},{middle[route[0]]:.0f}"]
        for start, end in pairwise(route):
            # A call back to the same or an earlier model arches over the boxes.
            lift = 0 if column[end] > column[start] else _ROW * 0.8
            bends = f"{right[start] + gap / 2:.0f},{middle[start] - lift:.0f} "
            bends += f"{left[end] - gap / 2:.0f},{middle[end] - lift:.0f}"
            steps.append(f"H{right[start]:.0f} C{bends} {left[end]:.0f},{middle[end]:.0f}")
        return " ".join(steps)

    boxes = [Box(node, left[m], middle[m] - NODE_HEIGHT / 2, right[m] - left[m]) for m, node in nodes.items()]
    links = [Link(edge, path(route)) for edge, route in zip(edges, routes, strict=True)]
    links.sort(key=lambda link: bool(link.edge.round_trips))  # Drawn last, so on top.
    return Layout(x - gap + _MARGIN, rows * _ROW + 2 * _MARGIN, boxes, links)


def _columns(models: list[str], calls: list[tuple[str, str]]) -> dict[_Slot, int]:
    """Each model goes to the right of its callers. A cycle is cut at the model with the fewest callers left."""
    callers: dict[str, set[str]] = {model: set() for model in models}
    for source, target in calls:
        if source != target:
            callers[target].add(source)
    column: dict[_Slot, int] = {}
    while callers:
        model = min(callers, key=lambda model: sum(caller not in column for caller in callers[model]))
        column[model] = 1 + max((column[caller] for caller in callers.pop(model) if caller in column), default=-1)
    return column


def _ordered(column: dict[_Slot, int], routes: list[list[_Slot]]) -> list[list[_Slot]]:
    """Sorts each column by the mean height of what leads into it, which removes most crossings."""
    sources: dict[_Slot, list[_Slot]] = {slot: [] for slot in column}
    for route in routes:
        for start, end in pairwise(route):
            sources[end].append(start)
    height: dict[_Slot, float] = {}
    columns = []
    for number in range(max(column.values(), default=-1) + 1):
        slots = [slot for slot in column if column[slot] == number]
        slots.sort(key=lambda slot: statistics.fmean([height[s] for s in sources[slot] if s in height] or [0]))
        height.update({slot: (row + 0.5) / len(slots) for row, slot in enumerate(slots)})
        columns.append(slots)
    return columns
