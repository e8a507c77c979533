"""Weights in 8 bits, for a CPU. A token's time is mostly spent reading them, so this about halves it."""

import numpy as np
import torch
import torch.nn.functional as F
from llvmlite.binding import get_host_cpu_features
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.models.llama.modeling_llama import LlamaDecoderLayer

from .capture import decoder_layers
from .kernels import Floats, product
from .llama import FusedLlamaLayer

HAS_BFLOAT16 = get_host_cpu_features().get("avx512bf16")
DENSE_DTYPE = torch.bfloat16 if HAS_BFLOAT16 else torch.float32
FEW_ROWS = 12 if HAS_BFLOAT16 else 32  # with more, a dense product is the faster way
BLOCK = 2**23  # weights widened for it at a time, which bounds the memory that this takes
CONVERTED_ROWS = 512  # quantised at a time: few enough to stay in the CPU's cache


class Int8Linear(nn.Module):
    """A linear layer with int8 weights, kept in `memory`, and one scale for each output."""

    def __init__(self, linear: nn.Linear, memory: NDArray[np.int8]) -> None:
        super().__init__()
        self.arrays = memory.reshape(linear.weight.shape), np.empty(linear.out_features, np.float32)
        self.weight = nn.Buffer(torch.from_numpy(self.arrays[0]))  # [out, in]
        self.scale = nn.Buffer(torch.from_numpy(self.arrays[1]))  # [out]
        self.bias = linear.bias
        blocks = (tensor.split(CONVERTED_ROWS) for tensor in (linear.weight, self.weight, self.scale))
        for dense, weight, scale in zip(*blocks, strict=True):
            dense = dense.to(torch.float32, copy=True)
            scale.copy_(dense.abs().amax(1).clamp(min=1e-20) / 127)
            weight.copy_(dense.div_(scale[:, None]).round_().clamp_(-127, 127))

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1]).float().contiguous().numpy()
        return torch.from_numpy(self.times(rows)).to(x.dtype).view(*x.shape[:-1], -1)

    def times(self, x: Floats) -> Floats:
        """[rows, in] -> [rows, out]."""
        if len(x) <= FEW_ROWS:
            y = product(x, *self.arrays)
        else:
            rows = torch.from_numpy(x).to(DENSE_DTYPE)
            blocks = self.weight.split(BLOCK // x.shape[1])
            parts = [F.linear(rows, block.to(DENSE_DTYPE)) for block in blocks]
            y = (torch.cat(parts, 1) * self.scale).numpy()
        return y if self.bias is None else y + self.bias.float().numpy()


def quantize(model: PreTrainedModel) -> None:
    """Replace, in place, the linear layers of a bfloat16 model on the CPU."""
    # One array for all, because NumPy asks for huge pages for a large one, and they are read faster.
    size = sum(module.weight.numel() for module in model.modules() if type(module) is nn.Linear)
    memory = np.empty(size, np.int8)
    layers = decoder_layers(model)
    for index, layer in enumerate(layers):
        if type(layer) is LlamaDecoderLayer:
            layers[index] = FusedLlamaLayer(layer)
        memory = _replace_linears(layers[index], memory)  # at once, so that the fused copies do not pile up
    _replace_linears(model, memory)
    # What is left keeps the whole checkpoint mapped. Unless it is the larger part, a copy takes less memory.
    if sum(weight.nbytes for weight in model.parameters()) < size:
        for weight in model.parameters():
            weight.data = weight.clone()


def _replace_linears(root: nn.Module, memory: NDArray[np.int8]) -> NDArray[np.int8]:
    """Gives what is left of the memory."""
    for name, module in list(root.named_modules()):
        if type(module) is nn.Linear:
            taken, memory = np.split(memory, [module.weight.numel()])
            root.set_submodule(name, Int8Linear(module, taken))
    return memory
