import numpy as np
import torch
import triton_python_backend_utils as pb
from torch import nn
from transformers import Pipeline, ViTConfig, ViTModel


class Embedder(Pipeline):
    def _sanitize_parameters(self, **kwargs):
        return {}, {}, {}

    def preprocess(self, planes):
        return {"pixel_values": torch.from_numpy(planes)[None]}

    def _forward(self, inputs):
        return {"pooled": self.model(**inputs).pooler_output}

    def postprocess(self, outputs):
        return outputs["pooled"][0].numpy()


class TritonPythonModel:
    def initialize(self, args):
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, groups=4), nn.SiLU()).to(self.device)
        config = ViTConfig(
            image_size=512,
            patch_size=64,
            num_channels=4,
            hidden_size=32,
            intermediate_size=64,
            num_hidden_layers=1,
            num_attention_heads=2,
        )
        self.embed = Embedder(model=ViTModel(config).eval(), device=self.device)

    def execute(self, requests):
        return [self.respond(request) for request in requests]

    def respond(self, request):
        features = self.predict(pb.get_input_tensor_by_name(request, "images").as_numpy())
        return pb.InferenceResponse(output_tensors=[pb.Tensor("features", features)])

    @torch.inference_mode()
    def predict(self, images):
        matte = self.net(torch.from_numpy(images).to(self.device)).cpu().numpy()
        embedding = self.embed(images * images)
        return np.append(embedding, matte.mean())
