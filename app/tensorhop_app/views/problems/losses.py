"""What a witness saw, and the totals or the store did not get."""

from collections.abc import Iterator

from tensorhop_app import units
from tensorhop_app.rules.words import few
from tensorhop_app.structs import api
from tensorhop_app.structs.api.problems import ALL_FIGURES, COPY_FIGURES, problem
from tensorhop_app.totals import keys
from tensorhop_app.views.window import Window

# With these reasons for a drop, a request may be in no count at all.
_UNCOUNTED = ("tap_full", "refused", "history", "fault")
# These spans are in the totals, or were never meant to be.
_NOT_STORED, _NOT_FORWARDED = ("store", "partial_limit"), ("otlp_overflow", "otlp_failed")
_GAPS = {
    "collector_replaced": "The collector was replaced",
    "collector_vanished": "A server stopped reporting without shutting down",
    "report_lost": "A report of the collector was lost",
    "timeout": "The recording ended before every server had reported its traffic",
}


def problems(window: Window) -> Iterator[api.Problem]:
    totals = window.of_no_version
    gaps = {key.cause: count for key, count, _ in totals.rows(keys.Gap)}
    for cause, title in _GAPS.items():
        if cause in gaps:
            detail = "An unknown number of requests around that time are not counted"
            yield problem(cause, "warning", title, detail, hides=ALL_FIGURES)

    dropped = {key.reason: spans for key, spans, _ in totals.rows(keys.Dropped)}
    # Each replacement of the collector is counted as one fault, which stands for no span.
    dropped["fault"] = dropped.get("fault", 0) - gaps.get("collector_replaced", 0)
    for cause, hides, effect in (
        ("uncounted", ALL_FIGURES, "Their requests may be in no count"),
        ("dropped", COPY_FIGURES, "Their requests are counted, but not their tensors and copies"),
        ("not_stored", (), "No total lacks them, but a search may not find their requests"),
        ("not_forwarded", (), "Only the OTLP receiver lacks them"),
    ):
        if own := {reason: spans for reason, spans in dropped.items() if spans > 0 and _cause_of(reason) == cause}:
            total = sum(own.values())
            title = f"{units.count(total)} {'span was' if total == 1 else 'spans were'} dropped"
            reasons = ", ".join(f"{reason} ({units.count(spans)})" for reason, spans in own.items())
            yield problem(cause, "warning", title, effect, f"By reason: {reasons}", hides=hides)

    if faulty := sorted(window.totals.by_model(keys.Faults)):
        title, detail = f"The mixin had faults in {few(faulty)}", "Triton's log has the first of each"
        yield problem("mixin_faults", "warning", title, detail, hides=COPY_FIGURES, models=faulty)
    if "models" in window.shed:
        title = f"Some models had no room in the totals, and are counted together as {keys.OTHER}"
        yield problem("shed", "warning", title, hides=ALL_FIGURES, models=[keys.OTHER])


def _cause_of(reason: str) -> str:
    causes = {"uncounted": _UNCOUNTED, "not_stored": _NOT_STORED, "not_forwarded": _NOT_FORWARDED}
    return next((cause for cause, reasons in causes.items() if reason in reasons), "dropped")
