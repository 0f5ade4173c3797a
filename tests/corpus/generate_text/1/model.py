import numpy as np
import torch
import triton_python_backend_utils as pb_utils
from transformers import GPT2Config, GPT2LMHeadModel


class TritonPythonModel:
    def initialize(self, args):
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        torch.manual_seed(0)
        config = GPT2Config(
            vocab_size=256, n_positions=64, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
        )
        self.lm = GPT2LMHeadModel(config).to(self.device).eval()

    @torch.no_grad()
    def execute(self, requests):
        responses = []
        for request in requests:
            frames = pb_utils.get_input_tensor_by_name(request, "FRAMES").as_numpy()
            prompt = torch.from_numpy((frames * 255).astype(np.int64)).to(self.device)
            tokens = self.lm.generate(
                prompt,
                attention_mask=torch.ones_like(prompt),
                min_new_tokens=12,
                max_new_tokens=12,
                do_sample=False,
                pad_token_id=0,
            )
            scores = tokens[0].float().cpu().numpy()
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("SCORES", scores)]))
        return responses
