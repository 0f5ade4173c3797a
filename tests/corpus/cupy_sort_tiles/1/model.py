import cupy
import numpy
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests):
        return [pb_utils.InferenceResponse([pb_utils.Tensor("Y", self.run(request))]) for request in requests]

    def run(self, request):
        tiles = pb_utils.get_input_tensor_by_name(request, "X").as_numpy()
        energy = cupy.asnumpy(cupy.asarray(tiles) * 8)
        ranked = numpy.sort(tiles, axis=2)
        top = cupy.asarray(ranked) * 2
        return numpy.append(cupy.asnumpy(top.sum(axis=1)), energy.max())
