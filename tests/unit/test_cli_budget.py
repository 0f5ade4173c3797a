import pytest

from tensorhop.cli.errors import CommandError
from tensorhop_app.cli.budget import LIMITS, Budget, read_budget
from tensorhop_app.cli.judging import judge
from tensorhop_app.structs import api
from tests.support.summaries import MS, entry, finding, work

ROUND_TRIPS, HOST_BYTES, COPY_TIME, P99, FIRST_RESPONSE, ERROR_RATE, _ = LIMITS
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
        ("max_p99 = 50", "max_p99 = 50 is not an amount such as"),
        ("max_error_rate = 5", 'max_error_rate = 5 is not an amount such as 0.01 or "1%"'),
        ('max_error_rate = "101%"', "is not an amount"),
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
        (P99, "50 ms", 50e6),
        (FIRST_RESPONSE, "0.2 s", 2e8),
        (ERROR_RATE, 0.01, 0.01),
        (ERROR_RATE, "1 %", 0.01),
        (ERROR_RATE, "100%", 1),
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


P99_50, FIRST_50, NO_ERRORS = {"max_p99": 50 * MS}, {"max_first_response": 50 * MS}, {"max_error_rate": 0}
STUCK, QUEUEING = [finding("stuck_request", "inner")], [finding("queueing", "a")]


@pytest.mark.parametrize(
    ("limits", "given", "findings", "state", "note"),
    [
        (P99_50, entry([10] * 99 + [90]), [], "passed", None),
        (P99_50, entry([10] * 98 + [90] * 2), [], "broken", None),
        (P99_50, entry([], requests=5), [], "unverified", "was timed"),
        (P99_50, entry([1] * 9, errors=9), [], "unverified", "every request failed"),
        (P99_50, entry([1] * 9, errors=3), [], "passed", "3 (33%) of its requests failed"),
        (P99_50, entry([10] * 9, open_ns=[2000 * MS]), [], "broken", None),
        (P99_50, entry([], open_ns=[2000 * MS]), [], "broken", "has ended"),
        ({"max_p99": 9000 * MS}, entry([], open_ns=[2000 * MS]), [], "unverified", "has ended"),
        (P99_50, entry([10] * 999, open_ns=[2000 * MS]), [], "passed", None),
        (P99_50, entry([10] * 999, open_ns=[2000 * MS]), STUCK, "unverified", "stuck"),
        (P99_50, entry([10] * 9), STUCK, "passed", None),
        (P99_50, entry([10] * 9, includes_queue=False), [], "unverified", "queue is not in this time"),
        (P99_50, entry([90] * 9, includes_queue=False), [], "broken", "queue is not in this time"),
        (P99_50, entry([10] * 9), QUEUEING, "passed", None),
        (FIRST_50, entry([900] * 9, first_ms=[20] * 9), [], "passed", None),
        (FIRST_50, entry([900] * 9, first_ms=[60] * 9), [], "broken", None),
        (FIRST_50, entry([900] * 9, first_ms=[20] * 9, open_ns=[2000 * MS]), [], "passed", None),
        (FIRST_50, entry([900] * 9, first_ms=[20] * 9, unanswered_ns=[2000 * MS]), [], "broken", None),
        (FIRST_50, entry([20] * 9), [], "passed", "no stream"),
        (FIRST_50, entry([60] * 9), [], "broken", "no stream"),
        (NO_ERRORS, entry([1] * 999), [], "passed", None),
        (NO_ERRORS, entry([1] * 999, errors=1), [], "broken", None),
        ({"max_error_rate": 0.07}, entry([1] * 100, errors=7), [], "passed", None),
        (NO_ERRORS, entry([1] * 9, errors=None), [], "unverified", "cannot be told"),
        (NO_ERRORS, entry([1] * 9, open_ns=[2000 * MS]), [], "passed", None),
        (NO_ERRORS, entry([1] * 9, open_ns=[2000 * MS]), STUCK, "unverified", "stuck"),
    ],
)
def test_a_time_or_a_rate_passes_only_if_it_was_measured_and_says_what_it_lacks(limits, given, findings, state, note):
    [check] = judge(Budget(limits), [given], [], [], findings).checks
    assert check.state == state
    assert check.note is None if note is None else note in check.note


@pytest.mark.parametrize(("queue_ms", "state"), [(0.3, "passed"), (0.5, "unverified")])
def test_without_the_tap_a_queue_that_triton_reports_must_fit_the_limit_too(queue_ms, state):
    """All of the wait may have fallen to one request in 100."""
    rows = [entry([10] * 9, includes_queue=False)]
    assert judge(Budget(P99_50), rows, [], [work("a", 9, 10, queue_ms=queue_ms)]).result == state
