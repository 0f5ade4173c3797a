"""The steps of docs/walkthrough.md on a GPU, with the commands that it gives."""

import shutil
import sys
import time
from pathlib import Path

from tensorhop.cli.loopback import answers, free_port
from tensorhop_app.resources import models_dir
from tests.support.command import Running, closed_url, tensorhop
from tests.support.edits import apply_edits
from tests.support.replay import Replay
from tests.support.wait import until

TRAFFIC = (sys.executable, Path(__file__).parents[2] / "deploy" / "traffic.py")


def _record(models, path):
    url, port = closed_url(), free_port()
    flags = (f"--http-port={port}", "--allow-grpc=0", "--allow-metrics=0")
    with Running("run", "--url", url, "--model-repository", models, "--", *flags):
        until(lambda: answers(f"http://127.0.0.1:{port}/v2/health/ready"), timeout=180)
        with Running(f"127.0.0.1:{port}", program=TRAFFIC):
            time.sleep(10)  # CuPy compiles its kernels on the first requests.
            assert tensorhop("record", "--seconds", 10, "-o", path, env={"TENSORHOP_URL": url}).returncode == 0


def walkthrough(out, scratch):
    models = shutil.copytree(models_dir(), scratch / "my-models", ignore=shutil.ignore_patterns("__pycache__"))
    before = out / "walkthrough_before.jsonl.gz"
    _record(models, before)
    apply_edits(models, [finding for finding in Replay(before).findings if finding["model"] == "crop_model_code"])
    _record(models, out / "walkthrough_after.jsonl.gz")
    return {}
