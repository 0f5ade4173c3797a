"""Before and after."""

from tensorhop_app.views.window import Json


def compare(before: Json, after: Json, before_findings: list[Json], after_findings: list[Json]) -> Json:
    """`before` and `after` are summaries."""
    old, new = ({row["model"]: row for row in summary["models"]} for summary in (before, after))
    old_ids, new_ids = ({finding["id"] for finding in findings} for findings in (before_findings, after_findings))
    return {
        "before": before,
        "after": after,
        "fixed": [finding for finding in before_findings if finding["id"] not in new_ids],
        "new": [finding for finding in after_findings if finding["id"] not in old_ids],
        "remaining": [finding for finding in after_findings if finding["id"] in old_ids],
        "models": [{"model": model, "before": old.get(model), "after": new.get(model)} for model in sorted(old | new)],
    }
