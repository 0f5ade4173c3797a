import triton_python_backend_utils as pb_utils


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
        first = call("bls_forced_encoder", given)
        return call("bls_forced_head", pb_utils.Tensor.from_dlpack("X", first.to_dlpack()))
