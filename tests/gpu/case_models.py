"""Small GPU models, each showing one behaviour. X is a vector of FP32."""

from tests.support.repository import DECOUPLED, GPU_INPUTS, ON_CPU, ON_GPU, Repository

GPU = ON_GPU + GPU_INPUTS
CUPY = """
import cupy as cp
def on_gpu(given):
    return cp.asarray(given.as_numpy()) if given.is_cpu() else cp.from_dlpack(given)
"""
UNWATCHED = 'parameters { key: "TENSORHOP_DISABLED" value: { string_value: "1" } }\n'
# Doubles vectors of 262,144 elements on a GPU, from its standard input to its standard output.
ENGINE = """
import sys, cupy, numpy
while data := sys.stdin.buffer.read(4 * 262144):
    sys.stdout.buffer.write((cupy.asarray(numpy.frombuffer(data, "f")) * 2).get().tobytes())
    sys.stdout.buffer.flush()
"""


def _writer(path):
    repository = Repository(path)

    def gpu(name, body, config=GPU, **options):
        repository.model(name, body, config=config, top=CUPY + options.pop("top", ""), **options)

    def chain(name, *steps):
        calls = "".join(f'x = renamed(first(bls("{step}", x).exec()))\n' for step in steps)
        repository.model(name, f'x = get(request)\n{calls}return renamed(x, "Y")')

    return repository, gpu, chain


def measured(path):
    """Those whose copies are compared with the oracle's."""
    repository, gpu, _ = _writer(path)
    gpu("upload", 'return tensor("Y", on_gpu(get(request)) + 1)')
    gpu("forced", 'x = cp.asarray(get(request).as_numpy())\nreturn tensor("Y", x * 2)', config=ON_GPU)
    gpu("allowed", 'return tensor("Y", on_gpu(get(request)) * 2)')
    repository.ensemble("ensemble_slow", ["upload", "forced"])
    repository.ensemble("ensemble_fixed", ["upload", "allowed"])
    repository.model(
        "pytorch",
        """
        x = torch.from_numpy(get(request).as_numpy()).cuda()
        host = (x * 2).cpu()
        back = (host[: len(host) // 2] + 1).cuda()
        return tensor("Y", back * 3)
        """,
        config=GPU,
        top="import torch",
    )
    gpu("forced_pair", 'return tensor("Y", on_gpu(get(request)) * 2)', "instance_group [{ kind: KIND_GPU count: 2 }]")
    repository.model(
        "two_instances",
        'return first(bls("forced_pair", renamed(first(bls("upload", get(request)).exec()))).exec())',
        config="instance_group [{ kind: KIND_CPU count: 4 }]",
    )
    return repository


def cases(path):
    repository, gpu, chain = _writer(path)
    gpu("upload", 'return tensor("Y", on_gpu(get(request)) + 1)')
    gpu("allowed", 'return tensor("Y", on_gpu(get(request)) * 2)')
    gpu("numpy_on_gpu", 'return tensor("Y", get(request).as_numpy() * 2)')
    repository.model("on_host", 'return tensor("Y", get(request).as_numpy() * 2)')

    # A DLPack hand-over, from either side to either side.
    repository.model("from_cpu", 'return pb_utils.Tensor.from_dlpack("Y", torch.ones(262144))', top="import torch")
    gpu("from_gpu", 'return pb_utils.Tensor.from_dlpack("Y", cp.ones(262144, cp.float32))')
    take = 'x = torch.from_dlpack(get(request)).to("{}")\nreturn pb_utils.Tensor.from_dlpack("Y", x * 2)'
    repository.model("to_cpu", take.format("cpu"), config=ON_CPU + GPU_INPUTS, top="import torch")
    repository.model("to_gpu", take.format("cuda"), config=GPU, top="import torch")
    for sender in ("cpu", "gpu"):
        for receiver in ("cpu", "gpu"):
            chain(f"dlpack_{sender}_{receiver}", f"from_{sender}", f"to_{receiver}")

    # What is not a round trip.
    gpu("last_download", 'return tensor("Y", (on_gpu(get(request)) * 2).get())')
    gpu("scalar", 'x = on_gpu(get(request))\npeak = float(x.max())\nreturn tensor("Y", x / cp.asarray([peak], "f"))')
    gpu(
        "constant_after_download",
        """
        x = on_gpu(get(request))
        self.logged = (x * 2).get()
        return tensor("Y", x * cp.asarray(self.weights))
        """,
        init="self.weights = np.random.rand(262144).astype('f')",
    )
    gpu(
        "second_input",
        """
        self.logged = (on_gpu(get(request)) * 2).get()
        return tensor("Y", on_gpu(get(request, "Z")) * 2)
        """,
        inputs={"X": "FP32", "Z": "FP32"},
    )
    gpu("unchanged", 'host = (on_gpu(get(request)) * 2).get()\nreturn tensor("Y", cp.asarray(host) * 2)')
    gpu(
        "helpers",
        'host = tensorhop.to_numpy(get(request))\nreturn tensor("Y", tensorhop.to_cupy(tensor("H", host + 1)))',
        top="import tensorhop",
    )
    chain("with_helpers", "upload", "helpers")

    # Rules, and their near misses.
    chain("reads_gpu_as_numpy", "upload", "numpy_on_gpu")
    gpu("idle_gpu", 'return tensor("Y", get(request).as_numpy() * 2)')
    repository.model(
        "works_in_child",
        """
        self.engine.stdin.write(np.resize(get(request).as_numpy(), 262144).tobytes())
        self.engine.stdin.flush()
        return tensor("Y", np.frombuffer(self.engine.stdout.read(4 * 262144), "f"))
        """,
        config=ON_GPU,
        top=f"from subprocess import PIPE, Popen\nENGINE = {ENGINE!r}",
        init='self.engine = Popen(["python3", "-c", ENGINE], stdin=PIPE, stdout=PIPE)',
    )
    gpu("stays_on_gpu", 'self.count += 1\nreturn renamed(get(request), "Y")', init="self.count = cp.zeros(1024)")
    doubles = 'return tensor("Y", on_gpu(get(request)) * 2)'
    pick = 'os.environ["CUDA_VISIBLE_DEVICES"] = {}'
    gpu("picks_by_index", doubles, init=pick.format('args["model_instance_device_id"]'))
    uuid = 'os.popen("nvidia-smi --query-gpu=uuid --format=csv,noheader").read().split()[0]'
    gpu("picks_by_uuid", doubles, init=pick.format(uuid))
    chain("calls_pickers", "picks_by_index", "picks_by_uuid", "allowed")
    gpu("gets_cpu", 'return first(bls("on_host", get(request)).exec())')
    gpu("gets_gpu", 'return first(bls("upload", get(request)).exec())')
    gpu(
        "asks_cpu",
        """
        memory = pb_utils.PreferredMemory(pb_utils.TRITONSERVER_MEMORY_CPU, 0)
        return first(bls("upload", get(request), preferred_memory=memory).exec())
        """,
    )
    reads = 'x = on_gpu(get(request))\nreturn tensor("Y", np.array([float(x[i]) for i in range({})], "f"))'
    gpu("many_reads", reads.format(40))
    gpu("few_reads", reads.format(3))

    # Stands in for another backend, with a CPU-only operation in its middle.
    middle = 'host = (on_gpu(get(request)) * 2).get()\nreturn tensor("Y", cp.asarray(host[::2].copy()))'
    gpu("other_backend", middle, config=GPU + UNWATCHED)
    chain("calls_other_backend", "upload", "other_backend")

    batching = "max_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: 50000 }\n"
    ragged = {"X": ("FP32", [-1], "allow_ragged_batch: true")}
    gpu("batched", 'return tensor("Y", (on_gpu(get(request)) * 2).get())', config=GPU + batching, inputs=ragged)
    gpu(
        "dtypes",
        'return [tensor(name, torch.ones(4, dtype=getattr(torch, name), device="cuda")) for name in NAMES]',
        top='import torch\nNAMES = ["bfloat16", "float16", "bool", "int64"]',
        outputs={"bfloat16": "BF16", "float16": "FP16", "bool": "BOOL", "int64": "INT64"},
    )
    repository.model(
        "reads_dtypes",
        'first(bls("dtypes", get(request), outputs=["bfloat16", "float16", "bool", "int64"]).exec())\n'
        'return renamed(get(request), "Y")',
    )
    return repository


