"""How the text and the HTML report speak of a round trip's evidence."""

from collections.abc import Iterable, Mapping
from typing import Any

from tensorhop_app.model import units

# web/static/js/views/wording.js has the same sentences.
CERTAINTIES = {
    "observed": "The same data was seen to leave the GPU and return, or the step in between used no GPU.",
    "traced": "The model's source carries the downloaded value to the upload.",
    "possible": "A download came before an upload, and nothing shows or excludes a link. It is not counted.",
}
QUESTION = "Does this data come back to the GPU?"


def is_possible(finding: Mapping[str, Any]) -> bool:
    return bool(finding["rule"] == "possible_round_trip")


def certain(findings: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return [finding for finding in findings if not is_possible(finding)]


def saving(subject: Mapping[str, Any]) -> str:
    """Of a finding or a round trip. Those of an older service or store do not say whether it is an upper bound."""
    return f"{'up to' if subject.get('saving_is_upper_bound') else 'about'} {units.duration(subject['saving_ns'])}"
