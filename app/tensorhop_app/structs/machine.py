"""What a collector reads of its server's processes and machine. docs/formats.md describes the format."""

from typing import Annotated

from msgspec import Meta

from tensorhop.common.wire import MAX_GPUS
from tensorhop_app.structs.fields import (
    MAX_COUNT,
    Count,
    GpuNumber,
    HeldAt,
    Name,
    Wire,
)


class ProcessUsage(Wire):
    """tritonserver, whose `model` is empty, or a stub. A stub's times include those of its descendants."""

    pid: Count
    model: Name = ""
    instance: Name = ""
    cpu_ns: Count = 0
    core_wait_ns: Count = 0  # for which its threads were ready to run, and had no core
    memory_bytes: Count = 0  # resident


class GpuUsage(Wire):
    """By all processes on it."""

    number: GpuNumber
    busy: Annotated[float, Meta(ge=0, le=1)] | None = None
    memory_bytes: Count = 0
    total_bytes: Count = 0


class Usage(Wire):
    """What a server has taken of its machine since the reading before."""

    elapsed_ns: Annotated[int, Meta(gt=0, le=MAX_COUNT)]
    cores: Annotated[float, Meta(gt=0, le=2**20)]  # that it may use
    idle_ns: Count = 0  # of the CPUs that it may run on, which under a quota are more than its cores
    processes: Annotated[tuple[ProcessUsage, ...], Meta(max_length=20_000)] = ()
    gpus: Annotated[tuple[GpuUsage, ...], Meta(max_length=MAX_GPUS)] = ()


class HeldMemory(Wire):
    """Of tritonserver, whose `model` is empty, or of a stub."""

    pid: Count
    model: Name = ""
    instance: Name = ""
    private_bytes: Count = 0  # resident, and neither a file's nor shared
    shared_bytes: Count = 0  # of a stub's region in /dev/shm
    kept: HeldAt | None = None  # a BLS call whose outputs the code keeps, with the callee as its `call`


class Death(Wire):
    """Of a stub that Triton still counts on."""

    pid: Count
    model: Name
    instance: Name
    at_ns: Count  # by when
    status: Annotated[int, Meta(ge=0, le=2**16)] | None = None  # as `waitpid` gives it, unless Triton took it first
    line: HeldAt | None = None


class HealthReading(Wire):
    processes: Annotated[tuple[HeldMemory, ...], Meta(max_length=20_000)] = ()
    # By model, the requests in its queue and their bytes.
    waiting: Annotated[dict[Name, tuple[Count, Count]], Meta(max_length=5000)] = {}
    dead: Annotated[tuple[Death, ...], Meta(max_length=20_000)] = ()
    free_bytes: Count | None = None  # under its container's limit, or else on the machine
    free_shared_bytes: Count | None = None
