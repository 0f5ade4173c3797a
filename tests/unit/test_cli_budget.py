import pytest

from tensorhop.cli.errors import CommandError
from tensorhop_app.cli.budget import LIMITS, Budget, read_budget
from tensorhop_app.cli.check import judge
from tensorhop_app.model import api

ROUND_TRIPS, HOST_BYTES, COPY_TIME = LIMITS
CLEAN = 'max_round_trips = 0\nmax_host_bytes = "4 MiB"\n[models.detect]\nmax_copy_time = "1.5 ms"\n'


def read(tmp_path, content):
    path = tmp_path / "budget.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_budget(path)


def row(model="a", requests=10, round_trips=0, host_bytes=0, copy_ns=0):
    return api.SummaryRow(model, requests, None, round_trips, host_bytes, copy_ns)


@pytest.mark.parametrize(
    "content",
    [CLEAN, CLEAN.replace("\n", "\r\n"), "\ufeff" + CLEAN, "\n" + CLEAN.replace("\n", "\n \n\n"), CLEAN.rstrip()],
    ids=["clean", "crlf", "bom", "blank lines", "no final newline"],
)
def test_a_budget_reads_the_same_however_it_was_saved(tmp_path, content):
    expected = Budget({"max_round_trips": 0, "max_host_bytes": 4 * 2**20}, {"detect": {"max_copy_time": 1_500_000}})
    assert read(tmp_path, content) == expected


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("max_round_trip = 0", "the key max_round_trip is unknown; write max_round_trips"),
        ("[models.a]\nmax_hots_bytes = 1", "the key models.a.max_hots_bytes is unknown; write max_host_bytes"),
        ("[model.a]\nmax_round_trips = 0", "the key model is unknown; write models"),
        ("colour = 1", "the keys are max_round_trips, "),
        ("[models]\nmax_round_trips = 0", "a table such as [models.pipeline]"),
        ("max_copy_time = 5", 'max_copy_time = 5 is not an amount such as "250 us"'),
        ("max_host_bytes = 4 MiB", "'max_host_bytes = 4 MiB' is not valid TOML"),
        ("max_round_trips =\xa00", r"'max_round_trips =\xa00' is not valid TOML"),
        ('max_round_trips = """0', "the end is not valid TOML"),
        ("max_round_trips = 0\nmax_round_trips = 1", "line 2"),
        ("max_round_trips = 0".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_mistake_in_a_budget_is_named(tmp_path, content, words):
    with pytest.raises(CommandError) as error:
        read(tmp_path, content)
    assert words in str(error.value)


@pytest.mark.parametrize(
    ("limit", "given", "amount"),
    [
        (ROUND_TRIPS, "0.5", 0.5),
        (HOST_BYTES, 4096, 4096),
        (HOST_BYTES, "500 kB", 500_000),
        (HOST_BYTES, "1.5GiB", 1.5 * 2**30),
        (COPY_TIME, "250 µs", 250_000),
        (COPY_TIME, "2s", 2e9),
        (COPY_TIME, 0, 0),
    ],
)
def test_amounts(limit, given, amount):
    assert limit.parse(given) == amount


@pytest.mark.parametrize(
    "given", [-1, "-1", float("nan"), float("inf"), 10**400, True, "", "1,5 MB", "4 M", "1 ms", []]
)
def test_what_is_no_amount_is_refused(given):
    with pytest.raises(ValueError, match="is not an amount"):
        HOST_BYTES.parse(given)


@pytest.mark.parametrize(
    ("rows", "result"),
    [
        ([row(round_trips=0.3)], "passed"),
        ([row(round_trips=0.1 + 0.2)], "passed"),
        ([row(round_trips=0.301)], "broken"),
        ([row(copy_ns=None)], "unverified"),
        ([row(copy_ns=None), row("b", round_trips=1)], "broken"),
        ([row(requests=0)], "no_traffic"),
        ([], "no_traffic"),
    ],
)
def test_only_traffic_that_was_seen_and_measured_passes(rows, result):
    assert judge(Budget({"max_round_trips": 0.3, "max_copy_time": 1}), rows, []).result == result


def test_a_models_own_limit_replaces_the_general_one_and_keeps_the_others():
    budget = Budget({"max_round_trips": 0, "max_host_bytes": 5}, {"a": {"max_round_trips": 1}})
    checks = judge(budget, [row("a", round_trips=1, host_bytes=6), row("b", round_trips=1)], []).checks
    broken = [(check.model, check.budget) for check in checks if check.state == "broken"]
    assert broken == [("a", "max_host_bytes"), ("b", "max_round_trips")]


def test_a_misspelt_model_cannot_pass():
    in_file = judge(Budget({"max_round_trips": 9}, {"pipline": {"max_round_trips": 0}}), [row("pipeline")], [])
    by_flag = judge(Budget({"max_round_trips": 9}), [row("pipeline")], ["pipeline", "pipline"])
    for result in (in_file, by_flag):
        assert (result.result, result.without_traffic) == ("no_traffic", ["pipline"])
