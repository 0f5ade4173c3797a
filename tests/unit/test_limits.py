"""A pipeline's bottleneck and the advice on it, on machines and under loads that a test cannot have."""

import pytest

from tensorhop_app.capacity.account import Station
from tensorhop_app.structs.wire import Config
from tests.support.batches import Stub, call, hub_with, span, tensor
from tests.support.hub import Scope
from tests.support.loads import Loaded, station
from tests.support.tap_batches import Tapped, at, served, still_open

ON_GPU = {"backend": "tensorrt", "kind": "GPU"}


def pipeline(loaded, model="a", **scope):
    return next(row for row in loaded.hub.pipelines(Scope(**scope))["pipelines"] if row["model"] == model)


def bottleneck(loaded, model="a"):
    found = pipeline(loaded, model)["bottleneck"]
    return found and (found["model"], found["limit"], round(found["max_rate"]))


def counts(finding):
    return {edit["file"].partition("/")[0]: edit["after"] for edit in finding["edits"]}


def ensemble(*models):
    steps = [
        {"model": model, "inputs": {"X": f"T{n}"}, "outputs": {"Y": f"T{n + 1}"}} for n, model in enumerate(models)
    ]
    return {"backend": "ensemble", "steps": steps}


def test_instances_are_advised_only_as_far_as_there_are_cores_for_them():
    def advice(cores, **more):
        loaded = Loaded(a={}).serve(cores=cores, **more, a=station(10, 100, queue_ms=700, clients=8, cpu_ms=100))
        (finding,) = loaded.findings()
        return bottleneck(loaded)[1], counts(finding), round(finding["predicted_rate"] or 0), finding["advice"][:19]

    assert advice(64) == ("instances", {"a": "count: 8"}, 80, "In the instance_gro")
    assert advice(4)[1:3] == advice(6, others=2)[1:3] == ({"a": "count: 4"}, 40)
    assert advice(64, free_bytes=4 * 2**30)[1] == {"a": "count: 3"}
    assert advice(1) == ("cpu", {}, 0, "No change of config")


@pytest.mark.parametrize("backend", ["onnxruntime", "python"])
@pytest.mark.parametrize(("rate", "cpu_ms"), [(9, 42), (49, 26), (120, 14)])
def test_threads_that_spin_between_requests_do_not_lower_the_ceiling(backend, rate, cpu_ms):
    loaded = Loaded(a={"backend": backend}).serve(cores=2, a=station(rate, 5.7, clients=1, cpu_ms=cpu_ms))
    assert bottleneck(loaded)[2] == pytest.approx(175, rel=0.05)
    assert "allows at least" in pipeline(loaded)["headroom"] and pipeline(loaded)["bottleneck"]["is_floor"]


def test_cpu_time_in_the_frontend_or_after_execute_is_not_taken_for_spinning():
    parsed = station(10, 1, clients=1, cpu_ms=50)
    loaded = Loaded(a={"backend": "onnxruntime"}).serve(cores=2, frontend_ms=49, a=parsed)
    assert bottleneck(loaded) == ("a", "cpu", 40)
    assert bottleneck(Loaded(a={"decoupled": True}).serve(cores=2, a=parsed)) == ("a", "cpu", 40)


def test_spinning_that_takes_cores_from_a_waiting_step_counts():
    loaded = Loaded(a=ensemble("decode", "net"), decode={"instances": 2}, net={"backend": "onnxruntime"}).serve(
        cores=2,
        a=station(62, 0, 0, clients=8, latency_ms=129),
        decode=station(62, 32, 2, queue_ms=95, cpu_ms=20, core_wait_ms=12),
        net=station(62, 2, cpu_ms=12),
    )
    assert bottleneck(loaded) == ("decode", "cpu", 62)


