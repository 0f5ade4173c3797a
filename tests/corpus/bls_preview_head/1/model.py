import torch
import torch.nn.functional as F
import triton_python_backend_utils as pb

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class TritonPythonModel:
    def execute(self, requests):
        responses = []
        for request in requests:
            given = pb.get_input_tensor_by_name(request, "X")
            maps = torch.from_dlpack(given).to(DEVICE)
            output = pb.Tensor("Y", F.avg_pool2d(maps, 32).flatten().cpu().numpy())
            responses.append(pb.InferenceResponse([output]))
        return responses
