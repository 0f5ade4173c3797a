"""Run in a process of its own, on a GPU: makes every kind of copy under the probe, and prints what that saw of each."""

import ctypes
import json
import os
import sys
import time

from tensorhop.probe import locate, states
from tensorhop.probe.ring import Ring

locate.attach()

import cupy  # noqa: E402
import numpy as np  # noqa: E402
import torch  # noqa: E402

MIB = 2**20
driver = ctypes.CDLL("libcuda.so.1")


def words(*values):
    return (ctypes.c_uint64 * len(values))(*values)


def linear():
    for size in (1, 1024, 4 * MIB):
        pinned = torch.ones(size).pin_memory()
        torch.ones(size).cuda().clone().cpu()
        pinned.copy_(pinned.cuda(non_blocking=True), non_blocking=True)
        cupy.asarray(np.ones(size)).get()


def behind_kernels():
    x = torch.ones(MIB, device="cuda")
    for read in (x.cpu, x[:1].item, lambda: torch.empty(MIB).pin_memory().copy_(x, non_blocking=True)):
        torch.ones(MIB).cuda()
        torch.cuda._sleep(50_000_000)
        read()
        torch.cuda.synchronize()


def squares_and_cubes():
    host, device = np.ones((64, 100), "f"), cupy.empty((64, 128), "f")
    cupy.cuda.runtime.memcpy2D(device.data.ptr, 512, host.ctypes.data, 400, 400, 64, 1)
    cupy.cuda.runtime.memcpy2DAsync(host.ctypes.data, 400, device.data.ptr, 512, 200, 64, 4, 0)
    layout = cupy.cuda.texture.ChannelFormatDescriptor(32, 0, 0, 0, cupy.cuda.runtime.cudaChannelFormatKindFloat)
    array = cupy.cuda.texture.CUDAarray(layout, 100, 8, 8)
    array.copy_from(host.reshape(8, 8, 100))
    array.copy_to(host.reshape(8, 8, 100))


def own_streams():
    host, device = np.ones(MIB, "f"), cupy.empty(MIB, "f")
    assert not driver.cuMemcpyHtoDAsync_v2_ptsz(*map(ctypes.c_uint64, (device.data.ptr, host.ctypes.data, MIB, 0)))
    assert not driver.cuMemcpy_ptds(*map(ctypes.c_uint64, (host.ctypes.data, device.data.ptr, 2 * MIB)))
    cupy.cuda.runtime.memcpyPeer(device.data.ptr, 0, device.data.ptr + MIB, 0, MIB)


def batch():
    hosts, stream = [torch.ones(1024).pin_memory() for _ in range(8)], torch.cuda.Stream()
    devices = [torch.empty(1024, device="cuda") for _ in hosts]
    sides = (words(*(each.data_ptr() for each in side)) for side in (devices, hosts))
    in_stream_order, counts = (ctypes.c_int * 6)(1), (ctypes.c_size_t(8), ctypes.c_size_t(1))
    arguments = (*sides, words(*[4096] * 8), counts[0], in_stream_order, words(0), counts[1])
    assert not driver.cuMemcpyBatchAsync_v2(*arguments, ctypes.c_void_p(stream.cuda_stream))


def graph():
    host, device, made = torch.ones(MIB).pin_memory(), torch.zeros(MIB, device="cuda"), torch.cuda.CUDAGraph()
    device.cpu()  # so that its events are being read during the capture
    with torch.cuda.graph(made):
        device.copy_(host, non_blocking=True)
        time.sleep(0.1)
        host[:4096].copy_((device * 2)[:4096], non_blocking=True)
    for _ in range(3):
        made.replay()
    torch.cuda.synchronize()
    assert host[0] == 8


def profiled():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        torch.ones(1024).cuda().cpu()
    assert any("Memcpy HtoD" in event.name for event in profiler.events())


def main(names):
    ring, seen = Ring.of_process(os.getpid()), {}
    torch.ones(1).cuda(), cupy.ones(1).get()
    ring.record(True)
    for name in names:
        start_ns = time.time_ns()
        globals()[name]()
        torch.cuda.synchronize()
        time.sleep(0.1)
        seen[name] = {"times": (start_ns, time.time_ns()), "copies": [copy.to_wire() for copy in ring.read()]}
    time.sleep(0.5)  # for the oracle's log
    print(json.dumps({"state": states.of_ring(ring.header()), "lost": ring.lost(), "seen": seen}))


if __name__ == "__main__":
    main(sys.argv[1:])