def test_a_full_gpu_gets_no_more_instances_and_an_idle_one_is_named():
    full = Loaded(a=ON_GPU).serve(gpu=0.97, a=station(10, 100, queue_ms=300, clients=4))
    assert bottleneck(full) == ("a", "gpu", 10) and full.findings()[0]["edits"] == []
    idle = Loaded(a=ensemble("decode", "net"), decode={}, net=ON_GPU).serve(
        gpu=0.2,
        a=station(10, 0, 0, clients=4, latency_ms=400),
        decode=station(10, 100, queue_ms=280, cpu_ms=100),
        net=station(10, 20),
    )
    assert bottleneck(idle) == ("decode", "instances", 10) and counts(idle.findings()[0]) == {"decode": "count: 4"}
    assert "The GPU is idle for 80% of the time" in pipeline(idle)["headroom"]


@pytest.mark.parametrize(("core_wait_ms", "rule"), [(98, "oversubscribed"), (34, "queueing")])
def test_thread_pools_that_exceed_the_cores_are_told_from_instances_that_do(core_wait_ms, rule):
    busy = station(59, 68, 4, queue_ms=68, clients=8, cpu_ms=33, core_wait_ms=core_wait_ms)
    (finding,) = Loaded(a={"backend": "onnxruntime", "instances": 4}).serve(cores=2, a=busy).findings()
    threads = ['parameters { key: "intra_op_thread_count" value: { string_value: "1" } }']
    assert (finding["rule"], list(counts(finding).values())) == (rule, threads * (rule == "oversubscribed"))


@pytest.mark.parametrize(("core_wait_ms", "is_named"), [(25, False), (1, True)])
def test_a_step_that_waits_for_full_cores_is_not_said_to_be_the_next_limit(core_wait_ms, is_named):
    loaded = Loaded(a=ensemble("decode", "net"), decode={}, net={"instances": 4}).serve(
        cores=2,
        a=station(20, 0, 0, clients=6, latency_ms=300),
        decode=station(20, 35, cpu_ms=10, core_wait_ms=core_wait_ms),
        net=station(20, 199, 4, queue_ms=66, cpu_ms=89, core_wait_ms=110),
    )
    assert bottleneck(loaded)[:2] == ("net", "cpu") and ("`decode` is next" in pipeline(loaded)["headroom"]) == is_named


@pytest.mark.parametrize(("instances", "blamed", "edited"), [(1, "b", {"a", "b"}), (4, "a", {"a"})])
def test_a_blocked_caller_passes_the_blame_on_unless_its_callee_has_room(instances, blamed, edited):
    loaded = Loaded(a={}, b={"instances": instances}).serve(
        a=station(10, 5, blocked_ms=95, queue_ms=300, clients=4, calls={"b": 10}), b=station(10, 94, instances)
    )
    (finding,) = loaded.findings()
    assert (finding["model"], set(counts(finding)), round(finding["predicted_rate"])) == (blamed, edited, 40)


def test_a_decoupled_caller_waits_for_its_callee_although_it_holds_no_instance():
    loaded = Loaded(a={"decoupled": True}, b={}).serve(
        a=station(10, 1, clients=4, calls={"b": 10}, latency_ms=400), b=station(10, 99, queue_ms=300)
    )
    (finding,) = loaded.findings()
    assert (counts(finding), round(finding["predicted_rate"])) == ({"b": "count: 4"}, 40)


def test_a_pipeline_has_only_what_others_leave_of_a_shared_model():
    loaded = Loaded(a=ensemble("s"), b=ensemble("s"), s={}).serve(
        a=station(10, 0, 0, clients=1, latency_ms=10), b=station(50, 0, 0, clients=1, latency_ms=10), s=station(60, 10)
    )
    assert [bottleneck(loaded, model) for model in "ab"] == [("s", "instances", 50), ("s", "instances", 90)]
    assert loaded.findings() == []


