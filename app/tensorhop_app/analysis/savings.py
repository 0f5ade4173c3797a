"""What removing a round trip would save, from the gaps in the same trace."""

from tensorhop_app.analysis.trace import RoundTrip, Trace


def estimate_saving(trip: RoundTrip, trace: Trace) -> int | None:
    return None


BASIS = dict.fromkeys(("forced_cpu_input", "preferred_memory", "model_code", "cpu_step"), "")
