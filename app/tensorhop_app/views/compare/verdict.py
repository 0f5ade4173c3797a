"""One word for a whole comparison, and the reasons for it."""

from collections.abc import Iterator
from typing import NamedTuple

from tensorhop_app.structs import api
from tensorhop_app.structs.api.problems import ERRORS
from tensorhop_app.views.compare.exercise import is_about_copies, is_newly_hidden
from tensorhop_app.views.compare.load import overlap
from tensorhop_app.views.compare.measures import Evidence, missing_queue_ns
from tensorhop_app.views.compare.side import Side

_STUCK = "stuck_request"
# Other findings rest on times or on errors, which are weighed directly. Near a threshold they come and go by chance.
_DECISIVE = (_STUCK, "output_mismatch", "gpu_tensor_as_numpy")
# A model with less of the traffic may be missing from a window by chance.
_MINOR_SHARE = 0.02
_MOST_REASONS = 3
_LEADS = {
    "better": "Better.",
    "worse": "Worse.",
    "mixed": "Mixed.",
    "same": "No change beyond noise.",
    "unknown": "Cannot tell.",
}


class _Reason(NamedTuple):
    """`suspect` rules out `better` and `same`, `doubt` only `same`, and a `note` nothing."""

    kind: str
    text: str


def verdict(
    comparison: api.Comparison, evidence: dict[str, list[Evidence]], explanations: dict[str, str], old: Side, new: Side
) -> api.Verdict:
    quiet = [name for name, side in (("before", old), ("after", new)) if not side.entries]
    if quiet:
        return api.Verdict("unknown", f"There is no traffic {' or '.join(quiet)}, so there is nothing to compare.")
    if shared := overlap(old.summary, new.summary):
        return api.Verdict("unknown", f"{_LEADS['unknown']} {shared}")
    reasons = [
        reason for model in evidence for reason in _of_model(model, evidence[model], explanations[model], old, new)
    ]
    reasons += [*_of_findings(comparison, old, new), *_of_unseen(old, new)]
    kinds = {reason.kind for reason in reasons}
    if "worse" in kinds:
        level = "mixed" if "better" in kinds and not _breaks(comparison, new) else "worse"
    elif "suspect" in kinds or old.entries.keys().isdisjoint(new.entries):
        level = "unknown"
    else:
        level = "better" if "better" in kinds else "unknown" if "doubt" in kinds else "same"

    order = ["worse", "better", "suspect"] if level == "mixed" else ["worse", "suspect", "better"]
    order += ["doubt", "note"] if level in ("same", "unknown") else ["note"] * (level == "better")
    texts = [reason.text for kind in order for reason in reasons if reason.kind == kind]
    if len(texts) > _MOST_REASONS:
        texts[_MOST_REASONS:] = [f"And {len(texts) - _MOST_REASONS} more."]
    untapped = [(row, side) for side in (old, new) for row in side.entries.values() if not row.includes_queue]
    if any(missing_queue_ns(row, side) is None for row, side in untapped):
        texts.append("Without the tap, a request's wait in the queue is not seen.")
    elif untapped:
        texts.append("Without the tap, Triton's mean time in the queue was added to each request's.")
    unseen = [reason.text for reason in _of_unseen(old, new) if reason.text not in texts]
    return api.Verdict(level, " ".join([_LEADS[level], *texts]), unseen)


def _of_unseen(old: Side, new: Side) -> Iterator[_Reason]:
    """A lack of the tap is weighed with each time."""
    for name, side in (("Before", old), ("After", new)):
        for problem in side.summary.unseen:
            ran = problem.touches(problem.hides[0], side.models)
            if ran and problem.cause not in ("no_tap", "no_gpu"):
                kind = "suspect" if ERRORS in problem.hides else "note" if problem.severity == "info" else "doubt"
                yield _Reason(kind, f"{name} the change: {problem.title}.")


def _breaks(comparison: api.Comparison, new: Side) -> bool:
    """No gain makes up for a model that has stopped working."""
    return any(finding.rule == _STUCK for finding in comparison.new) or any(
        change.measure == "errors" and change.level == "worse" and 2 * (row.errors or 0) >= row.requests
        for model in comparison.models
        if (row := new.entries.get(model.model))
        for change in model.changes
    )


