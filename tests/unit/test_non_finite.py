"""Where NaN arose, in ensembles whose tensors were not all seen."""

import pytest

from tests.support.hub import Scope
from tests.support.tap_batches import Tapped, at, served

KINDS = {
    "finite": {"values": "finite"},
    "partly": {"values": "finite", "partly": True},
    "nan": {"values": "nan", "non_finite": 1},
    "infinite": {"values": "infinite", "non_finite": 1},
    "gpu": {"device": "gpu:0"},
    "labels": {"dtype": "INT64"},
}
STEPS = [{"model": name, "inputs": {"X": given}, "outputs": {"Y": made}} for name, given, made in ("aXP", "bPQ", "cQY")]


def request(kinds):
    """The kinds are those of the client's input, of each step's output, and of the answer if that differs."""

    def both(taken, given, ms):
        plain = {"dtype": "FP32", "shape": [4], "bytes": 16, "device": "cpu"}
        ends = ("X", "input", taken, ms[0]), ("Y", "output", given, ms[1])
        return [
            {"name": name, "role": role, "at_ns": at(when), **plain, **KINDS[kind]} for name, role, kind, when in ends
        ]

    root = served("chain", 0, 3, execution=None, has_steps=True, tensors=both(kinds[0], kinds[-1], (0, 3)))
    steps = [
        served(name, n, n + 1, parent=root, step=True, tensors=both(*kinds[n : n + 2], (n, n + 1)))
        for n, name in enumerate("abc")
    ]
    return [root, *steps]


def serving(*trees):
    tapped = Tapped(chain={"backend": "ensemble", "steps": STEPS}, a={}, b={}, c={})
    tapped.send(*trees)
    tapped.send(rises={"models": {"chain": {"from_clients": len(trees)}}})
    return tapped


def run(*requests):
    tapped = serving(*(request(kinds.split()) for kinds in requests))
    return tapped.findings("non_finite"), tapped.hub.summary(Scope())["models"][0]


@pytest.mark.parametrize(
    ("kinds", "model", "severity", "words", "gated"),
    [
        ("finite finite nan nan", "b", "critical", "although its inputs have none", 1),
        ("finite gpu gpu nan", "c", "critical", "there or in a, b, whose", 1),
        ("finite gpu gpu gpu nan", "c", "critical", "there or in a, b, whose", 1),
        ("finite finite gpu nan", "c", "critical", "there or in b, whose", 1),
        ("gpu gpu gpu nan", "c", "critical", "there or in the client, a, b, whose", 1),
        ("finite nan gpu nan", "a", "critical", "although its inputs have none", 1),
        ("finite infinite nan nan", "a", "critical", "gives infinities", 1),
        ("finite finite nan labels", "b", "warning", "has no floats", 1),
        ("finite finite nan finite", "b", "info", "a later step may be dealing", 0),
    ],
)
def test_the_step_or_the_stretch(kinds, model, severity, words, gated):
    (found,), row = run(kinds)
    assert (found["model"], found["severity"], row["non_finite"]) == (model, severity, gated)
    assert words in found["summary"]


@pytest.mark.parametrize("kinds", ["finite infinite finite finite", "nan nan nan nan", "finite gpu gpu gpu finite"])
def test_no_step_is_to_blame(kinds):
    assert run(kinds)[0] == []


def test_one_request_that_was_read_in_full_settles_the_stretch_of_the_others():
    (found,), _ = run(*["finite partly nan nan"] * 3, "finite nan nan nan")
    assert (found["model"], found["count"], found["share"]) == ("a", 4, 1)


def test_an_input_that_was_read_in_full_clears_the_client_of_a_stretch_on_a_gpu():
    (found,), _ = run(*["partly gpu gpu gpu nan"] * 3, "finite gpu gpu gpu nan")
    assert (found["count"], found["share"]) == (4, 1) and "there or in a, b, whose" in found["summary"]


def test_an_answer_on_a_gpu_is_not_known_to_be_finite():
    _, row = run("finite finite finite gpu")
    assert (row["non_finite"], row["unchecked"]) == (None, 1)


@pytest.mark.parametrize(("kind", "level"), [("nan", "info"), ("finite", "ok")])
def test_a_clients_own_nan_in_its_answers_is_not_called_healthy(kind, level):
    verdict = serving(request(["nan", kind, kind, kind])).verdict()
    assert verdict["level"] == level and ("what the clients send" in verdict["text"]) == (kind == "nan")


@pytest.mark.parametrize(("answers", "share"), [(1, 1), (0, None)])
def test_a_request_that_failed_has_no_finite_answer(answers, share):
    failed = [[served("chain", 0, 3, execution=None, has_steps=True, error="No.")] for _ in range(3)]
    tapped = serving(*failed, *[request(["finite", "nan", "nan", "nan"])] * answers)
    assert tapped.hub.summary(Scope())["models"][0]["non_finite"] == share


def test_the_clients_are_not_suspected_where_a_step_is_named():
    removed, answered = ("finite finite nan finite", "finite finite nan nan")
    verdict = serving(*(request(kinds.split()) for kinds in [removed] * 9 + [answered])).verdict()
    assert verdict["level"] != "ok" and "what the clients send" not in verdict["text"]
