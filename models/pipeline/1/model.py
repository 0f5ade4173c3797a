"""Preprocess, detect, crop and classify, by BLS. The config names the detector and the cropper."""

import json

import triton_python_backend_utils as pb_utils

from tensorhop import TensorHopMixin


def call(model, inputs, output):
    request = pb_utils.InferenceRequest(model_name=model, inputs=inputs, requested_output_names=[output])
    response = request.exec()
    if response.has_error():
        raise pb_utils.TritonModelException(response.error().message())
    return pb_utils.get_output_tensor_by_name(response, output)


class TritonPythonModel(TensorHopMixin):
    def initialize(self, args):
        parameters = json.loads(args["model_config"])["parameters"]
        self.detect = parameters["detect"]["string_value"]
        self.crop = parameters["crop"]["string_value"]

    def execute(self, requests):
        responses = []
        for request in requests:
            frame = call("preprocess", request.inputs(), "FRAME")
            boxes = call(self.detect, [frame], "BOXES")
            crops = call(self.crop, [frame, boxes], "CROPS")
            labels = call("classify", [crops], "LABELS")
            responses.append(pb_utils.InferenceResponse([boxes, labels]))
        return responses
