"""`tensorhop run -- python app.py`, where PyTriton starts the server and the user's code runs outside the stub."""

import os
import sys
import sysconfig
import tempfile

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from tensorhop.cli.loopback import answers, free_port
from tests.support import tap_process
from tests.support.command import Running
from tests.support.service import Service
from tests.support.tap_traffic import tally
from tests.support.tapped import whole_traces
from tests.support.triton import FAULT, infer, require_triton
from tests.support.wait import until

APP = """
import sys, time

import numpy as np
from pytriton.model_config import ModelConfig, Tensor
from pytriton.triton import Triton, TritonConfig


def double(requests):
    if any(request["X"].min() < 0 for request in requests):
        raise ValueError("a negative number")
    print("parameters:", *(sorted(request.parameters) for request in requests), flush=True)
    time.sleep(0.03)
    return [{"Y": 2 * request["X"]} for request in requests]


config = TritonConfig(http_address="127.0.0.1", http_port=int(sys.argv[1]), allow_grpc=False, allow_metrics=False)
with Triton(config=config) as triton:
    tensors = {kind: [Tensor((-1,), np.float32, name)] for kind, name in (("inputs", "X"), ("outputs", "Y"))}
    triton.bind("double", double, **tensors, config=ModelConfig(max_batch_size=8))
    triton.serve()
"""


def test_its_requests_are_counted_and_traced_and_its_refusal_of_statistics_is_not_down(tmp_path):
    require_triton()
    (tmp_path / "app.py").write_text(APP)
    port, row = free_port(), np.array([[1, 2, 3]], np.float32)
    # PyTriton puts sockets in its home, whose paths can have only 107 bytes.
    with Service(["--triton", f"127.0.0.1:{port}"]) as service, tempfile.TemporaryDirectory() as home:
        env = {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": "1", "PYTRITON_HOME": home}
        # As in an activated environment, and with this Python's own libpython for the stub, not the system's.
        env["PATH"] = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
        env["LD_LIBRARY_PATH"] = sysconfig.get_config_var("LIBDIR")
        with Running("run", "--", sys.executable, "app.py", port, env=env, cwd=tmp_path) as run:
            ready = f"http://127.0.0.1:{port}/v2/models/double/ready"
            until(lambda: run.process.poll() is not None or answers(ready), timeout=180)
            assert run.process.poll() is None, run.output()
            for _ in range(5):
                assert infer(port, "double", {"X": row}, parameters={"own": 1})["Y"].tolist() == [[2, 4, 6]]
            with pytest.raises(InferenceServerException, match="a negative number"):
                infer(port, "double", {"X": -row})

            until(lambda: tap_process.counts_in_service(service) == tally({"double": 1}, double=6), timeout=60)
            traces = whole_traces(service, 6, "double")
            (failed,) = [trace for trace in traces if trace["error"]]
            for trace in (trace for trace in traces if trace is not failed):
                (span,) = trace["spans"]
                assert span["witnesses"] == ["tap", "mixin"] and span["phases"]["compute_ns"] > 0 and not span["lines"]
                assert [(tensor["name"], tensor["shape"]) for tensor in span["tensors"]] == [
                    ("X", [1, 3]),
                    ("Y", [1, 3]),
                ]
            assert run.output().count("parameters: ['own']\n") == 5

            def watched():
                return [triton for triton in service.get("/api/v1/status")["tritons"] if triton["state"] == "up"]

            # It answers 403 for statistics, which are not asked for once the tap is heard.
            until(lambda: [triton for triton in watched() if triton["error"] is None])
            assert [tap["state"] for tap in service.get("/api/v1/status")["taps"]] == ["on"]
            assert run.press_ctrl_c() == 0
            until(lambda: not run.processes(), timeout=60)
            assert FAULT not in run.output()
