"""The demo's clients: synthetic camera frames for each vision pipeline in turn, and questions for the other two."""

import contextlib
import http.client
import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tritonclient.http as triton
from numpy.typing import NDArray

PIPELINES = (
    "pipeline",
    "pipeline_forced_cpu_input",
    "pipeline_preferred_memory",
    "pipeline_model_code",
    "pipeline_cpu_step",
)
_HEIGHT, _WIDTH = 720, 1280
_PAUSE_S = 0.1
_QUESTIONS = ("where do tensors leave the gpu", "why is my pipeline slow", "what does a batcher wait for")
_USERS, _THINKING_S = 6, 0.5


def synthetic_frame(random: np.random.Generator) -> NDArray[np.uint8]:
    """Dark noise with one to six bright discs, so that the number of detections, and with it the shapes, vary."""
    frame = random.integers(0, 40, (_HEIGHT, _WIDTH, 3), dtype=np.uint8)
    for _ in range(random.integers(1, 7)):
        radius = int(random.integers(30, 80))
        top, left = random.integers(0, _HEIGHT - 2 * radius), random.integers(0, _WIDTH - 2 * radius)
        rows, columns = np.ogrid[-radius:radius, -radius:radius]
        square = frame[top : top + 2 * radius, left : left + 2 * radius]
        square[rows**2 + columns**2 < radius**2] = random.integers(170, 256, 3)
    return frame


def send_frames(port: int, stop: threading.Event) -> None:
    """Returns once `stop` is set, and raises what a failed request raises."""
    random = np.random.default_rng()
    with triton.InferenceServerClient(f"127.0.0.1:{port}", network_timeout=120) as client:
        for number, pipeline in enumerate(itertools.cycle(PIPELINES), start=1):
            image = triton.InferInput("IMAGE", [_HEIGHT, _WIDTH, 3], "UINT8")
            image.set_data_from_numpy(synthetic_frame(random))
            client.infer(pipeline, [image], request_id=f"frame-{number}")
            if stop.wait(_PAUSE_S):
                return


def search(port: int, stop: threading.Event) -> None:
    """Every tenth query is empty."""
    with triton.InferenceServerClient(f"127.0.0.1:{port}", network_timeout=120) as client:
        for number in itertools.count(1):
            query = triton.InferInput("QUERY", [1], "BYTES")
            query.set_data_from_numpy(np.array(["" if number % 10 == 5 else _QUESTIONS[number % 3]], object))
            client.infer("search", [query], request_id=f"search-{number}")
            if stop.wait(_THINKING_S):
                return


def ask_questions(port: int, stop: threading.Event) -> None:
    """Several users ask at once. Now and then one types a single word, or nothing."""

    def ask(number: int) -> None:
        query = "" if number % 50 == 0 else "dlpack" if number % 25 == 21 else _QUESTIONS[number % len(_QUESTIONS)]
        # tritonclient streams only over gRPC, which the demo leaves closed.
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
        with contextlib.closing(connection):
            body = json.dumps({"id": f"question-{number}", "QUERY": query})
            connection.request("POST", "/v2/models/rag/generate_stream", body)
            connection.getresponse().read()

    with ThreadPoolExecutor(_USERS) as users:
        for first in itertools.count(1, _USERS):
            list(users.map(ask, range(first, first + _USERS)))
            if stop.wait(_THINKING_S):
                return
