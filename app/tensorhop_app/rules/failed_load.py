"""A model did not load, or its new revision did not. It is found in what a server says, not in a trace."""

import re

from tensorhop_app.rules.base import Facts, Finding, Group

_ADVICE = {
    "required version 0": "Give every step in {model}/config.pbtxt a model_version; -1 is the latest.",
    "not available|depends on": "Load the models that {model} runs, or correct their names and versions in its config.",
    "text proto": "Correct {model}/config.pbtxt. Triton's log has the line and the column.",
    "": "Correct that, and load {model} again.",
}


def explain(group: Group, facts: Facts) -> Finding | None:
    model, (reason, still_serves) = group.model, group.variant[1]
    what = "failed to reload, so its old revision still serves" if still_serves else "failed to load"
    advice = next(text for words, text in _ADVICE.items() if re.search(words, reason))
    return Finding(
        "warning" if still_serves else "critical",
        f"{model} {what}: {' '.join(reason.split())}",
        advice.format(model=model),
        cause="reload" if still_serves else "load",
    )
