"""Diagnoses. Each rule is a module: `observe` notes what one trace shows, `explain` judges the totals of that."""

from tensorhop_app.rules import (
    batch_delay,
    boundary_cost,
    chatty_calls,
    cold_start,
    crashed,
    cross_gpu,
    expected_gpu,
    failed_load,
    failing_requests,
    gpu_tensor_as_numpy,
    host_round_trip,
    lost_write,
    memory_growth,
    non_finite,
    output_mismatch,
    oversubscribed,
    padding,
    pool_fallback,
    possible_round_trip,
    queueing,
    regression,
    repeated_upload,
    scheduler_wait,
    serial_batch,
    slow_python,
    slow_tail,
    stuck_request,
    sync_stall,
    unbatched_shapes,
)
from tensorhop_app.rules.base import Rule

RULES: dict[str, Rule] = {
    "crashed": crashed,
    "failed_load": failed_load,
    "stuck_request": stuck_request,
    "lost_write": lost_write,
    "regression": regression,
    "pool_fallback": pool_fallback,
    "gpu_tensor_as_numpy": gpu_tensor_as_numpy,
    "failing_requests": failing_requests,
    "non_finite": non_finite,
    "memory_growth": memory_growth,
    "host_round_trip": host_round_trip,
    "expected_gpu": expected_gpu,
    "output_mismatch": output_mismatch,
    "repeated_upload": repeated_upload,
    "sync_stall": sync_stall,
    "cross_gpu": cross_gpu,
    "padding": padding,
    "chatty_calls": chatty_calls,
    "scheduler_wait": scheduler_wait,
    "batch_delay": batch_delay,
    "serial_batch": serial_batch,
    "boundary_cost": boundary_cost,
    "slow_tail": slow_tail,
    "oversubscribed": oversubscribed,
    "queueing": queueing,
    "unbatched_shapes": unbatched_shapes,
    "cold_start": cold_start,
    "possible_round_trip": possible_round_trip,
    "slow_python": slow_python,
}
# These read only what all traces of a pattern have in common, and are asked once for each.
PER_PATTERN = {
    "cross_gpu", "expected_gpu", "gpu_tensor_as_numpy", "lost_write", "output_mismatch", "pool_fallback",
    "possible_round_trip", "non_finite",
}  # fmt: skip
# Traces that never touched a GPU skip these.
ABOUT_COPIES = {
    "cross_gpu", "gpu_tensor_as_numpy", "host_round_trip", "pool_fallback", "possible_round_trip", "repeated_upload",
    "sync_stall",
}  # fmt: skip
# A finding is left out where the same model has one that gives its cause.
EXPLAINED_BY = {"slow_python": ("serial_batch", "oversubscribed")}
