"""Models that leave their result in a client's shared memory, their near twins, and the way out."""

import contextlib

import numpy as np
import tritonclient.http as http
from tritonclient.utils import shared_memory

from tensorhop.probe.locate import server_environment
from tests.gpu.servers import CudaRegion
from tests.support import simulated_gpu
from tests.support.recorder import recording
from tests.support.repository import AS_IF_ON_A_GPU_HOST, GPU_INPUTS, ON_CPU, ON_GPU, Repository
from tests.support.service import Service
from tests.support.triton import Triton
from tests.support.wait import until

SIZE, REQUESTS = 2**20, 3
_ON_HOST = "result = get(request).as_numpy()\nresult += 1\n"
_ON_GPU = "result = cupy.from_dlpack(get(request).to_dlpack())\nresult += 1\ncupy.cuda.Device().synchronize()\n"
# No kernel runs there, so its client's memory stays as it was either way.
_ON_SIMULATED_GPU = "result = get(request).to_dlpack()\n"


class SystemRegion:
    def __init__(self, triton, name, size):
        self.name, self.size = name, size
        self._address, self._key = f"127.0.0.1:{triton.port}", f"/tensorhop_test_{triton.port}_{name}"

    def __enter__(self):
        self._region = shared_memory.create_shared_memory_region(self.name, self._key, self.size)
        with http.InferenceServerClient(self._address) as client:
            client.register_system_shared_memory(self.name, self._key, self.size)
        return self

    def __exit__(self, *_):
        with http.InferenceServerClient(self._address) as client:
            client.unregister_system_shared_memory(self.name)
        shared_memory.destroy_shared_memory_region(self._region)

    def read(self):
        return shared_memory.get_contents_as_numpy(self._region, np.float32, [self.size // 4]).copy()


def write(path, simulated):
    """Each model's name says where it works, and then what it does with the result."""
    repository = Repository(path)
    on_gpu = (_ON_SIMULATED_GPU, AS_IF_ON_A_GPU_HOST) if simulated else (_ON_GPU, "import cupy")
    for place, (work, top), config, build in (
        ("gpu", on_gpu, ON_GPU + GPU_INPUTS, "pb_utils.Tensor.from_dlpack"),
        ("host", (_ON_HOST, ""), ON_CPU, "pb_utils.Tensor"),
    ):
        for fate, output, ending in (
            ("lost", "X", "return []"),
            ("fixed", "X", f'return {build}("X", result)'),
            ("apart", "Y", f'return {build}("Y", result)'),
        ):
            name = f"{place}_{fate}"
            repository.model(name, work + ending, outputs={output: "FP32"}, config=config, top=top, mixin=True)
    if simulated:
        repository.model("host_renamed_lost", _ON_HOST + "return []", outputs={"Y": "FP32"}, config=ON_CPU, mixin=True)
        repository.model("host_undeclared_lost", _ON_HOST + "return []", outputs={}, config=ON_CPU, mixin=True)
        repository.model("host_reading", "get(request).as_numpy().sum()\nreturn []", config=ON_CPU, mixin=True)
    return repository


def _send(triton, model, region):
    """Returns the values that the client then finds in its memory, less those that were there."""
    given = http.InferInput("X", [SIZE // 4], "FP32")
    given.set_shared_memory(region.name, SIZE)
    outputs = None
    if not model.endswith(("lost", "reading")):
        outputs = [http.InferRequestedOutput("X" if model.endswith("fixed") else "Y")]
        outputs[0].set_shared_memory(region.name, SIZE)
    before = region.read()
    with http.InferenceServerClient(f"127.0.0.1:{triton.port}", network_timeout=120) as client:
        client.infer(model, [given], outputs=outputs)
    return np.unique(region.read() - before).tolist()


def lost_write(out, scratch, simulated=False):
    repository = write(scratch / "models", simulated)
    env = simulated_gpu.environment(scratch / "gpu") if simulated else server_environment()
    with Service() as service, contextlib.ExitStack() as stack:
        env |= {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": "1"}
        triton = stack.enter_context(Triton(repository, env, tap=True))
        cuda = stack.enter_context((simulated_gpu.CudaRegion if simulated else CudaRegion)(triton, "cuda", SIZE))
        cuda.fill(np.zeros(SIZE // 4, np.float32))
        system = stack.enter_context(SystemRegion(triton, "system", SIZE))
        until(lambda: [server["probe"]["state"] for server in service.get("/api/v1/status")["servers"]] == ["on"])
        models = sorted(path.name for path in repository.path.iterdir())
        cases = [(model, region) for model in models for region in (cuda, system)[: 1 + model.startswith("host")]]

        def wait_for_traces(count):
            until(lambda: sum(not row["incomplete"] for row in service.get("/api/v1/traces")["traces"]) == count)

        for case in cases:
            _send(triton, *case)
        wait_for_traces(len(cases))
        with recording(service, out / "lost_write.jsonl.gz"):
            added = {f"{m} {region.name}": [_send(triton, m, region) for _ in range(REQUESTS)] for m, region in cases}
            wait_for_traces((REQUESTS + 1) * len(cases))
    return {"added": added}
