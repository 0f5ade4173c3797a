"""Reading what the tap reported, and clients that the plain helpers do not cover."""

import contextlib
import queue

import numpy as np
import tritonclient.grpc as grpc

from tests.support.wait import until

X = {"X": np.array([1, 2, 3], np.float32)}


def grpc_inputs(array):
    return [grpc.InferInput("X", list(array.shape), "FP32").set_data_from_numpy(array)]


def grpc_client(triton):
    return grpc.InferenceServerClient(f"127.0.0.1:{triton.grpc_port}")


@contextlib.contextmanager
def grpc_stream(triton, cancel=False):
    """
    Yields the client and a queue of its (result, error) pairs. `cancel` is for requests that will still be open.

    A cancellation that meets the last response can leave Triton holding the model, which then delays its exit.
    """
    answers = queue.Queue()
    with grpc_client(triton) as client:
        client.start_stream(lambda result, error: answers.put((result, error)))
        try:
            yield client, answers
        except BaseException:
            cancel = True
            raise
        finally:
            client.stop_stream(cancel_requests=cancel)


def stream(triton, model, array=X["X"], **options):
    """Every output of one request, and then its error if it has one."""
    with grpc_stream(triton) as (client, answers):
        client.async_stream_infer(model, grpc_inputs(array), enable_empty_final_response=True, **options)
        seen = []
        while True:
            result, error = answers.get(timeout=60)
            if error is not None:
                return [*seen, str(error)]
            if result.as_numpy("Y") is not None:
                seen.append(result.as_numpy("Y").tolist())
            if result.get_response().parameters["triton_final_response"].bool_param:
                return seen


def whole_traces(service, count, model, **query):
    """The traces of clients' requests to `model`, once there are so many and none lacks a span."""

    def found():
        rows = service.get("/api/v1/traces", model=model, limit=1000, **query)["traces"]
        rows = [row for row in rows if row["model"] == model and not row["incomplete"]]
        return len(rows) >= count and rows

    return [service.get(f"/api/v1/traces/{row['id']}") for row in until(found, timeout=60)]


def outline(trace, parent_id=None):
    """Such as "pipeline(first, caller(leaf))"."""
    children = [span for span in trace["spans"] if span["parent_id"] == parent_id]
    parts = [(span["model"], outline(trace, span["id"])) for span in children]
    return ", ".join(f"{model}({inner})" if inner else model for model, inner in parts)


def nodes(service):
    return {node["model"]: node for node in service.get("/api/v1/graph")["nodes"]}


def statistics(triton):
    import httpx

    found = httpx.get(f"{triton.url}/v2/models/stats", trust_env=False, timeout=60).json()["model_stats"]
    return {model["name"]: model["inference_stats"] for model in found}
