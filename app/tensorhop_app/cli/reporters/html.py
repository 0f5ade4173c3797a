"""The report as one HTML file, with no script and nothing to fetch."""

from pathlib import Path
from typing import Any

import jinja2

from tensorhop_app.cli.reporters import units
from tensorhop_app.cli.reporters.graph_layout import NODE_HEIGHT, lay_out


def render(report: dict[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=units.count,
        size=units.size,
        duration=units.duration,
        percent=units.percent,
        in_call_order=_in_call_order,
    )
    template = environment.get_template("report.html")
    return template.render(report, layout=lay_out(report["graph"]), node_height=NODE_HEIGHT)


def _in_call_order(spans: list[dict[str, Any]]) -> list[tuple[int, dict[str, Any]]]:
    """Each span with its depth, directly followed by its callees."""
    known = {span["id"] for span in spans}
    children: dict[str | None, list[dict[str, Any]]] = {}
    for span in sorted(spans, key=lambda span: span["start_ns"], reverse=True):
        children.setdefault(span["parent_id"] if span["parent_id"] in known else None, []).append(span)
    ordered = []
    stack = [(0, span) for span in children.pop(None, [])]
    while stack:
        depth, span = stack.pop()
        ordered.append((depth, span))
        stack += [(depth + 1, child) for child in children.pop(span["id"], [])]
    return ordered
