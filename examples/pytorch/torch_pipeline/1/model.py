"""Segments an image and embeds its tiles, by BLS."""

import triton_python_backend_utils as pb_utils


def call(model, inputs, output):
    request = pb_utils.InferenceRequest(model_name=model, inputs=inputs, requested_output_names=[output])
    response = request.exec()
    if response.has_error():
        raise pb_utils.TritonModelException(response.error().message())
    return pb_utils.get_output_tensor_by_name(response, output)


class TritonPythonModel:
    def execute(self, requests):
        responses = []
        for request in requests:
            coverage = call("torch_segment", request.inputs(), "COVERAGE")
            embeddings = call("torch_embed", request.inputs(), "EMBEDDINGS")
            responses.append(pb_utils.InferenceResponse([coverage, embeddings]))
        return responses
