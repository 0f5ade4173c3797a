import numpy as np
import triton_python_backend_utils as pb_utils
from torch.utils.dlpack import from_dlpack


def call(model, tensor):
    response = pb_utils.InferenceRequest(model_name=model, requested_output_names=["Y"], inputs=[tensor]).exec()
    if response.has_error():
        raise pb_utils.TritonModelException(response.error().message())
    return pb_utils.get_output_tensor_by_name(response, "Y")


class TritonPythonModel:
    def execute(self, requests):
        return [pb_utils.InferenceResponse([self.run(request)]) for request in requests]

    def run(self, request):
        given = pb_utils.get_input_tensor_by_name(request, "X")
        first = call("bls_unwatched_encoder", given)
        maps = from_dlpack(first.to_dlpack()).cpu().numpy()
        second = call("bls_unwatched_head", pb_utils.Tensor("X", np.clip(maps, 0, 6)))
        return second
