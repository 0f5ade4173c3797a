"""Before and after. It reads only summaries and findings, so two files, services or windows compare alike."""

from tensorhop_app.structs import api
from tensorhop_app.views.compare.culprit import culprit
from tensorhop_app.views.compare.exercise import has_moved, was_exercised
from tensorhop_app.views.compare.measures import weigh_model
from tensorhop_app.views.compare.side import Side
from tensorhop_app.views.compare.verdict import verdict


def compare(
    before: api.Summary,
    after: api.Summary,
    before_findings: list[api.Finding],
    after_findings: list[api.Finding],
    after_lacks_findings: bool = False,
) -> api.Comparison:
    """A finding that has had no room in the totals is not known to be gone."""
    old, new = Side(before), Side(after)
    old_ids, new_ids = ({finding.id for finding in findings} for findings in (before_findings, after_findings))
    gone = [finding for finding in before_findings if finding.id not in new_ids]
    fixed = {finding.id for finding in gone if not after_lacks_findings and was_exercised(finding, old, new)}
    moved = [finding for finding in gone if finding.id in fixed and has_moved(finding, old, new)]
    comparison = api.Comparison(
        before=before,
        after=after,
        fixed=[finding for finding in gone if finding.id in fixed and finding not in moved],
        new=[finding for finding in after_findings if finding.id not in old_ids],
        remaining=[finding for finding in after_findings if finding.id in old_ids] + moved,
        models=[],
        not_exercised=[finding for finding in gone if finding.id not in fixed],
    )
    still_stuck = {finding.model for finding in comparison.remaining if finding.rule == "stuck_request"}
    evidence, explanations = {}, {}
    for model in sorted(old.entries | new.entries):
        evidence[model] = weigh_model(model, old, new, not still_stuck.isdisjoint(new.reached(model)))
        changed_in, explanations[model] = culprit(model, evidence[model], old, new)
        changes = [item.change for item in evidence[model]]
        sides = old.entries.get(model), new.entries.get(model)
        comparison.models.append(api.ComparedModel(model, *sides, changes, changed_in))
    comparison.verdict = verdict(comparison, evidence, explanations, old, new)
    return comparison
