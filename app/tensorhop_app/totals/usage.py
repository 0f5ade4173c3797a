"""Adds what a server's processes take of their machine to the totals."""

from collections import Counter

from tensorhop_app.structs.machine import Usage
from tensorhop_app.totals import keys
from tensorhop_app.totals.sums import Sums


def tally_usage(usage: Usage, sums: Sums) -> None:
    seconds = usage.elapsed_ns / 1e9
    cpu_ns, memory_bytes = Counter[str](), Counter[str]()
    for process in usage.processes:
        cpu_ns[process.model] += process.cpu_ns
        memory_bytes[process.model] += process.memory_bytes
    for model, size in memory_bytes.items():
        sums[keys.ProcessCpu(model)].add(seconds, cpu_ns[model] / 1e9)
        sums[keys.ProcessMemory(model)].add(seconds, seconds * size)
