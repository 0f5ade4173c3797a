"""Writes docs/api-reference.md from the service's OpenAPI schema: python -m scripts.api_reference"""

import json
from pathlib import Path
from typing import Any

from starlette.testclient import TestClient

from tensorhop_app.server import create_app
from tensorhop_app.settings import Settings

PAGE = Path(__file__).resolve().parent.parent / "docs" / "api-reference.md"
SCOPE = ("source", "window", "ago", "from", "to", "version")
HEAD = """# API reference

Every route and object of the [HTTP API](api.md). That page explains the keys whose names and types do not say enough.
`python -m scripts.api_reference` writes this one from `/api/v1/openapi.json`, so do not edit it.
"""
Json = dict[str, Any]


def type_of(schema: Json) -> str:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if "anyOf" in schema:
        return " or ".join(map(type_of, schema["anyOf"])).replace("integer or number", "number")
    if "enum" in schema:
        return " or ".join(f"`{value}`" for value in schema["enum"])
    if "prefixItems" in schema:
        return f"({', '.join(map(type_of, schema['prefixItems']))})"
    for key, container in (("items", "list"), ("additionalProperties", "map")):
        if key in schema:
            inner = type_of(schema[key])
            return f"{container} of ({inner})" if " or " in inner else f"{container} of {inner}"
    return schema.get("type", "any")


def parameter_row(parameter: Json) -> str:
    schema = parameter["schema"]
    default = f"`{json.dumps(schema['default'])}`" if "default" in schema else ""
    kind = type_of(schema).removesuffix(" or null")
    return f"| `{parameter['name']}` | {kind} | {'Required' if parameter['required'] else default} |"


def route_section(method: str, path: str, operation: Json) -> list[str]:
    status, response = min(operation["responses"].items())
    answer = f"status {status}"
    for media_type, content in response.get("content", {}).items():
        answer = type_of(content["schema"]) if content.get("schema") else f"`{media_type}`"
    parameters = {each["name"]: each for each in operation.get("parameters", []) if each["in"] == "query"}
    scoped = set(SCOPE) <= set(parameters)
    rows = [parameter_row(each) for name, each in parameters.items() if not (scoped and name in SCOPE)]
    lines = [f"### `{method.upper()} {path}`", "", f"Answers {answer}." + scoped * " Takes the [scope](api.md#scope)."]
    return [*lines, *(["", "| Parameter | Type | Default |", "|---|---|---|", *rows] if rows else []), ""]


def object_section(name: str, schema: Json) -> list[str]:
    description = [schema["description"], ""] if "description" in schema else []
    rows = [f"| `{key}` | {type_of(part)} |" for key, part in schema["properties"].items()]
    return [f"### {name}", "", *description, "| Key | Type |", "|---|---|", *rows, ""]


def render(schema: Json) -> str:
    lines = [HEAD, "## Routes", ""]
    for path, operations in schema["paths"].items():
        for method, operation in operations.items():
            lines += route_section(method, path, operation)
    lines += ["## Objects", ""]
    for name, part in sorted(schema["components"]["schemas"].items()):
        lines += object_section(name, part)
    return "\n".join(lines)


if __name__ == "__main__":
    with TestClient(create_app(Settings()), "http://localhost") as client:
        PAGE.write_text(render(client.get("/api/v1/openapi.json").raise_for_status().json()))
