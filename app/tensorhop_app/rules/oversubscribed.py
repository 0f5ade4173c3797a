"""Each instance of a model has a pool of threads, and they are more than the cores. An account shows that."""

from tensorhop_app import units
from tensorhop_app.capacity.account import FULL, Account
from tensorhop_app.rules.base import Facts, Finding, Group
from tensorhop_app.rules.edits import in_config
from tensorhop_app.rules.queueing import Saturated, describe

_POOL, _TOO_MANY = 1.4, 1.3
_PARAMETERS = {
    "onnxruntime": "intra_op_thread_count",
    "pytorch": "INTRA_OP_THREAD_COUNT",
    "tensorflow": "TF_NUM_INTRA_THREADS",
    "openvino": "INFERENCE_NUM_THREADS",
}


def ready_threads(account: Account, model: str) -> float:
    """How many of its threads run or wait for a core, in the mean. 0 unless that is too many, and pools are why."""
    own, machine = account.station(model), account.machine
    if machine is None or own.gpu or own.config.decoupled or own.cpu + own.core_wait < _POOL * own.work:
        return 0
    threads = own.rate * (own.cpu + own.core_wait)
    return threads if threads >= _TOO_MANY * machine.cores and machine.used >= FULL * machine.available else 0


def explain(group: Group, facts: Facts) -> Finding | None:
    saturated: Saturated = group.variant[1]
    model, account = group.model, saturated.account
    own, cores = account.station(model), account.machine.cores if account.machine else 1
    threads = max(1, int(cores / own.instances))
    instances = f"{units.count(own.instances)} instance{'s' * (own.instances != 1)}"
    summary = (
        f"{model} has about {units.count(ready_threads(account, model))} threads at work on "
        f"{units.number(cores)} cores, from the thread pools of its {instances}. "
        f"They spend {units.percent(round(own.core_wait / (own.cpu + own.core_wait), 2))} of their time "
        "waiting for a core."
    )
    advice = (
        "More instances would be slower. Smaller pools serve more under load, although a lone request may take longer. "
        f"Give each a pool of {threads} thread{'s' * (threads > 1)}"
    )
    finding = Finding("warning", f"{summary} {describe(saturated)}", None, cause="cpu")
    if name := _PARAMETERS.get(own.config.backend.partition("_")[0]):
        parameter = f'parameters {{ key: "{name}" value: {{ string_value: "{threads}" }} }}'
        edits = () if own.config.sets_threads else (in_config(model, parameter),)
        return finding._replace(advice=f"{advice}, with the parameter {name} in {model}/config.pbtxt.", edits=edits)
    if not own.config.is_python:
        return finding._replace(advice=f"{advice}, by the setting that the {own.config.backend} backend has for that.")
    return finding._replace(
        advice=f"{advice}. For NumPy and PyTorch, start tritonserver with OMP_NUM_THREADS={threads}. For ONNX Runtime, "
        "which ignores that, make the session with these options:\n"
        f"    options = onnxruntime.SessionOptions()\n    options.intra_op_num_threads = {threads}"
    )
