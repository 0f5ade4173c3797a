"""What makes a finding the same one before and after its code is edited."""

import re
from typing import Any

from tensorhop_app.rules.base import Detailed, Group

# What is assigned to, every name that is neither called nor an attribute, comments and spaces.
_INCIDENTAL = re.compile(r"^[\w\s.,]+=(?!=)|(?<![.\w])[^\W\d]\w*\b(?!\s*\()|#.*|\s")


def identity(rule: str, group: Group, code: dict[str, str]) -> str:
    """It holds no line number and no variable's name."""

    def stable(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(stable, value))
        if isinstance(value, str) and ".py:" in value:
            return _INCIDENTAL.sub("", code[value]) if code.get(value) else value.rpartition(":")[0]
        return value

    fault = group.variant.fault if isinstance(group.variant, Detailed) else group.variant
    return ascii((rule, group.model, group.tensor, stable(group.line), stable(fault)))
