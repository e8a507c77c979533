"""Weights in 8 bits, for a CPU. A token's time is mostly spent reading them, so this about halves it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.models.llama.modeling_llama import LlamaDecoderLayer

from .capture import decoder_layers
from .llama import FusedLlamaLayer

FEW_ROWS = 28  # with more, widening the weights for a dense product is the faster way
BLOCK = 2**23  # weights widened at a time, which bounds the memory that this takes
CONVERTED_ROWS = 512  # quantised at a time: few enough to stay in the CPU's cache
ALIGNMENT = 16  # the kernel reads each row of weights in aligned runs of this length
DENSE_DTYPE = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


class Int8Linear(nn.Module):
    """A linear layer with int8 weights, one scale for each output, and bfloat16 activations."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight = nn.Buffer(torch.empty_like(linear.weight, dtype=torch.int8))  # [out, in]
        self.scale = nn.Buffer(torch.empty_like(linear.weight[:, 0], dtype=torch.bfloat16))  # [out]
        self.bias = linear.bias
        self.block_rows = BLOCK // linear.in_features
        blocks = (tensor.split(CONVERTED_ROWS) for tensor in (linear.weight, self.weight, self.scale))
        for dense, weight, scale in zip(*blocks, strict=True):
            dense = dense.to(torch.float32, copy=True)
            scale.copy_(dense.abs().amax(1).clamp(min=1e-20) / 127)
            weight.copy_(dense.div_(scale[:, None].float()).round_().clamp_(-127, 127))

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        if len(rows) <= FEW_ROWS:
            y = torch._weight_int8pack_mm(rows.contiguous(), self.weight, self.scale)
        else:
            rows = rows.to(DENSE_DTYPE)
            parts = [F.linear(rows, block.to(DENSE_DTYPE)) for block in self.weight.split(self.block_rows)]
            y = torch.cat(parts, 1).mul_(self.scale).to(x.dtype)
        y = y.view(*x.shape[:-1], -1)
        return y if self.bias is None else y + self.bias


def quantize(model: PreTrainedModel) -> None:
    """Replace, in place, the linear layers of a bfloat16 model on the CPU."""
    layers = decoder_layers(model)
    for index, layer in enumerate(layers):
        if type(layer) is LlamaDecoderLayer:
            layers[index] = FusedLlamaLayer(layer)
        _replace_linears(layers[index])  # layer by layer, so that the fused copies do not pile up
    _replace_linears(model)


def is_quantized(model: PreTrainedModel) -> bool:
    return any(isinstance(module, Int8Linear) for module in model.modules())


def _replace_linears(root: nn.Module) -> None:
    for name, module in list(root.named_modules()):
        if type(module) is nn.Linear and module.in_features % ALIGNMENT == 0:
            root.set_submodule(name, Int8Linear(module))
