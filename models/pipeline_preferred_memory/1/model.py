"""Slow: `pipeline`, but it asks for the crops on the CPU, and `classify` has to upload them again."""

import triton_python_backend_utils as pb_utils

from tensorhop import TensorHopMixin


def call(model, inputs, output, **options):
    request = pb_utils.InferenceRequest(model_name=model, inputs=inputs, requested_output_names=[output], **options)
    response = request.exec()
    if response.has_error():
        raise pb_utils.TritonModelException(response.error().message())
    return pb_utils.get_output_tensor_by_name(response, output)


class TritonPythonModel(TensorHopMixin):
    def execute(self, requests):
        responses = []
        for request in requests:
            frame = call("preprocess", request.inputs(), "FRAME")
            boxes = call("detect", [frame], "BOXES")
            memory = pb_utils.PreferredMemory(pb_utils.TRITONSERVER_MEMORY_CPU, 0)
            crops = call("crop", [frame, boxes], "CROPS", preferred_memory=memory)
            labels = call("classify", [crops], "LABELS")
            responses.append(pb_utils.InferenceResponse([boxes, labels]))
        return responses
