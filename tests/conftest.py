from importlib.util import find_spec

import hypothesis
import pytest

from tensorhop.cli import loopback
from tests.support.machine import has_gpu, has_onnx_runtime
from tests.support.ports import reserved_port

# Before any test imports it, so that none can take a port without reserving it.
loopback.free_port = reserved_port

hypothesis.settings.register_profile(
    "steady", derandomize=True, database=None, deadline=None, suppress_health_check=[hypothesis.HealthCheck.too_slow]
)
hypothesis.settings.load_profile("steady")

if not has_onnx_runtime():
    collect_ignore = ["triton/test_onnx_runtime.py"]
# The first test to need a scenario runs it, and the corpus loads PyTorch in about a hundred models.
GPU_TIMEOUT_S = 3600
# The product judges real durations in them, which a busy neighbour would change. A test that only waits needs no place.
ALONE = {
    "test_advice.py",
    "test_compare_and_capture.py",
    "test_findings.py",
    "test_onnx_runtime.py",
    "test_slow_and_stuck.py",
    "test_slow_lines.py",
}


@pytest.hookimpl(tryfirst=True)  # -m selects by the marks added here.
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    needing_gpu = [item for item in items if item.get_closest_marker("gpu")]
    lacking_gpu = needing_gpu and not has_gpu()
    for item in needing_gpu:
        item.add_marker(pytest.mark.alone)
        item.add_marker(pytest.mark.timeout(GPU_TIMEOUT_S))
        if lacking_gpu:
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))
    for item in items:
        if item.path.name in ALONE:
            item.add_marker(pytest.mark.alone)


@pytest.fixture(autouse=True)
def _gpu_libraries(request):
    if request.node.get_closest_marker("gpu") and not (find_spec("torch") and find_spec("cupy")):
        pytest.skip("needs PyTorch and CuPy")


@pytest.fixture(scope="session")
def clickhouse():
    from tests.support.clickhouse import running_clickhouse

    with running_clickhouse() as running:
        yield running
