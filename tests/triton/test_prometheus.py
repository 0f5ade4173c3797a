"""A real Prometheus, with the shipped configuration, over two services that watch two real Tritons."""

import json
import re
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import yaml

from tensorhop.cli.loopback import answers, free_port
from tensorhop.cli.process_group import ProcessGroup
from tensorhop_app.export import metrics
from tensorhop_app.totals.histogram import bucket_of
from tests.support.gpu_traffic import GpuTraffic
from tests.support.hub import Hub
from tests.support.machine import clean_environment, missing
from tests.support.plain_models import X, write_repository
from tests.support.service import Service
from tests.support.triton import Triton, require_triton
from tests.support.wait import until, until_equal

DEPLOY = Path(__file__).parents[2] / "deploy"
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/tensorhop.json").read_text())
TOKEN = "shared-token"
REQUESTS = (7, 12)


def start_prometheus(stack, folder, services):
    program = shutil.which("prometheus") or missing("needs Prometheus")
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{each.port}" for each in services]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    (folder / "tensorhop-token").write_text(TOKEN)
    shutil.copy(DEPLOY / "prometheus/alerts.yml", folder)
    address = f"127.0.0.1:{free_port()}"
    flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
    log = stack.enter_context((folder / "prometheus.log").open("wb"))
    group = ProcessGroup([program, *flags, f"--web.listen-address={address}"], clean_environment(), log)
    stack.callback(group.stop, 0)
    until(lambda: answers(f"http://{address}/-/ready"), timeout=60)
    return stack.enter_context(httpx.Client(base_url=f"http://{address}/api/v1", trust_env=False, timeout=60))


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    require_triton()
    folder = tmp_path_factory.mktemp("fleet")
    repository = write_repository(folder / "models")
    token, ports = {"TENSORHOP_TOKEN": TOKEN}, [free_port(), free_port()]
    with ExitStack() as stack:
        services = [stack.enter_context(Service(["--triton", f"http://127.0.0.1:{port}"], token)) for port in ports]
        prometheus = start_prometheus(stack, folder, services)
        instrumented = token | {"TENSORHOP_AUTO": "1", "TENSORHOP_SAMPLE": "1"}
        tritons = [
            Triton(repository, instrumented | {"TENSORHOP_URL": service.url}, port=port)
            for service, port in zip(services, ports, strict=True)
        ]
        with ThreadPoolExecutor() as pool:
            list(pool.map(stack.enter_context, tritons))
        for triton, count in zip(tritons, REQUESTS, strict=True):
            for _ in range(count):
                triton.infer("outer", X)
        yield SimpleNamespace(services=services, prometheus=prometheus)


def query(fleet, expression, by=None):
    answer = fleet.prometheus.post("/query", data={"query": expression}).json()
    assert answer["status"] == "success", (expression, answer)
    return {row["metric"].get(by): float(row["value"][1]) for row in answer["data"]["result"]}


def test_two_services_sum_to_the_requests_that_were_sent(fleet):
    total = sum(REQUESTS)
    expected = {
        'sum(tensorhop_requests_total{model="outer"})': total,
        'sum(tensorhop_requests_total{model="inner"})': total,
        'sum(tensorhop_bls_calls_total{caller="outer", callee="inner"})': total,
        'sum(tensorhop_tensor_bytes_total{model="inner", role="input", device="cpu"})': total * X["X"].nbytes,
        'sum(tensorhop_request_seconds_count{model="outer"})': total,
        "sum(tensorhop_triton_up)": 2,
        "sum(up)": 2,
    }
    for expression, value in expected.items():
        until_equal(lambda expression=expression: query(fleet, expression), {None: value})
    shares = {f"127.0.0.1:{service.port}": count for service, count in zip(fleet.services, REQUESTS, strict=True)}
    until_equal(lambda: query(fleet, 'tensorhop_requests_total{model="outer"}', by="instance"), shares)


def tap_batch(sequence):
    """Of a server on which one stream in two is refused, and another stays open."""
    times = {name: {"210": [1, 10**7]} for name in ("latency", "client_latency", "queue", "first_response")}
    counts = {"requests": 2, "from_clients": 2, "errors": 1, "client_errors": 1, "refused": 1}
    return {
        "version": 2,
        "sequence": sequence,
        "made_ns": time.time_ns(),
        "sent_ns": time.time_ns(),
        "tap": {"id": "a" * 16, "server": "tapped:8000", "state": {"state": "on"}, "probe": {"state": "waiting"}},
        "rises": {"models": {"streams": counts | times}},
        "open": [{"id": "b" * 16, "model": "streams", "state": "streaming", "age_ns": 2 * 10**9, "quiet_ns": 0}],
    }


@pytest.fixture(scope="module")
def gpu_trouble(fleet):
    """Posts, each time that it is called, what a CPU server cannot cause."""
    slow, out_of_pool = GpuTraffic("slow:8000"), GpuTraffic("full:8000", gpu_inputs=True)

    def post():
        counters, more = slow.caller.counters, slow.caller.sequence + 1
        counters.update(faults=more, dropped={"buffer_full": more})
        counters.update(unattributed_copies={"d2h": more}, unattributed_bytes={"d2h": 4096 * more})
        slow.post(fleet.services[0].http, error="it broke")
        out_of_pool.post(fleet.services[1].http)
        fleet.services[1].http.post("/api/v1/events", json=tap_batch(more)).raise_for_status()
        time.sleep(0.2)

    return post


