"""The served schema describes the real answers, and docs/api*.md describe the schema."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import pytest
from starlette.testclient import TestClient

from tensorhop_app.resources import gpu_recording
from tensorhop_app.server import create_app, reads
from tensorhop_app.settings import Settings
from tensorhop_app.structs import api

PAGE = "\n".join(page.read_text() for page in sorted((Path(__file__).parents[2] / "docs").glob("api*.md")))
SCHEMA_PATH = "/api/v1/openapi.json"
ROUTE = re.compile(r"`(GET|POST) (/[^`]*)`")
# Under each table's heading, the names in the first column.
TABLES = [
    (heading, re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| ([^|]*)\|", rows, re.MULTILINE))))
    for heading, rows in re.findall(r"^\| ([^|]*) \|.*\n\|---.*\n((?:\|.*\n)+)", PAGE, re.MULTILINE)
]


@pytest.fixture(scope="module")
def client() -> Iterator[TestClient]:
    with TestClient(create_app(Settings(recordings=(gpu_recording(),))), "http://localhost") as client:
        yield client


@pytest.fixture(scope="module")
def schema(client: TestClient) -> Any:
    return client.get(SCHEMA_PATH).raise_for_status().json()


def test_the_page_and_the_schema_have_the_same_objects_and_keys(schema: Any) -> None:
    documented = [(heading.strip("`"), sorted(keys)) for heading, keys in TABLES if heading.startswith("`")]
    served = [(name, sorted(part["properties"])) for name, part in schema["components"]["schemas"].items()]
    assert sorted(documented) == sorted(served)


def test_the_page_and_the_schema_have_the_same_routes(schema: Any) -> None:
    served = {(method.upper(), path) for path, operations in schema["paths"].items() for method in operations}
    assert set(ROUTE.findall(PAGE)) == served


def test_the_page_and_the_schema_give_each_route_the_same_parameters_and_answer(schema: Any) -> None:
    common = next(names for heading, names in TABLES if heading == "Scope parameter")
    for section in re.split(r"^## ", PAGE, flags=re.MULTILINE):
        if not (route := ROUTE.match(section)):
            continue
        operation = schema["paths"][route[2]][route[1].lower()]
        table = re.search(r"^\| Parameter \|.*\n\|---.*\n((?:\|.*\n)+)", section, re.MULTILINE)
        own = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| ([^|]*)\|", table[1], re.MULTILINE))) if table else []
        served = [parameter["name"] for parameter in operation.get("parameters", []) if parameter["in"] == "query"]
        assert sorted(own + common * ("#scope)" in section)) == sorted(served), route[2]
        if route[2] in reads.ANSWERS:
            reference = operation["responses"]["200"]["content"]["application/json"]["schema"]["$ref"]
            first_table = re.search(r"^\| `(\w+)` \|.*\n\|---", section, re.MULTILINE)
            assert first_table and reference.endswith(f"/{first_table[1]}"), route[2]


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
