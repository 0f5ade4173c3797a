import numpy as np
import torch as th
import triton_python_backend_utils as pb_utils

DEVICE = "cuda" if th.cuda.is_available() else "cpu"


class TritonPythonModel:
    def initialize(self, args):
        self.net = th.nn.AvgPool2d(5, stride=1, padding=2)

    def execute(self, requests):
        arrays = [pb_utils.get_input_tensor_by_name(r, "AUDIO").as_numpy() for r in requests]
        spectra = self.net(th.from_numpy(np.concatenate(arrays)).to(DEVICE)).cpu().numpy()
        mels = np.log(np.maximum(spectra, 1e-5))
        pooled = self.net(th.from_numpy(mels).to(DEVICE)).amax(dim=3).flatten(1).cpu().numpy()
        rows = np.split(pooled, np.cumsum([len(a) for a in arrays])[:-1])
        return [pb_utils.InferenceResponse([pb_utils.Tensor("POOLED", row)]) for row in rows]