def _of_model(model: str, evidence: list[Evidence], explanation: str, old: Side, new: Side) -> Iterator[_Reason]:
    for level in ("worse", "better"):
        if texts := [item.change.text for item in evidence if item.change.level == level]:
            yield _Reason(level, f"In {model}, {', and '.join(texts[:2])}. {explanation}".rstrip())
            explanation = ""
    minor = all(
        model not in side.entries or side.entries[model].requests < _MINOR_SHARE * side.summary.most_requests
        for side in (old, new)
    )
    if _is_a_stray_callee(model, old, new):
        return
    unknown = [item for item in evidence if item.change.level == "unknown"]
    for change, suspect in sorted(unknown, key=lambda item: not item.suspect)[:1]:
        absent = change.measure == "requests"
        if suspect and not (minor and model not in new.entries):
            kind = "suspect"
        elif minor and not absent:
            continue
        else:
            kind = "note" if absent and (minor or model not in old.entries) else "doubt"
        yield _Reason(kind, f"{model} {change.text}." if absent else f"In {model}, {change.text}.")
    for change, _ in evidence:
        if change.measure == "errors" and change.level == "same" and new.entries[model].errors:
            yield _Reason("note", f"In {model}, {change.text}.")


def _is_a_stray_callee(model: str, old: Side, new: Side) -> bool:
    """Without the tap, a call whose caller ended outside the window looks like a client's request with no trace."""
    rows = [side.entries[model] for side in (old, new) if model in side.entries]
    called = all(any(model in work.calls for work in side.models.values()) for side in (old, new))
    return called and not any(row.includes_queue or row.latency_ns or row.errors for row in rows)


def _of_findings(comparison: api.Comparison, old: Side, new: Side) -> Iterator[_Reason]:
    added, fixed, untried = (
        [finding for finding in findings if finding.severity != "info"]
        for findings in (comparison.new, comparison.fixed, comparison.not_exercised)
    )
    common = old.entries.keys() & new.entries.keys()
    comparable = {model for entry in common for model in new.reached(entry)} | old.models.keys()
    stuck = [finding for finding in added if finding.rule == _STUCK]
    if stuck:
        yield _Reason("worse", f"Requests are stuck in {_models(stuck)}.")
    if still := [finding for finding in comparison.remaining if finding.rule == _STUCK and finding.severity != "info"]:
        yield _Reason("note", f"Requests are stuck in {_models(still)} on both sides.")
    if freed := [finding for finding in fixed if finding.rule == _STUCK]:
        yield _Reason("better", f"Requests are no longer stuck in {_models(freed)}.")
        fixed = [finding for finding in fixed if finding not in freed]
    # Where every request failed, a finding that shows once they work was only out of sight.
    broken = {entry for entry in common if (old.entries[entry].errors or 0) >= old.entries[entry].requests > 0}
    hidden = {model for entry in broken for model in new.reached(entry) if not old.succeeded(model)}
    decisive = [each for each in added if _is_decisive(each) and each.rule != _STUCK and each.model not in hidden]
    if revealed := [finding for finding in decisive if is_newly_hidden(finding, old, new)]:
        yield _Reason("suspect", f"{_findings(revealed)} new, in {_models(revealed)}, but could not be seen before.")
        decisive = [finding for finding in decisive if finding not in revealed]
    caused = [finding for finding in decisive if finding.model in comparable or not new.models]
    if caused:
        yield _Reason("worse", f"{_findings(caused)} new, in {_models(caused)}.")
    elif decisive:
        yield _Reason("suspect", f"{_findings(decisive)} new, in {_models(decisive)}, which did not run before.")
    if gone := list(filter(_is_decisive, fixed)):
        yield _Reason("better", f"{_findings(gone)} fixed, in {_models(gone)}.")
    if open_ := [finding for finding in untried if _is_decisive(finding) or not new.succeeded(finding.model)]:
        yield _Reason("suspect", f"{_findings(open_)} not exercised by the new traffic, in {_models(open_)}.")


def _is_decisive(finding: api.Finding) -> bool:
    return finding.rule in _DECISIVE or is_about_copies(finding)


def _findings(findings: list[api.Finding]) -> str:
    return "1 finding is" if len(findings) == 1 else f"{len(findings)} findings are"


def _models(findings: list[api.Finding]) -> str:
    names = list(dict.fromkeys(finding.model for finding in findings))
    return ", ".join(names[:3]) + " and more" * (len(names) > 3)
