"""Changes to a model's own config.pbtxt, which leave the rest of it as it is. Each is empty where it is not sure to."""

from tensorhop_app.rules.base import Edit, Facts
from tensorhop_app.rules.edits import in_config


def setting(facts: Facts, model: str, field: str, value: object) -> tuple[Edit, ...]:
    """Of a field that the file already sets, to another value."""
    line, text = facts.config_lines.get(model, {}).get(field, (0, ""))
    wanted = f"{field}: {value}"
    return (Edit(f"{model}/config.pbtxt", line, text, wanted),) if text and text != wanted else ()


def instances(facts: Facts, model: str, count: int) -> tuple[Edit, ...]:
    lines = facts.config_lines.get(model)
    if lines is None or "count" in lines:
        return setting(facts, model, "count", count)
    if "instance_group" not in lines:
        return (
            in_config(model, f"instance_group [{{ count: {count} kind: KIND_{facts.catalog.configs[model].kind} }}]"),
        )
    return tuple(edit._replace(after=f"count: {count} {edit.before}") for edit in setting(facts, model, "kind", ""))
