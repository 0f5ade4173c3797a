"""The tap, built with each sanitizer, in a real Triton whose requests take every path at once."""

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tensorhop
from tests.backend.build import shared_library
from tests.support import tap_process
from tests.support.sanitizers import SANITIZERS, fixed_addresses, runtime_of
from tests.support.tap_traffic import (
    FLAGS,
    SCENARIOS,
    hasty_requests,
    reload_under_traffic,
    tally,
    tally_of_reloads,
    write_hasty_model,
    write_native_models,
)
from tests.support.triton import Triton
from tests.support.wait import until

NEED_PYTHON = ("what models see", "cancellation")
ROUNDS, HASTY = 2, 50


@pytest.mark.parametrize("sanitizer", SANITIZERS)
def test_it_runs_clean(tmp_path: Path, sanitizer: str) -> None:
    runtime, variable, options = SANITIZERS[sanitizer]
    env = {"LD_PRELOAD": runtime_of(runtime), variable: options, "TENSORHOP_SAMPLE": "1"}
    package = Path(tensorhop.__file__).parent
    sources = list(package.glob("tap/*.c"))
    built = shared_library("libtensorhop_tap.so", sources, ["-O0", "-fvisibility=hidden", f"-fsanitize={sanitizer}"])
    repository = write_native_models(tmp_path / "models")
    write_hasty_model(repository)
    scenarios = [scenario for name, scenario in SCENARIOS.items() if name not in (*NEED_PYTHON, "warm-up")] * ROUNDS
    tracing = [f"--trace-config={one}" for one in (f"triton,file={tmp_path}/traces", "level=TIMESTAMPS", "rate=3")]
    tap = tap_process.copy_of_tap(tmp_path, built)

    with fixed_addresses(), Triton(repository, env, [*FLAGS, *tracing], grpc=True, tap=tap) as triton:
        try:
            shared = tap_process.shared_memory(triton)
            with ThreadPoolExecutor(8) as pool:
                reloads, hasty = (
                    pool.submit(reload_under_traffic, triton, 1),
                    pool.submit(hasty_requests, triton, HASTY),
                )
                list(pool.map(lambda scenario: scenario.run(triton), scenarios))
            wanted = tally_of_reloads(reloads.result()) + tally(hasty=HASTY, hasty_step=HASTY)
            assert hasty.result() == [] and tap_process.left_open(shared) == []
            assert tap_process.counts(shared) == sum((scenario.counts for scenario in scenarios), Counter(wanted))
            tap_process.ask_to_stop(triton)
            # The collector ends in the tap's exit handler. Later, Triton's libp11-kit hangs under a sanitizer.
            until(lambda: not tap_process.children(triton.pid), timeout=120)
        finally:
            report = re.search(r".*(Sanitizer|runtime error)(?s:.{0,8000})", triton.log_text())
            assert not report, report[0]
    assert "Found 0 live models" in triton.log_text()