def test_the_ceiling_of_a_batching_model_is_that_of_full_batches():
    batches = {"batch_sizes": {"1": 20, "2": 10}, "batch_ns": {"1": 20 * 11 * 10**6, "2": 10 * 12 * 10**6}}
    light = station(40, 8.5, clients=2, rises=batches)
    loaded = Loaded(a={"max_batch_size": 10, "dynamic_batching": True}).serve(a=light)
    assert bottleneck(loaded) == ("a", "instances", 10 * 1000 / 20)


@pytest.mark.parametrize(("size", "rules"), [(3, []), (None, []), (8, ["queueing"])])
def test_a_wait_for_the_running_batch_is_a_queue_only_if_batches_are_full(size, rules):
    batches = {"batch_sizes": {str(size): 50}} if size else {}
    busy = station(50 * (size or 3), 20, queue_ms=20, clients=2 * (size or 3), batch=size or 3, rises=batches)
    loaded = Loaded(a={"max_batch_size": 8, "dynamic_batching": True}).serve(a=busy)
    assert [finding["rule"] for finding in loaded.findings()] == rules


@pytest.mark.parametrize(
    ("open_requests", "rate", "count"),
    [(range(5, 125, 10), 20, 3), ([2, 9, 4, 12, 3, 7] * 2, 10, 2), ([2, 4, 6, *[8] * 12], 80, 8)],
)
def test_clients_that_wait_for_no_answer_gain_no_more_than_their_own_rate(open_requests, rate, count):
    loaded = Loaded(a={})
    for number in open_requests:
        loaded.serve(1, a=station(10, 100, queue_ms=100 * number - 100, clients=number))
    (finding,) = loaded.findings()
    assert (finding["predicted_rate"], counts(finding)) == (pytest.approx(rate, rel=0.05), {"a": f"count: {count}"})


@pytest.mark.parametrize(("delay_us", "has_queue"), [(1000, False), (100, True)])
def test_a_wait_that_the_batchers_delay_explains_is_no_queue(delay_us, has_queue):
    config = Config(max_batch_size=8, dynamic_batching=True, queue_delay_us=delay_us)
    assert Station(config, 1700, 1, work=0.00025, queue=0.001, latency=0.0022, behind=0.9).has_queue == has_queue


def test_no_rate_is_predicted_for_clients_that_a_full_queue_refuses():
    loaded = Loaded(a={})
    loaded.send([served("a", 0, 1, execution=None, refused=True, error="Exceeds maximum queue size")])
    loaded.serve(a=station(10, 100, queue_ms=100, clients=2, rises={"requests": 50, "errors": 40, "refused": 40}))
    (finding,) = (one for one in loaded.findings() if one["rule"] == "queueing")
    assert (counts(finding), finding["predicted_rate"]) == ({"a": "count: 2"}, None)
    assert "allows about 20 requests a second" in finding["advice"] and "refuses 80%" in finding["advice"]


def test_no_ceiling_is_given_for_work_that_goes_on_outside_execute():
    streams = Loaded(a={"decoupled": True}).serve(a=station(20, 10, clients=8, latency_ms=400))
    assert bottleneck(streams) is None


@pytest.mark.parametrize(("rate", "clients", "level"), [(20, 8, "info"), (2, 1, "ok")])
def test_an_engine_that_may_queue_inside_itself_is_neither_healthy_nor_idle(rate, clients, level):
    loaded = Loaded(a={"decoupled": True}).serve(a=station(rate, 1, clients=clients, latency_ms=400))
    loaded.send([served("a", 0, 10)])
    said = [
        "A queue inside it cannot be seen" in (text or "")
        for text in (loaded.verdict()["text"], pipeline(loaded)["headroom"])
    ]
    assert loaded.verdict()["level"] == level and said == [clients > 1] * 2
    assert 'tensorhop_busy{model="a"}' not in loaded.hub.metrics().decode()
    assert [node["busy"] for node in loaded.hub.graph(Scope())["nodes"]] == [None]


