"""The history: long reads from each store, and memory while pods come and go and long streams arrive."""

import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np

from benchmarks import workloads
from benchmarks.load import cpu_seconds, resident_mb
from tensorhop_app.history.archive import Archive, Delivery, Sighting
from tensorhop_app.history.clickhouse import ClickHouseStore
from tensorhop_app.history.local import LocalHistory
from tensorhop_app.history.sqlite import Store
from tensorhop_app.history.stored_sources import row_of
from tensorhop_app.structs.loads import Load
from tensorhop_app.totals import keys
from tensorhop_app.totals.key_table import KeyTable
from tensorhop_app.totals.key_text import key_hash, text_hash
from tensorhop_app.totals.period import Period
from tensorhop_app.totals.tiers import DAY_S
from tensorhop_app.views.reader import Reader
from tests.support.batches import START_NS, Clock, Stub, span, tensor
from tests.support.clickhouse import ClickHouse, running_clickhouse
from tests.support.hub import Hub, Scope
from tests.support.service import Service

DAYS, COPIES, SERVERS, PODS = 30, 14, 100, 2000


class Month:
    """The totals that the examples' GPU traffic gives in so many copies, in every period of a month."""

    def __init__(self) -> None:
        workload, hub = workloads.example_models_on_a_gpu(COPIES), Hub(clock=Clock())
        for body, _ in itertools.islice(workload.batches(), workload.models):
            hub.ingest(body)
            hub.tick()
        hub.close()
        [self._source], self.models = hub._history.own_sources(), workload.models
        self._loads: list[Load] = list(hub._history._backlog.loads)
        self.table, totals = KeyTable(), hub._history.since_start()
        cells = [(self.table.number(key), n, total) for kind in totals._by_kind for key, n, total in totals.rows(kind)]
        numbers, counts, sums = map(np.array, zip(*cells, strict=True))
        self._period = Period(numbers.astype(np.int32), np.zeros(len(cells), np.uint16), counts, sums, ("1",))
        # Late in a day, hour and minute, when a read is made of the most periods.
        self.now_s = (int(time.time()) // DAY_S + 1) * DAY_S - 2

    def deliveries(self, servers: int) -> Iterator[Delivery]:
        """Totals are the first server's. Every server has its models, loads and findings."""
        now_s, names = self.now_s, [f"pod-{number}:8000" for number in range(servers)]
        first_s = now_s - DAYS * DAY_S + 60
        ages = [(DAYS * DAY_S - 60, DAY_S), (DAY_S - 60, 3600), (3540, 600), (540, 60), (50, 10), (9, 1)]
        for at_s in sorted({at_s for age_s, step_s in ages for at_s in range(now_s - age_s, now_s + 1, step_s)}):
            yield Delivery(at_s, self.table, [(names[0], at_s, self._period)])
        rows, documents = [], {}
        for name in names:
            source = self._source.copy()
            source.name, source.first_ns, source.last_ns = name, first_s * 10**9, now_s * 10**9
            row, documents = row_of(source, with_state=servers > 1)
            rows.append(row)
        groups = [key for key in self.table.keys if isinstance(key, keys.Occurrences) and key.measure is None]
        sightings = [(name, key_hash(key), Sighting(first_s, now_s, [])) for name in names for key in groups]
        loads = [load._replace(at_s=first_s, source=name) for name in names for load in self._loads]
        yield Delivery(now_s, self.table, (), {}, rows, documents, sightings, loads)

    def write(self, store: Archive, servers: int) -> None:
        for delivery in self.deliveries(servers):
            store.deliver(delivery)
            store.flush()
            assert store.status().state == "ok", store.status().message


def _time_reads(month: Month, store: Archive, rounds: int, others_cpu: Callable[[], float] = lambda: 0.0) -> None:
    reader, scope = Reader(LocalHistory(store), lambda: month.now_s * 10**9), Scope(window=DAYS * DAY_S)
    model = month.table.keys[month.table.by_kind[keys.Requests][0]].model  # type: ignore[attr-defined]
    reads = {
        "graph": lambda: reader.graph(scope),
        "findings": lambda: reader.findings(scope),
        "timeline": lambda: reader.timeline(scope),
        "timeline of a model": lambda: reader.timeline(scope, model),
    }
    for name, read in reads.items():
        wall, cpu = [], []
        for _ in range(1 + rounds):
            began, used = time.perf_counter(), time.process_time() + others_cpu()
            msgspec.json.encode(read())
            wall.append(1000 * (time.perf_counter() - began))
            cpu.append(1000 * (time.process_time() + others_cpu() - used))
        medians = f"{statistics.median(wall[1:]):.0f} ms, with {statistics.median(cpu[1:]):.0f} ms of CPU"
        print(f"  {name}: {medians}; the first took {wall[0]:.0f} ms, with {cpu[0]:.0f}", flush=True)
    graph = reader.graph(scope)
    print(
        f"  {len(graph.nodes)} models on {len(graph.sources)} servers, {len(reader.findings(scope).findings)} findings"
    )


def _fill_in_other_servers(clickhouse: ClickHouse, database: str) -> None:
    """Each gets the first one's daily rows for a tenth of the models. A read of the fleet has rows of its own."""
    others = [text_hash(f"pod-{number}:8000") for number in range(1, SERVERS)]
    clickhouse.sql(
        f"INSERT INTO {database}.totals SELECT * EXCEPT other REPLACE (other AS source) FROM"
        f" (SELECT *, arrayJoin({others}) AS other FROM {database}.totals WHERE source != 0 AND length_s = {DAY_S})"
        " WHERE model % 10 = other % 10"
    )
    # What ClickHouse does by itself within minutes, and what would otherwise run beside the reads.
    clickhouse.sql(f"OPTIMIZE TABLE {database}.totals FINAL")
    print(f"  {int(clickhouse.sql(f'SELECT count() FROM {database}.totals')):,} rows")


def reads(rounds: int) -> None:
    month = Month()
    print(f"{DAYS} days of {month.models} models, with {len(month.table.keys):,} totals in every period")
    with tempfile.TemporaryDirectory() as folder, closing(Store(Path(folder), DAY_S, 256 * 2**20)) as store:
        month.write(store, 1)
        print("SQLite")
        _time_reads(month, store, rounds)
    with running_clickhouse() as clickhouse:
        url = clickhouse.new_database()
        with closing(ClickHouseStore(url, None, DAY_S)) as fleet:
            month.write(fleet, SERVERS)
            print("ClickHouse (chDB, whose CPU is included)")
            _fill_in_other_servers(clickhouse, url.rpartition("/")[2])
            _time_reads(month, fleet, rounds, lambda: cpu_seconds(clickhouse.pid))


def memory() -> None:
    """Each pod has ten models of ten tensors, and says goodbye. Each stream has 1,000 responses of differing size."""
    tensors = [tensor(f"t{number}", "input", shape=[size]) for number in range(10) for size in (1, 2, 3)]
    responses = [tensor("TEXT", "output", shape=(size,)) for size in range(1, 1001)]
    with tempfile.TemporaryDirectory() as folder, Service(data_dir=Path(folder)) as service:

        def post(stub: Stub, *spans: dict[str, object], last: bool = False) -> None:
            batch = stub.batch(*spans, sent_ns=START_NS + 10**7, last=last)
            service.http.post("/api/v1/events", content=batch).raise_for_status()

        def pod(number: int) -> None:
            for model in range(10):
                post(Stub(f"model{model}", f"pod-{number}:8000"), span(0, 1 + number % 5, tensors), last=True)

        streamer = Stub("streamer")
        for name, step in (("pods", pod), ("streams", lambda _: post(streamer, span(0, 1, responses, responses=1000)))):
            sizes = []
            for number in range(1, PODS + 1):
                step(number)
                if number % (PODS // 4) == 0:
                    service.get("/api/v1/graph")
                    sizes.append(f"{resident_mb(service.pid):.0f}")
            print(f"MB after each {PODS // 4} of {PODS:,} {name}: {', '.join(sizes)}", flush=True)
        time.sleep(2)
        graph = service.get("/api/v1/graph")
        requests, names = sum(node["requests"] for node in graph["nodes"]), {one["name"] for one in graph["sources"]}
        print(f"  at most {resident_mb(service.pid, 'VmHWM'):.0f} MB; {requests:,} of {11 * PODS:,} requests counted")
        print(f"  {len(names):,} servers, {'some' if 'other' in names else 'none'} folded into `other`")


def run(rounds: int) -> None:
    reads(rounds)
    memory()
