"""Steady traffic as a tap would report it, from what each request costs. It needs no machine with those limits."""

from tests.support.tap_batches import Tapped

SECOND_NS = 10**9


def station(
    rate, work_ms, instances=1, queue_ms=0, blocked_ms=0, clients=0, cpu_ms=0, core_wait_ms=0, calls=None, **more
):
    """`clients` call it directly, each with a request open. An ensemble has no `instances`, and a `latency_ms`."""
    return {**locals(), "latency_ms": queue_ms + work_ms + blocked_ms, **more}


class Loaded(Tapped):
    def __init__(self, **configs):
        super().__init__(**{name: {"backend": "python", "instances": 1, **own} for name, own in configs.items()})

    def serve(self, seconds=12, cores=8, others=0, gpu=None, free_bytes=None, frontend_ms=0, **stations):
        """`others` are the cores that other programs take."""
        models, occupancy, calls, processes = {}, {}, [], {"": {"pid": 1}}
        for name, one in stations.items():
            rate, is_entry = one["rate"], bool(one["clients"])

            def total(ms, rate=rate):
                return round(rate * ms * 1e6)

            latency = {"200": [rate, total(one["latency_ms"])]}
            models[name] = {"requests": rate, "latency": latency, "compute": latency}
            models[name] |= {"queue": {"200": [rate, total(one["queue_ms"])]}, **one.get("rises", {})}
            client_latency = {"200": [rate, total(one["latency_ms"] + frontend_ms)]}
            models[name] |= {"from_clients": rate, "client_latency": client_latency} if is_entry else {}
            occupancy[name] = {
                "loaded_ns": one["instances"] * SECOND_NS,
                "busy_ns": total(one["work_ms"] + one["blocked_ms"]) // one.get("batch", 1),
                "blocked_ns": total(one["blocked_ms"]),
                "clients_ns": total(one["latency_ms"]) * is_entry,
                "active_ns": SECOND_NS,
                "instances": one["instances"],
                "clients": one["clients"],
            }
            calls += [[name, callee, count] for callee, count in (one["calls"] or {}).items()]
            owner = name if self._configs[name]["backend"] == "python" else ""
            processes[owner] = {
                "pid": 2,
                "model": owner,
                "memory_bytes": 2**30,
                "cpu_ns": total(one["cpu_ms"]),
                "core_wait_ns": total(one["core_wait_ms"]),
            }
        idle_ns = max(0, round((cores - others) * SECOND_NS) - sum(one.get("cpu_ns", 0) for one in processes.values()))
        usage = {"elapsed_ns": SECOND_NS, "cores": cores, "idle_ns": idle_ns, "processes": list(processes.values())}
        usage["gpus"] = [] if gpu is None else [{"number": 0, "busy": gpu, "memory_bytes": 1, "total_bytes": 100}]
        lines = {
            name: {"instance_group": [0, ""], "count": [5, f"count: {one['instances']}"]}
            for name, one in stations.items()
        }
        for _ in range(seconds):
            self.send(
                rises={"models": models, "calls": calls},
                occupancy=occupancy,
                usage=usage,
                config_lines=lines,
                health={"free_bytes": free_bytes},
            )
        return self

    def rest(self, seconds):
        for _ in range(0, seconds, 5):
            self.send(config_lines={})
            self.wait(4)
