"""Diagnoses. Each rule is a module: `observe` notes what one trace shows, `explain` judges the totals of that."""

from tensorhop_app.rules import (
    chatty_calls,
    cross_gpu,
    expected_gpu,
    gpu_tensor_as_numpy,
    host_round_trip,
    output_mismatch,
    pool_fallback,
    possible_round_trip,
    queueing,
    repeated_upload,
    slow_python,
    sync_stall,
    unbatched_shapes,
)
from tensorhop_app.rules.base import Rule

RULES: dict[str, Rule] = {
    "pool_fallback": pool_fallback,
    "gpu_tensor_as_numpy": gpu_tensor_as_numpy,
    "host_round_trip": host_round_trip,
    "expected_gpu": expected_gpu,
    "output_mismatch": output_mismatch,
    "repeated_upload": repeated_upload,
    "sync_stall": sync_stall,
    "cross_gpu": cross_gpu,
    "chatty_calls": chatty_calls,
    "queueing": queueing,
    "unbatched_shapes": unbatched_shapes,
    "possible_round_trip": possible_round_trip,
    "slow_python": slow_python,
}
