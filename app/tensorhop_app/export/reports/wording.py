"""How the text and the HTML report speak of a round trip's evidence."""

from collections.abc import Iterable

from tensorhop_app.model import api, units

# web/static/js/views/wording.js has the same sentences.
CERTAINTIES = {
    "observed": "The same data was seen to leave the GPU and return, or the step in between used no GPU.",
    "traced": "The model's source carries the downloaded value to the upload.",
    "possible": "A download came before an upload, and nothing shows or excludes a link. It is not counted.",
}
QUESTION = "Does this data come back to the GPU?"


def is_possible(finding: api.Finding) -> bool:
    return finding.rule == "possible_round_trip"


def certain(findings: Iterable[api.Finding]) -> list[api.Finding]:
    return [finding for finding in findings if not is_possible(finding)]


def saving(subject: api.Finding | api.RoundTrip) -> str:
    return f"{'up to' if subject.saving_is_upper_bound else 'about'} {units.duration(subject.saving_ns)}"
