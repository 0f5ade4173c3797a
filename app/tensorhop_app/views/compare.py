"""Before and after."""

from tensorhop_app.model import api
from tensorhop_app.views.findings import list_findings
from tensorhop_app.views.summary import summary_view
from tensorhop_app.views.window import Window


def compare(earlier: Window, later: Window) -> api.Comparison:
    before, after = summary_view(earlier), summary_view(later)
    before_findings, after_findings = list_findings(earlier), list_findings(later)
    old, new = ({row.model: row for row in summary.models} for summary in (before, after))
    old_ids, new_ids = ({finding.id for finding in findings} for findings in (before_findings, after_findings))
    return api.Comparison(
        before=before,
        after=after,
        fixed=[finding for finding in before_findings if finding.id not in new_ids],
        new=[finding for finding in after_findings if finding.id not in old_ids],
        remaining=[finding for finding in after_findings if finding.id in old_ids],
        models=[api.ComparedModel(model, old.get(model), new.get(model)) for model in sorted(old | new)],
    )
