"""Before and after."""

from tensorhop_app.model import api


def compare(
    before: api.Summary, after: api.Summary, before_findings: list[api.Finding], after_findings: list[api.Finding]
) -> api.Comparison:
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
