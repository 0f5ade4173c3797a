from importlib.util import find_spec

import pytest

from tensorhop.cli import loopback
from tests.support.machine import has_gpu
from tests.support.ports import reserved_port

# Before any test imports it, so that none can take a port without reserving it.
loopback.free_port = reserved_port

# The first test to need a scenario runs it, and the corpus loads PyTorch in about a hundred models.
GPU_TIMEOUT_S = 3600
# Their verdicts rest on durations, rates or deadlines, which a busy neighbour would change.
ALONE = {"test_findings.py", "test_page_live.py", "test_prometheus.py", "test_service_faults.py"}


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
