"""
Models of the `native` backend in tests/backend/native, which stands for TensorRT, ONNX Runtime and PyTorch.

It gives Y = X. Each setting is a config parameter, and a request parameter of the same name overrides it. Those that
concern a whole batch are taken from its first request.

    delay=µs             Of the compute phase. A batch takes as long as its slowest request.
    fail=                "response": an error response. "negative": one when X[0] < 0, which on a GPU downloads 4 bytes.
                         "execute": Execute returns an error, for the whole batch.
    output=              "wrong_dtype" (INT32), "wrong_shape" (one more axis) or "missing".
    cancellable          Watches for cancellation during the delay, and before each response of a stream.
    complete_later       As TensorRT: outputs are written in Execute, and another thread waits, responds and releases.
    no_statistics        Reports none, so Triton knows no compute times.
    stream=N, gap=µs     N responses from a thread, after the release; `fail` adds an error after them.
    final=               With the last response, unless "flags" (by SendFlags) or "never".
    reschedule=N         Executes N + 1 times. A decoupled model responds each time, and any other the last time.
    call=MODEL           A BLS call in the compute phase, whose Y it returns. `pass_trace` gives it a child trace.
                         A model with one instance that calls itself waits for ever.

On a GPU, one d2d copy in the compute phase stands for the kernels, and:

    stage_input          Gathers a batch's host inputs in one pinned buffer, and uploads that.
    input_thread         As DALI: another thread collects the inputs.
    stage_output         Downloads a batch's outputs for pageable memory into one pinned buffer.
    cpu_operation        Downloads and uploads in the compute phase.
    starts_on_cpu        Asks for its input on the CPU, and uploads in the compute phase.
    ends_on_cpu          Downloads in the compute phase, and asks for its output on the CPU.
    onnx                 Uploads host inputs in the compute phase, from a buffer of its own. It downloads there too if
                         Triton says that the output goes to the host, which it never says in an ensemble.
"""

import shutil

from tests.backend.build import SOURCES, shared_library
from tests.support.repository import DECOUPLED, ON_CPU, ON_GPU

ITERATIVE = "sequence_batching { iterative_sequence: true }\n"


def library(flags=()):
    # Never unloaded, since a worker thread still runs its last instructions after it has reported its end.
    sources = sorted((SOURCES / "native").glob("*.c"))
    return shared_library("libtriton_native.so", sources, ["-fvisibility=hidden", "-Wl,-z,nodelete", *flags])


def model(
    repository,
    name,
    *,
    gpu=False,
    instances=1,
    batch=0,
    batch_wait=0,
    decoupled=False,
    dims=(-1,),
    config="",
    version=1,
    flags=(),
    **settings,
):
    """
    `batch` is the max_batch_size of a dynamic batcher that waits `batch_wait` µs; X then has one more axis than `dims`.
    `config` is more text for config.pbtxt, and `flags` are the compiler's, such as ["-fsanitize=address"].
    """
    text = (ON_GPU if gpu else ON_CPU).replace("{", f"{{ count: {instances}") + _batching(batch, batch_wait, settings)
    text += DECOUPLED if decoupled or "stream" in settings else ""
    for key, value in settings.items():
        word = int(value) if isinstance(value, bool) else value
        text += f'parameters {{ key: "{key}" value: {{ string_value: "{word}" }} }}\n'
    declared = ("FP32", list(dims))
    repository._config(name, 'backend: "native"\n', {"X": declared}, {"Y": declared}, text + config, version)
    # Triton looks in the model's own folder before the backend directory.
    shutil.copy(library(flags), repository.path / name)


def ensemble(repository, name, steps, *, batch=0, decoupled=False, dims=(-1,), config=""):
    """`Repository.ensemble`, for steps that batch, stream or have other dims."""
    declared = ("FP32", list(dims))
    repository.ensemble(name, steps, {"X": declared}, {"Y": declared})
    with (repository.path / name / "config.pbtxt").open("a") as file:
        file.write(f"max_batch_size: {batch}\n{DECOUPLED if decoupled else ''}{config}")


def _batching(batch, wait, settings):
    size = f"max_batch_size: {batch}\n"
    if "reschedule" in settings:
        return size + ITERATIVE
    return size + f"dynamic_batching {{ max_queue_delay_microseconds: {wait} }}\n" if batch else ""
