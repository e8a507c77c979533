"""bfloat16 weights on a CPU. For a single token, PyTorch reads them at a fraction of the memory's speed."""

import numpy as np
import torch
from torch import Tensor, nn

from .kernels import product


class StreamedLinear(nn.Linear):
    """The same weights, and the same sums in float32. Only their order differs, and with it the rounding."""

    def forward(self, x: Tensor) -> Tensor:
        weight, one_token = self.weight, x.numel() == self.in_features
        if not (one_token and x.is_cpu and weight.dtype == torch.bfloat16) or torch.is_grad_enabled():
            return super().forward(x)
        row, bits = x.reshape(1, -1).float().contiguous().numpy(), weight.view(torch.uint16).numpy()
        y = torch.from_numpy(product(row, bits, np.ones(len(bits), np.float32)))
        return (y if self.bias is None else y + self.bias).to(x.dtype).view(*x.shape[:-1], -1)


def stream_weights(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Linear and module.weight.is_contiguous():
            module.__class__ = StreamedLinear