def streams(path):
    repository, gpu, _ = _writer(path)
    repository.source(
        "streams",
        CUPY
        + """
class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            threading.Thread(target=self.stream, args=(request.get_response_sender(), on_gpu(get(request)))).start()
    def stream(self, sender, x):
        for step in range(3):
            sender.send(respond(tensor("Y", x + step)))
            time.sleep(0.05 if step else 0.5)
        sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
""",
        config=GPU + DECOUPLED,
    )
    gpu(
        "reads_stream",
        """
        stream = bls("streams", get(request)).exec(decoupled=True)
        parts = [cp.from_dlpack(first(response)).sum() for response in stream if response.output_tensors()]
        return tensor("Y", cp.stack(parts))
        """,
    )
    return repository


def pool(path):
    """X holds the number of elements that cross the ensemble's edge."""
    repository, gpu, _ = _writer(path)
    gpu("make", 'return tensor("Y", cp.ones(int(get(request).as_numpy()[0]), cp.float32))')
    gpu("total", 'return tensor("Y", on_gpu(get(request)).sum(keepdims=True))')
    repository.ensemble("large", ["make", "total"])
    return repository


def fixable(path):
    """A slow pipeline for each cause, written as people write them. X holds the number of elements."""
    repository, gpu, chain = _writer(path)
    gpu("make", 'return tensor("Y", cp.ones(int(get(request).as_numpy()[0]), cp.float32))')
    gpu("total", 'return tensor("Y", cp.from_dlpack(get(request)).sum(keepdims=True))')
    gpu("forced", 'x = cp.asarray(get(request).as_numpy())\nreturn tensor("Y", x * 2)', config=ON_GPU)
    chain("forced_cpu_input", "make", "forced", "total")
    gpu(
        "preferred_memory",
        """
        memory = pb_utils.PreferredMemory(pb_utils.TRITONSERVER_MEMORY_CPU, 0)
        made = first(bls("make", get(request), preferred_memory=memory).exec())
        x = cp.asarray(made.as_numpy())
        return first(bls("total", tensor("X", x * 2)).exec())
        """,
    )
    gpu(
        "downloads",
        """
        host = cp.from_dlpack(get(request)).get()
        clipped = np.clip(host, 0, 6)
        return tensor("Y", cp.asarray(clipped))
        """,
    )
    chain("model_code", "make", "downloads", "total")
    repository.model("on_host", 'x = get(request).as_numpy()\nreturn pb_utils.Tensor("Y", np.clip(x, 0, 6))')
    gpu("total_of_host", 'x = cp.asarray(get(request).as_numpy())\nreturn tensor("Y", x.sum(keepdims=True))', ON_GPU)
    chain("cpu_step", "make", "on_host", "total_of_host")
    return repository