def test_an_edit_that_is_in_the_file_already_is_not_printed():
    loaded = Loaded(a={}).serve(a=station(10, 100, queue_ms=300, clients=4))
    loaded.send(config_lines={"a": {"instance_group": [0, ""], "count": [5, "count: 4"]}})
    (finding,) = loaded.findings()
    assert "`count: 4`" in finding["advice"] and finding["edits"] == []


def with_four_instances():
    loaded = Loaded(a={}).serve(a=station(10, 100, queue_ms=300, clients=4))
    loaded.rest(5)
    loaded._configs["a"]["instances"] = 4
    return loaded


def test_advice_that_was_followed_is_not_multiplied_by_the_new_count():
    (finding,) = with_four_instances().serve(a=station(0, 0, 4)).findings()
    assert (finding["edits"], finding["predicted_rate"]) == ([], None) and "has changed since" in finding["advice"]


@pytest.mark.parametrize(
    ("after", "advised"),
    [
        (station(10, 400, 4, clients=4), {}),
        (station(10, 400, 4, queue_ms=400, clients=8), {}),
        (station(40, 100, 4, queue_ms=100, clients=8), {"a": "count: 8"}),
        (station(10, 400, 4, queue_ms=400, clients=8, cpu_ms=300), {"a": "count: 8"}),
    ],
    ids=["a_lock", "a_lock_and_more_clients", "more_clients", "more_to_compute"],
)
def test_instances_that_did_not_help_are_not_advised_again(after, advised):
    (finding,) = with_four_instances().serve(a=after).findings()
    assert (finding["state"], counts(finding)) == ("active", advised)
    assert ("have not helped" in finding["advice"]) == (not advised)


def test_saturation_shows_in_a_long_window_and_ends_only_with_a_higher_ceiling():
    loaded = Loaded(a={}).serve(a=station(10, 100, queue_ms=300, clients=4))
    loaded.rest(600)
    assert loaded.verdict()["level"] == "warning" and "a, which is the bottleneck" in loaded.verdict()["text"]
    loaded.serve(a=station(10, 100, clients=1))
    assert [finding["state"] for finding in loaded.findings()] == ["active"]
    loaded.rest(5)
    loaded._configs["a"]["instances"] = 4
    loaded.serve(a=station(40, 100, 4, clients=4)).send([served("a", 0, 10)])
    assert [finding["state"] for finding in loaded.findings()] == ["resolved"]
    assert loaded.verdict()["level"] == "info" and "100% busy" in loaded.verdict()["text"]
    assert 'tensorhop_busy{model="a"} 0.9' in loaded.hub.metrics().decode()


