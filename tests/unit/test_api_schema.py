"""The served schema describes the real answers, and docs/api*.md describe the schema."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
import pytest
from starlette.testclient import TestClient

from scripts import api_reference
from tensorhop_app.resources import gpu_recording
from tensorhop_app.server import create_app, reads
from tensorhop_app.settings import Settings
from tensorhop_app.structs import api

GUIDE = api_reference.PAGE.with_name("api.md").read_text()
PAGE = api_reference.PAGE.read_text()
SECTIONS = dict(section.split("\n", 1) for section in PAGE.split("\n### ")[1:])
SCHEMA_PATH = "/api/v1/openapi.json"


def first_column(text: str) -> list[str]:
    return re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| ([^|]*)\|", text, re.MULTILINE)))


def guide_section(heading: str) -> str:
    return GUIDE.split(f"\n## {heading}\n")[1].split("\n## ")[0]


@pytest.fixture(scope="module")
def client() -> Iterator[TestClient]:
    with TestClient(create_app(Settings(recordings=(gpu_recording(),))), "http://localhost") as client:
        yield client


@pytest.fixture(scope="module")
def schema(client: TestClient) -> Any:
    return client.get(SCHEMA_PATH).raise_for_status().json()


def test_the_reference_is_not_stale(schema: Any) -> None:
    assert api_reference.render(schema) == PAGE, "Run `python -m scripts.api_reference`."


def test_the_reference_has_every_object_and_key(schema: Any) -> None:
    documented = {name: first_column(text) for name, text in SECTIONS.items() if "/" not in name}
    assert documented == {name: list(part["properties"]) for name, part in schema["components"]["schemas"].items()}


def test_the_reference_gives_each_route_its_parameters_and_answer(schema: Any) -> None:
    scope = first_column(guide_section("Scope"))
    for path, operations in schema["paths"].items():
        for method, operation in operations.items():
            section = SECTIONS[f"`{method.upper()} {path}`"]
            served = [parameter["name"] for parameter in operation.get("parameters", []) if parameter["in"] == "query"]
            assert sorted(first_column(section) + scope * ("#scope)" in section)) == sorted(served), path
            if path in reads.ANSWERS:
                assert f"Answers [{reads.ANSWERS[path].__name__}]" in section, path


def test_the_guide_explains_only_keys_and_routes_that_exist(schema: Any) -> None:
    keys = {f"{name}.{key}" for name, part in schema["components"]["schemas"].items() for key in part["properties"]}
    explained = set(re.findall(r"`([A-Z]\w+\.\w+)`", GUIDE))
    assert explained and explained <= keys
    _heading, *routes = re.findall(r"^\| .*?`(\S+)`", guide_section("Routes"), re.MULTILINE)
    assert routes and {f"/api/v1/{route}" for route in routes} <= set(schema["paths"])


def test_every_reference_leads_somewhere(client: TestClient, schema: Any) -> None:
    referred = re.findall(r'"\$ref":"#/components/schemas/(\w+)"', client.get(SCHEMA_PATH).text)
    assert set(referred) == set(schema["components"]["schemas"])


@pytest.mark.parametrize("path", reads.ANSWERS)
def test_each_route_answers_with_exactly_its_declared_type(client: TestClient, path: str) -> None:
    [row] = client.get("/api/v1/traces?round_trip=true&limit=1").json()["traces"]
    body = client.get(path.format(trace_id=row["id"]), params={"model": row["model"]}).raise_for_status().content
    assert msgspec.json.encode(msgspec.json.decode(body, type=reads.ANSWERS[path])) == body


def test_the_schema_needs_the_token_and_has_no_page_that_loads_from_elsewhere() -> None:
    with TestClient(create_app(Settings(token="secret")), "http://localhost") as client:
        assert client.get(SCHEMA_PATH).status_code == 401
        client.headers["Authorization"] = "Bearer secret"
        assert [client.get(path).status_code for path in (SCHEMA_PATH, "/docs", "/redoc")] == [200, 404, 404]


def test_findings_from_a_service_of_the_release_can_be_read(client: TestClient) -> None:
    answer = client.get("/api/v1/findings").json()
    for finding in answer["findings"]:
        del finding["certainty"], finding["path"], finding["saving_is_upper_bound"]
    first = msgspec.convert(answer, api.Findings).findings[0]
    assert (first.certainty, first.path, first.saving_is_upper_bound) == (None, [], False)
