"""The order of findings: wrong answers first, and then whatever would gain a client most."""

from tensorhop_app.rules import RULES
from tensorhop_app.structs import api

_RANKS = {rule: rank for rank, rule in enumerate(RULES)}
_OF_ANSWERS = {
    "regression",
    "failing_requests",
    "non_finite",
    "memory_growth",
    "gpu_tensor_as_numpy",
    "output_mismatch",
}
_OF_ANSWERS |= {"failed_load", "stuck_request"}
# Of a cost that no known fix removes, so much is taken to be within reach.
_WITHOUT_A_FIX = {"slow_python": 0.25, "cold_start": 1.0}


def gain_ns(finding: api.Finding) -> float:
    """For a request, in the mean."""
    each_ns = finding.saving_ns or (finding.cost_ns or 0) * _WITHOUT_A_FIX.get(finding.rule, 0.5)
    return each_ns * (finding.share or 1)


def place_of(finding: api.Finding) -> tuple[int, ...]:
    if finding.severity == "critical" or (
        finding.severity == "warning" and finding.rule in _OF_ANSWERS and finding.cause != "shape"
    ):
        return finding.severity != "critical", 0, _RANKS[finding.rule]
    gain = round(gain_ns(finding)) if finding.severity == "warning" or finding.rule == "slow_python" else 0
    return 2 if gain else 3 if finding.severity == "warning" else 4, -gain, _RANKS[finding.rule]
