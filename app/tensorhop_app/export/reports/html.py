"""The report as one HTML file, with no script and nothing to fetch."""

import re
from pathlib import Path

import jinja2
from markupsafe import Markup, escape
from msgspec.structs import asdict

from tensorhop_app import units
from tensorhop_app.export.reports import literal, step_table, wording
from tensorhop_app.export.reports.graph_layout import NODE_HEIGHT, lay_out
from tensorhop_app.structs import api
from tensorhop_app.structs.report import Report


def render(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_one_way,
    )
    environment.filters.update(
        number=units.number,
        count=units.count,
        size=units.size,
        duration=units.duration,
        percent=units.percent,
        saving=wording.saving,
        errors=wording.errors,
        prose=_prose,
        in_call_order=_in_call_order,
        by_way=_by_way,
        step_rows=step_table.step_rows,
    )
    environment.tests["possible"] = wording.is_possible
    environment.tests["resolved"] = wording.is_resolved
    environment.globals.update(
        certainties=wording.CERTAINTIES,
        step_headings=step_table.HEADINGS,
        question=wording.QUESTION,
        resolution=wording.RESOLVED,
        extent=wording.extent(report),
    )
    template = environment.get_template("report.html")
    return template.render(asdict(report), layout=lay_out(report.graph), node_height=NODE_HEIGHT)


def _one_way(value: object) -> object:
    """Markup stays Markup, and other text is escaped after this."""
    return type(value)(literal.one_way(value)) if isinstance(value, str) else value


def _prose(sentence: str) -> Markup:
    """With the names between backticks as code. It is escaped first, so nothing else in it becomes markup."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(sentence))))


def _by_way(trips: list[api.RoundTrip]) -> list[list[api.RoundTrip]]:
    """The trips of a loop together. Those from an older store have no way, and are left out."""
    alike: dict[tuple[str | None, ...], list[api.RoundTrip]] = {}
    for trip in trips:
        if trip.way is not None:
            alike.setdefault((trip.model, trip.line, trip.certainty, trip.way), []).append(trip)
    return list(alike.values())


def _in_call_order(spans: list[api.Span]) -> list[tuple[int, api.Span]]:
    """Each span with its depth, directly followed by its callees."""
    known = {span.id for span in spans}
    children: dict[str | None, list[api.Span]] = {}
    for span in sorted(spans, key=lambda span: span.start_ns, reverse=True):
        children.setdefault(span.parent_id if span.parent_id in known else None, []).append(span)
    ordered = []
    stack = [(0, span) for span in children.pop(None, [])]
    while stack:
        depth, span = stack.pop()
        ordered.append((depth, span))
        stack += [(depth + 1, child) for child in children.pop(span.id, [])]
    return ordered
