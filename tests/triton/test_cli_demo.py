"""The demo where Triton cannot run. test_cli_install.py has the whole demo."""

import sys

import httpx
import numpy as np
import pytest

from tensorhop_app.cli.traffic import synthetic_frame
from tests.support.command import Running
from tests.support.triton import require_triton


def after(preparation):
    return [sys.executable, "-c", f"import sys; {preparation}; from tensorhop.cli.main import main; sys.exit(main())"]


def assert_serves_the_recording_alone(demo, **query):
    graph = httpx.get(demo.dashboard_url() + "/api/v1/graph", params=query, trust_env=False, timeout=60).json()
    assert [source["kind"] for source in graph["sources"]] == ["recording"]
    assert any(edge["round_trips"] for edge in graph["edges"])
    assert list(demo.processes()) == [demo.process.pid]
    assert demo.press_ctrl_c() == 0
    assert "Traceback" not in demo.output()


def test_recorded_starts_no_triton():
    with Running("demo", "--recorded", "--port", 0) as demo:
        assert_serves_the_recording_alone(demo)


def test_numpy_2_gets_its_remedy(tmp_path):
    require_triton()
    (tmp_path / "numpy-2.1.0.dist-info").mkdir()
    (tmp_path / "numpy-2.1.0.dist-info" / "METADATA").write_text("Name: numpy\nVersion: 2.1.0\n")
    with Running("demo", "--port", 0, env={"PYTHONPATH": tmp_path}) as demo:
        assert_serves_the_recording_alone(demo)
        assert "under NumPy 2.1.0; run `pip install 'numpy<2'`" in demo.output().splitlines()[0]


@pytest.mark.parametrize(
    ("preparation", "words"),
    [
        (
            "import sysconfig; sysconfig.get_config_vars()['LIBDIR'] = sys.base_prefix = '/nowhere'",
            "which this Python lacks; run `apt install libpython3.",
        ),
        ("sys.modules['pytriton'] = None", "pip install nvidia-pytriton"),
    ],
    ids=["libpython", "triton"],
)
def test_a_missing_part_gets_its_remedy(preparation, words):
    require_triton()
    with Running("demo", "--port", 0, program=after(preparation), env={"LD_LIBRARY_PATH": None}) as demo:
        assert_serves_the_recording_alone(demo)
        assert words in demo.output().splitlines()[0]


def test_a_triton_that_fails_to_start_is_explained(tmp_path):
    require_triton()
    (tmp_path / "broken" / "1").mkdir(parents=True)
    (tmp_path / "broken" / "config.pbtxt").write_text("no such field")
    preparation = (
        "import pathlib; from tensorhop_app import resources; recording = resources.gpu_recording(); "
        f"resources.gpu_recording = lambda: recording; resources.models_dir = lambda: pathlib.Path({str(tmp_path)!r})"
    )
    with Running("demo", "--port", 0, program=after(preparation)) as demo:
        demo.wait_for(r"(?s)Triton has exited.*broken")
        assert_serves_the_recording_alone(demo, source="recording")


def test_frames_vary_and_have_bright_spots():
    random = np.random.default_rng(0)
    frames = [synthetic_frame(random) for _ in range(5)]
    assert {(frame.shape, frame.dtype.name) for frame in frames} == {((720, 1280, 3), "uint8")}
    bright_shares = {(frame > 160).mean() for frame in frames}
    assert len(bright_shares) == 5
    assert all(0 < share < 0.2 for share in bright_shares)
