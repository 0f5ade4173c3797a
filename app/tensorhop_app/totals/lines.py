"""Adds the time at each sampled line to the totals."""

from tensorhop_app.analysis.trace import Trace
from tensorhop_app.totals import keys
from tensorhop_app.totals.sums import ByVersion


def revision_of(version: str, code_digest: str) -> str:
    return f"{version}/{code_digest}"


def tally_lines(trace: Trace, versions: ByVersion, noted: list[keys.Occurrences]) -> None:
    """`noted` is what the rules saw in this trace."""
    for node in trace.observed:
        if node.span.lines and node.process is not None and trace.weight:
            model, sums, requests = node.model, versions[node.version], trace.weight * node.span.lines_weight
            weight = requests / node.span.batch_size
            revision = revision_of(node.version, node.process.code_digest)
            slow = any(key.rule == "slow_tail" and key.model == model for key in noted)
            sums[keys.Profiled(model, revision, slow)].count += requests
            for at in node.span.lines:
                key = keys.LineTime(model, revision, slow, (at.line, at.code, at.call))
                sums[key].add(weight * at.cpu_ns, weight * (at.cpu_ns + at.wait_ns))
