"""A store with a past, which a running service cannot be given: a deploy that slows a model, and a server that left."""

import random
import time
from contextlib import closing

from tests.support.batches import MS, Clock, Stub, span, tensor
from tests.support.fleet import DAY_S, SECOND_NS, Running
from tests.support.gpu_traffic import GpuTraffic
from tests.support.hub import Store

STEP_S, STEPS, DEPLOY_STEP, REQUESTS = 10, 30, 15, 10


def write_history(data_dir):
    """
    `detector` takes about 10 ms in version 1 and 30 ms in version 2, where one request in ten takes 90 ms and one fails
    now and then. `callee` has round trips until that deploy. Gives the Unix seconds of the start and of the deploy.
    """
    clock, chance = Clock(), random.Random(1)
    start_s = (int(time.time()) - 1800) // STEP_S * STEP_S
    clock.now_ns = start_s * SECOND_NS + 500 * MS
    old, new = (Stub("detector", "pod-a:8000", version=version) for version in "12")
    traffic = GpuTraffic()
    with closing(Running(lambda: Store(data_dir, 30 * DAY_S, 2**28), clock)) as service:
        for step in range(STEPS):
            deployed = step >= DEPLOY_STEP
            if step == DEPLOY_STEP:
                service.send(old, last=True)
            spans = [
                span(
                    0,
                    ((30 if number else 90) if deployed else 10) * chance.uniform(0.9, 1.1),
                    request_id=f"req-{step}-{number}",
                    error="It broke." if deployed and step % 5 == number == 1 else None,
                )
                for number in range(REQUESTS)
            ]
            service.send(new if deployed else old, *spans)
            if deployed:
                for model in traffic.caller, traffic.callee:
                    service.serve(model, 3, probed=True, tensors=[tensor("X", "input", "gpu:0")])
            else:
                for batch in traffic.request():
                    service.hub.ingest(batch)
            service.wait(STEP_S)
        service.hub.close()
    return start_s, start_s + DEPLOY_STEP * STEP_S
