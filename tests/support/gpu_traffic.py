"""Constructed batches with what only a GPU produces, for testing the service's outer parts on any machine."""

from tests.support.batches import Stub, call, copy, span, tensor

MIB_4 = 4 * 2**20


class GpuTraffic:
    """`caller` hands a GPU tensor to `callee`, which gets it on the CPU and uploads it again: one round trip."""

    def __init__(self, server="test:8000", gpu_inputs=False):
        self.caller = Stub("caller", server, {"kind": "GPU", "gpu_inputs": True}, kind="GPU")
        self.callee = Stub("callee", server, {"kind": "GPU", "gpu_inputs": gpu_inputs}, kind="GPU", gpu="H100")

    def request(self, **entry):
        """The batches of one request. `entry` sets fields of the caller's span."""
        bls = call("callee", 2, 8, line="caller/1/model.py:12")
        sent = [tensor("X", "call_input", "gpu:0", 2, call=0), tensor("Y", "call_output", "gpu:0", 8, call=0)]
        outer = span(
            0, 10, [tensor("IMAGE", "input", shape=(2, 3), dtype="UINT8"), *sent], [bls], **{"probed": True} | entry
        )
        upload = copy("h2d", MIB_4, 5, source=0, line="callee/1/model.py:7")
        received = [tensor("X", "input", "cpu", 4), tensor("Y", "output", "gpu:0", 7)]
        inner = span(4, 7, received, parent=outer, call=bls, copies=[upload], probed=True)
        return [self.callee.batch(inner), self.caller.batch(outer)]

    def post(self, http, **entry):
        for batch in self.request(**entry):
            response = http.post("/api/v1/events", content=batch)
            assert response.status_code == 204, response.text
