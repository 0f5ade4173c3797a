"""What the mixin and the service must agree on."""

from __future__ import annotations

from typing import Any

from tensorhop.common import setting_values

RELEASE = "0.1.0"
BATCH_VERSION = 1
TAP_BATCH_VERSION = 2
EVENTS_PATH = "/api/v1/events"
DEFAULT_URL = setting_values.DEFAULT_URL
HEARTBEAT_S = 5.0
MAX_NAME_LENGTH = 256
MAX_ERROR_LENGTH = 500
MAX_WEIGHT = setting_values.MAX_WEIGHT
# A count, an index or a flag. Reading one is not a round trip.
SCALAR_BYTES = 16
MAX_LINKS = 64
MAX_LINES = 24  # the costliest of one span
MAX_GPUS = 64
MAX_INTERVALS = 256
MAX_TREE_SPANS = 10_000
GAVE_UP = "The client gave up before any response."  # as tap/nodes.c
ENDED_EARLY = "Triton ended the request before it ran."  # as tap/traces.c

# Triton's wire names, with the size of one element. Strings have none.
DTYPE_SIZES = {
    "BOOL": 1,
    "UINT8": 1,
    "UINT16": 2,
    "UINT32": 4,
    "UINT64": 8,
    "INT8": 1,
    "INT16": 2,
    "INT32": 4,
    "INT64": 8,
    "FP16": 2,
    "BF16": 2,
    "FP32": 4,
    "FP64": 8,
}


def describe_config(config: dict[str, Any]) -> dict[str, Any]:
    """What the analysis needs of a model config. Its other parameters, which can hold secrets, are left out."""
    parameters = {name: value.get("string_value", "") for name, value in config.get("parameters", {}).items()}
    groups = config.get("instance_group") or [{}]
    backend = "ensemble" if config.get("platform") == "ensemble" else config.get("backend") or config.get("platform")
    sequences = config.get("sequence_batching", {})
    batcher = config.get("dynamic_batching") or sequences.get("oldest") or sequences.get("direct") or {}
    return {
        "backend": backend or "python",
        "runtime": config.get("runtime", ""),
        "kind": groups[0].get("kind", "KIND_AUTO").replace("KIND_", ""),
        "gpu_inputs": parameters.get("FORCE_CPU_ONLY_INPUT_TENSORS") == "no",
        "decoupled": bool(config.get("model_transaction_policy", {}).get("decoupled")),
        "cached": bool(config.get("response_cache", {}).get("enable")),
        "max_batch_size": config.get("max_batch_size", 0),
        "dynamic_batching": "dynamic_batching" in config,
        "sequence_batching": "sequence_batching" in config,
        "queue_delay_us": int(batcher.get("max_queue_delay_microseconds", 0)),
        "instances": sum(int(group.get("count") or 1) for group in groups),
        "slots": int(sequences.get("oldest", {}).get("max_candidate_sequences", 0)),
        "sequence_idle_us": int(sequences.get("max_sequence_idle_microseconds", 0)),
        "rate_limited": any(group.get("rate_limiter", {}).get("resources") for group in groups),
        "sets_threads": "intra_op_thread_count" in {*map(str.lower, parameters)},
        "settings": setting_values.describe_settings(parameters),
        "inputs": [_describe_tensor(tensor) for tensor in config.get("input", [])],
        "outputs": [_describe_tensor(tensor) for tensor in config.get("output", [])],
        "steps": [
            {"model": step["model_name"], "inputs": step.get("input_map", {}), "outputs": step.get("output_map", {})}
            for step in config.get("ensemble_scheduling", {}).get("step", [])
        ],
    }


def _describe_tensor(tensor: dict[str, Any]) -> dict[str, Any]:
    data_type = tensor.get("data_type", "")
    return {
        "name": tensor["name"],
        "dtype": "BYTES" if data_type == "TYPE_STRING" else data_type.replace("TYPE_", ""),
        # The model itself sees the reshaped form.
        "dims": [int(size) for size in (tensor["reshape"]["shape"] if "reshape" in tensor else tensor["dims"])],
        "reshaped": "reshape" in tensor,
        "ragged": bool(tensor.get("allow_ragged_batch")),
    }
