import torch
import torch.nn.functional as F
import triton_python_backend_utils as pb

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class TritonPythonModel:
    def execute(self, requests):
        responses = []
        for request in requests:
            given = pb.get_input_tensor_by_name(request, "X")
            x = torch.from_numpy(given.as_numpy()).to(DEVICE)
            maps = F.interpolate(x[None], scale_factor=8, mode="bilinear")[0] * 8
            output = pb.Tensor.from_dlpack("Y", maps)
            responses.append(pb.InferenceResponse([output]))
        return responses
