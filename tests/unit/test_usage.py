"""The collector's readings of the machine, against what the kernel tells this process itself."""

import os
import resource
import time

import pytest

from tensorhop.collector import cores
from tensorhop.collector.family import Family
from tensorhop.collector.usage import Usage
from tests.support.tap_batches import Tapped
from tests.support.wait import until


def test_cpu_time_and_memory_are_the_kernels():
    usage = Usage(os.getpid(), Family(os.getpid()))
    assert usage.take() is None
    began_ns = time.process_time_ns()
    while time.process_time_ns() - began_ns < 200_000_000:
        pass
    found = until(usage.take)
    own = found["processes"][0]
    assert own["cpu_ns"] == pytest.approx(time.process_time_ns() - began_ns, abs=40_000_000)
    assert 2**20 < own["memory_bytes"] <= 1.05 * 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert 0 < found["cores"] <= len(os.sched_getaffinity(0))


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/pod/box", {"pod/box/cpu.max": "max 100000", "pod/cpu.max": "50000 100000"}, 0.5),
        ("4:cpu,cpuacct:/docker/1f", {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ("4:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, float("inf")),
    ],
)
def test_a_quota_is_the_least_of_any_group_above_the_process(tmp_path, monkeypatch, groups, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "read_entry", lambda *_: groups)
    assert cores.quota(1) == expected


def test_usage_reaches_the_metrics():
    tapped = Tapped(model={})
    stubs = [{"pid": pid, "model": "model", "cpu_ns": 250_000_000, "memory_bytes": 100} for pid in (2, 3)]
    gpus = [{"number": 0, "busy": 0.25, "memory_bytes": 7}, {"number": 1}]
    for _ in range(3):
        tapped.send(usage={"elapsed_ns": 10**9, "cores": 1.5, "processes": stubs, "gpus": gpus})
    lines = tapped.hub.metrics().decode().splitlines()
    assert 'tensorhop_cpu_seconds_total{model="model"} 1.5' in lines
    assert 'tensorhop_memory_bytes{model="model"} 200.0' in lines
    assert 'tensorhop_cores{server="test:8000"} 1.5' in lines
    assert [line for line in lines if line.startswith("tensorhop_gpu_busy")] == [
        'tensorhop_gpu_busy{gpu="0",server="test:8000"} 0.25'
    ]
