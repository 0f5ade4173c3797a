"""What the rules about time say of the line that takes it."""

from tensorhop_app import units
from tensorhop_app.rules.base import Facts, Finding
from tensorhop_app.structs.api import ProfileLine
from tensorhop_app.structs.fields import HeldAt
from tensorhop_app.structs.wire import CitedLine

NOT_SAMPLED = (
    "No line was sampled. That takes the mixin with TENSORHOP_PROFILE left on, and code in the model's own folder, "
    "which PyTriton and vLLM do not have."
)
_DOMINANT = 0.3


def where(line: ProfileLine | HeldAt) -> str:
    return f"{line.line}, in {line.call}" if line.call else line.line


def citing(finding: Finding, line: ProfileLine | HeldAt, sentence: str, advice: str | None) -> Finding:
    return finding._replace(
        summary=f"{finding.summary} {sentence}", advice=advice, line=line.line, path=(CitedLine(line.line, line.code),)
    )


def with_slow_line(finding: Finding, line: ProfileLine | None) -> Finding:
    """Adds the line to the summary, and puts what to do about it before the finding's own advice."""
    if line is None:
        return finding._replace(advice=finding.advice or NOT_SAMPLED)
    doing = "computing" if line.on_cpu >= 0.5 else "waiting"
    if line.share < _DOMINANT:
        remedy = "No single line takes most of the time. The model's panel in the graph lists the costliest."
    elif doing == "computing":
        remedy = (
            "Make this line cheaper: give it less data, do its work once in initialize or cache it, or use a compiled "
            "or vectorised equivalent."
        )
    else:
        remedy = (
            "This line waits, as for a sleep, a lock, a file, a network or a GPU. Remove the wait, cache its answer, "
            "or overlap it with other work."
        )
    sentence = f"{units.percent(line.share)} of its own time is spent {doing} at {where(line)}."
    return citing(finding, line, sentence, "\n".join(filter(None, (remedy, finding.advice))))


def with_way_to_cheapen(finding: Finding, model: str, facts: Facts) -> Finding:
    """Adds to a bottleneck's advice what else was found in that model, which may gain more than any config."""
    found = {key[1] for key, group in facts.faults.items() if key[0] == model and group.is_usual(0.5, at_least=3)}
    if "padding" in found:
        return finding._replace(advice=f"{finding.advice}\nMuch of its input is padding, which has a finding too.")
    line = facts.leading_line(model, False) if "slow_python" in found else None
    if line is None or line.share < _DOMINANT:
        return finding
    sentence = f"{units.percent(line.share)} of the time of {model} is at {where(line)}."
    return citing(finding, line, sentence, f"{finding.advice}\nMaking that line cheaper raises the limit too.")