def test_the_first_round_trip_fallback_and_loss_each_fire_their_alert(fleet, gpu_trouble):
    gpu_trouble()
    expected = {"TensorhopNewRoundTrip", "TensorhopPoolFallback", "TensorhopDroppedSpans"}
    until_equal(lambda: set(query(fleet, 'ALERTS{alertstate="firing"}', by="alertname")), expected)


def filled(expression):
    """As Grafana fills it in, with every service and model chosen."""
    return re.sub(r"\$(instance|model)", ".*", expression.replace("$__rate_interval", "1m"))


def test_every_query_of_the_dashboard_has_an_answer(fleet, gpu_trouble):
    waiting = {filled(target["expr"]) for panel in DASHBOARD["panels"] for target in panel["targets"]}
    assert len(waiting) >= 15
    deadline = time.monotonic() + 60
    while waiting and time.monotonic() < deadline:
        gpu_trouble()
        waiting = {each for each in waiting if not query(fleet, f"({each}) > 0")}
    assert waiting == set()

    for target in (target for panel in DASHBOARD["panels"] for target in panel["targets"]):
        for label in re.findall(r"\{\{(\w+)\}\}", target["legendFormat"]):
            assert None not in query(fleet, filled(target["expr"]), by=label), target
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        values = fleet.prometheus.get(f"/label/{label}/values", params={"match[]": filled(series)}).json()["data"]
        assert len(values) >= 2, variable


def test_promtool_passes_the_metrics(fleet, gpu_trouble):
    promtool = shutil.which("promtool") or missing("needs promtool")
    gpu_trouble()
    for service in fleet.services:
        until(lambda service=service: service.metric("tensorhop_copy_seconds_count"))
        done = subprocess.run([promtool, "check", "metrics"], input=service.metrics(), capture_output=True, text=True)
        assert (done.returncode, done.stdout + done.stderr) == (0, "")


QUANTILES = (0.01, 0.5, 0.99)
# 253 ms once read as 461. The others lie just above a bound, where a high quantile is furthest off.
STEADY_NS = [253 * 10**6, *(int(10 ** (bucket / 30)) + 1 for bucket in range(120, 360, 7))]
OF_A_TAP = ("latency", "client_latency", "queue", "first_response")


def test_a_quantile_of_any_latency_is_within_15_percent(fleet):
    batch = tap_batch(1)
    batch["tap"] |= {"id": "c" * 16, "server": "steady:8000"}
    times = {ns: {name: {bucket_of(ns): [100, 100 * ns]} for name in OF_A_TAP} for ns in STEADY_NS}
    batch |= {"open": [], "rises": {"models": {f"steady{ns}": {"requests": 100} | own for ns, own in times.items()}}}
    fleet.services[0].http.post("/api/v1/events", json=batch).raise_for_status()
    for name in OF_A_TAP:
        for quantile in QUANTILES:
            buckets = f'sum by (le, model) (tensorhop_{name}_seconds_bucket{{model=~"steady.*"}})'
            found = until(partial(query, fleet, f"histogram_quantile({quantile}, {buckets})", "model"))
            assert found == pytest.approx({f"steady{ns}": ns / 1e9 for ns in STEADY_NS}, rel=0.15), (name, quantile)


def test_a_quantile_of_real_requests_is_within_15_percent_of_their_times(fleet):
    until_equal(lambda: query(fleet, 'sum(tensorhop_request_seconds_count{model="inner"})'), {None: sum(REQUESTS)})
    rows = [(one, row) for one in fleet.services for row in one.get("/api/v1/traces", model="inner")["traces"]]
    spans = [span for one, row in rows for span in one.get(f"/api/v1/traces/{row['id']}")["spans"]]
    times = sorted(span["duration_ns"] / 1e9 for span in spans if span["model"] == "inner")
    for quantile in QUANTILES:
        expression = f'histogram_quantile({quantile}, sum by (le) (tensorhop_request_seconds_bucket{{model="inner"}}))'
        assert query(fleet, expression)[None] == pytest.approx(times[int(quantile * len(times))], rel=0.15)


def test_every_histogram_is_as_fine_and_keeps_its_released_bounds():
    keep = re.search(r"regex: '(.*)'", (DEPLOY.parent / "docs/metrics.md").read_text())[1]
    hub = Hub()
    for name, histogram in metrics._HISTOGRAMS.items():
        labels = {"direction": "h2d", "tensor": None} if name == "copy_seconds" else {}
        hub._history.own_timeline.add(time.time_ns(), histogram.kind("model", 200, **labels), 1, 4e6)
    for name in metrics._HISTOGRAMS:
        bounds = re.findall(rf'^tensorhop_{name}_bucket{{.*le="([^"]+)"', hub.metrics().decode(), re.MULTILINE)
        assert all(float(high) < 1.15 * float(low) for low, high in pairwise(bounds[:-1]))
        assert float(bounds[0]) <= 1e-5 and float(bounds[-2]) >= 10
        low, high = {"copy_seconds": (-5, 0), "request_seconds": (-4, 1)}.get(name, (-4, 2))
        released = {f"{10 ** (third / 3):.5g}" for third in range(3 * low, 3 * high + 1)}
        kept = {bound for bound in bounds if re.fullmatch(keep, bound)}
        assert released | {"+Inf"} <= kept and len(kept) < 30
