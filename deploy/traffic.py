"""Sends the demo's camera frames to the example pipelines until it is stopped. Usage: traffic.py HOST:PORT"""

import itertools
import sys
import time

import numpy as np
import tritonclient.http as triton

from tensorhop_app.cli.traffic import PIPELINES, synthetic_frame

PAUSE_S = 0.1


def send_frames(address: str) -> None:
    random = np.random.default_rng()
    with triton.InferenceServerClient(address, network_timeout=120) as client:
        for number, pipeline in enumerate(itertools.cycle(PIPELINES), start=1):
            frame = synthetic_frame(random)
            image = triton.InferInput("IMAGE", list(frame.shape), "UINT8").set_data_from_numpy(frame)
            try:
                client.infer(pipeline, [image], request_id=f"frame-{number}")
            except (OSError, triton.InferenceServerException) as error:
                print(f"{address} did not answer for {pipeline} ({error}); trying again.", flush=True)
                time.sleep(2)
            time.sleep(PAUSE_S)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    send_frames(sys.argv[1])