def compared(loaded, before, after):
    scopes = []
    for stations in before, after:
        loaded.rest(5)
        since_s = loaded.clock.now_ns // 10**9
        scopes.append(Scope(since=since_s, until=loaded.serve(**stations).clock.now_ns // 10**9))
    found = loaded.hub.compare(*scopes)
    outcomes = [name for name in ("fixed", "new", "remaining", "not_exercised") if found[name]]
    return found["verdict"]["level"], outcomes, found["verdict"]["text"]


def test_a_comparison_tells_less_load_from_more_room_and_a_fix_from_a_wait_that_moved():
    crowded = {"a": station(10, 100, queue_ms=300, clients=4)}
    level, outcomes, text = compared(Loaded(a={}), crowded, {"a": station(10, 100, clients=1)})
    assert (level, outcomes) == ("unknown", ["not_exercised"]) and "the load differs" in text
    for rate, clients in (40, 4), (10, 1):
        roomy = {"a": station(rate, 100, 4, clients=clients)}
        assert compared(Loaded(a={"instances": 4}), crowded, roomy)[:2] == ("better", ["fixed"])
    at_caller = {"a": station(10, 50, blocked_ms=50, queue_ms=300, clients=4, calls={"b": 10}), "b": station(10, 50)}
    at_callee = {"a": station(10, 1, 4, blocked_ms=399, clients=4, calls={"b": 10}), "b": station(10, 99, queue_ms=300)}
    assert compared(Loaded(a={"instances": 4}, b={}), at_caller, at_callee)[:2] == ("same", ["new", "remaining"])


def test_a_comparison_says_when_its_sides_overlap():
    loaded = Loaded(a={}).serve(30, a=station(10, 10, clients=1))
    texts = [loaded.hub.compare(Scope(window=10, ago=ago), Scope(window=10))["verdict"]["text"] for ago in (0, 5, 10)]
    assert "same traffic" in texts[0] and "overlap for 5 s" in texts[1] and texts[2].startswith("No change")


@pytest.mark.parametrize(("hangs_on", "outcome"), [(True, "remaining"), (False, "fixed")])
def test_a_hang_is_compared_across_windows(hangs_on, outcome):
    tapped = Tapped(model={})
    for second in range(60):
        hanging = [still_open("model", "running", 25 + second)] * (hangs_on or second < 28)
        done = {"requests": 1, "from_clients": 1, "compute": {"200": [1, 10**7]}, "client_latency": {"200": [1, 10**7]}}
        tapped.send(rises={"models": {"model": done}}, open=hanging, open_count=len(hanging))
    found = tapped.hub.compare(Scope(window=25, ago=32), Scope(window=25))
    assert [name for name in ("fixed", "new", "remaining") if found[name]] == [outcome]
    assert "stuck" in found["verdict"]["text"] and found["verdict"]["level"] != "worse"


def test_a_hang_is_critical_although_the_window_holds_no_finished_request():
    tapped = Tapped(model={})
    tapped.send(*([served("model", 0, 1)] for _ in range(100)))
    tapped.wait(100)
    tapped.send(open=[still_open("model", "running", 90)], open_count=1)
    assert [found["severity"] for found in tapped.hub.findings(Scope(window=60))["findings"]] == ["critical"]


@pytest.mark.parametrize(
    ("let_go", "queued", "severity"), [(False, 0, "info"), (True, 0, "critical"), (False, 1, "critical")]
)
def test_a_quiet_stream_is_stuck_only_if_it_cannot_answer_or_holds_others_up(let_go, queued, severity):
    tapped = Tapped(model={"decoupled": True})
    waiting = [
        still_open("model", "streaming", 90, responses=2, let_go=let_go),
        *[still_open("model", "queued", 60)] * queued,
    ]
    tapped.send(open=waiting, open_count=len(waiting))
    assert [found["severity"] for found in tapped.findings()] == [severity]


@pytest.mark.parametrize("has_ended", [True, False])
def test_a_stream_whose_caller_has_ended_points_at_that_caller(has_ended):
    tapped, caller = Tapped(caller={}, model={"decoupled": True}), still_open("caller", "running", 90)
    waiting = [*[caller] * (not has_ended), still_open("model", "streaming", 90, caller, responses=2, let_go=True)]
    tapped.send(open=waiting, open_count=len(waiting))
    (found,) = tapped.findings("stuck_request")
    assert ("called it has ended" in found["summary"]) == ("caller's findings" in found["fix"]) == has_ended


def test_a_quiet_stream_is_stuck_where_many_others_ended_without_such_a_pause():
    tapped, pace = Tapped(model={"decoupled": True}), {"responses": 3, "response_ns": [at(1), at(2), at(3)]}
    tapped.send(*([served("model", 0, 3, first_response_ns=at(1), **pace)] for _ in range(20)))
    tapped.send(open=[still_open("model", "streaming", 90, responses=2)], open_count=1)
    assert [found["severity"] for found in tapped.findings()] == ["critical"]


def test_the_slow_step_leads_a_harmless_wrong_shape():
    config = {"outputs": [{"name": "Y", "dtype": "FP32", "dims": [4]}]}
    top, slow, other, batches = Stub("top"), Stub("slow"), Stub("other", config=config), []
    for _ in range(5):
        calls = [call("slow", 1, 1042), call("other", 1042, 1400), call("other", 1400, 1760)]
        outer = span(0, 1761, calls=calls)
        batches += [top.batch(outer), slow.batch(span(1, 1041, parent=outer, call=calls[0]))]
        for made, start in zip(calls[1:], (1042, 1400), strict=True):
            batches.append(
                other.batch(span(start, start + 357, [tensor("Y", "output", shape=(5,))], parent=outer, call=made))
            )
    answer = hub_with(*batches).findings(Scope())
    assert [(found["rule"], found["model"]) for found in answer["findings"]] == [
        ("slow_python", "slow"),
        ("output_mismatch", "other"),
    ]
    assert answer["verdict"]["level"] == "warning" and "start with slow" in answer["verdict"]["text"]


@pytest.mark.parametrize(("limited", "rules"), [(True, ["scheduler_wait"]), (False, [])])
def test_a_wait_at_a_free_instance_is_the_rate_limiters_only_where_there_is_one(limited, rules):
    tapped = Tapped(model={"rate_limited": limited})
    tapped.send(*([served("model", 0, 200, 100)] for _ in range(10)))
    assert [found["rule"] for found in tapped.findings()] == rules


@pytest.mark.parametrize(("clients", "count"), [(2, 2), (4, 4), (100, 4)])
def test_sequences_that_wait_get_a_slot_each(clients, count):
    loaded = Loaded(a={"sequence_batching": True}).serve(a=station(10, 10, queue_ms=300, clients=clients))
    loaded.send(*([served("a", 0, 510, 500)] for _ in range(10)), config_lines={"a": {"count": [5, "count: 1"]}})
    assert counts(loaded.findings("scheduler_wait")[0]) == {"a": f"count: {count}"}
    loaded._configs["a"]["instances"] = count
    loaded.send(config_lines={"a": {"count": [5, f"count: {count}"]}})
    (followed,) = loaded.findings("scheduler_wait")
    assert followed["edits"] == [] and "of which it had 1" in followed["summary"]


@pytest.mark.parametrize(("rate", "regressions"), [(20, 0), (10, 1)])
def test_instances_that_are_each_slower_are_a_regression_only_if_they_serve_no_more(rate, regressions):
    loaded = Loaded(a={})
    for instances, own_rate in (1, 10), (4, rate):
        work_ms = 1000 * instances // own_rate
        loaded._configs["a"]["instances"] = instances
        loaded.serve(a=station(own_rate, work_ms, instances, queue_ms=4000 // own_rate - work_ms, clients=4))
        loaded.send(*([served("a", 0, work_ms)] for _ in range(40)))
        loaded.rest(5)
    assert len(loaded.findings("regression")) == regressions


def test_a_failed_load_is_a_finding_and_a_failed_reload_a_lesser_one():
    tapped = Tapped(model={})
    tapped.send(failed={"model": "no such field", "steps": "whose required version 0 is not loaded"})
    found = [(one["model"], one["severity"], one["cause"]) for one in tapped.findings("failed_load")]
    assert found == [("steps", "critical", "load"), ("model", "warning", "reload")]
    assert "model_version" in tapped.findings()[0]["fix"]


def test_the_queue_behind_a_dead_stub_is_no_lack_of_instances():
    loaded = Loaded(a={}).serve(a=station(1, 1000, queue_ms=3000, clients=4))
    assert [finding["rule"] for finding in loaded.findings()] == ["queueing"]
    loaded.send(health={"dead": [{"pid": 2, "model": "a", "instance": "a_0", "at_ns": at(0), "status": 11}]})
    assert [finding["rule"] for finding in loaded.findings()] == ["crashed"] and pipeline(loaded)["headroom"] is None


@pytest.mark.parametrize(("open_s", "expected"), [(2, ("a", "instances", 20)), (90, None)])
def test_a_stuck_model_has_no_ceiling(open_s, expected):
    loaded = Loaded(a={}).serve(a=station(10, 50, clients=1))
    loaded.send(open=[still_open("a", "running", open_s)], open_count=1)
    assert bottleneck(loaded) == expected
