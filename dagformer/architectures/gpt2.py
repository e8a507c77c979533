"""GPT-2: a layer norm before the heads and before the MLP, learned positions, biases everywhere."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from ..ops import linear
from . import Affine, Architecture


class GPT2(Architecture):
    model_type = "gpt2"

    def __init__(self, stock: Any) -> None:
        super().__init__(stock)
        self.blocks = list(stock.transformer.h)

    @staticmethod
    def check(config: Any) -> None:
        if config.add_cross_attention:
            raise ValueError("A GPT-2 with cross-attention cannot be routed.")

    def leading_token(self) -> int | None:
        return self.stock.config.bos_token_id

    def lay_out(self) -> None:
        # Conv1D keeps its weight as [in, out]. The same values, stored output by output, suit `linear`.
        for module in self.stock.modules():
            if isinstance(module, Conv1D):
                module.weight.data = module.weight.data.T.contiguous().T

    def embed(self, ids: Tensor, positions: Tensor) -> tuple[Tensor, None]:
        return self.stock.transformer.wte(ids) + self.stock.transformer.wpe(positions), None

    def before_heads(self, layer: int, x: Tensor) -> Tensor:
        return self.blocks[layer].ln_1(x)

    def projections(self, layer: int) -> list[Affine]:
        fused = self.blocks[layer].attn.c_attn
        return list(zip(fused.weight.T.chunk(3), fused.bias.chunk(3), strict=True))

    def attention_scale(self, layer: int) -> float:
        return self.blocks[layer].attn.scaling

    def output_weight(self, layer: int) -> Tensor:
        return self.blocks[layer].attn.c_proj.weight.T

    def feed_forward(self, layer: int, stream: Tensor) -> Tensor:
        block = self.blocks[layer]
        mlp, bias = block.mlp, block.attn.c_proj.bias  # this bias belongs to no head, so it joins the trunk
        hidden = linear(block.ln_2(stream + bias), mlp.c_fc.weight.T, mlp.c_fc.bias)
        fused = (
            self.stock.config.activation_function == "gelu_new"
        )  # the same function in one step, not eight
        hidden = F.gelu(hidden, approximate="tanh") if fused else mlp.act(hidden)
        return bias + linear(hidden, mlp.c_proj.weight.T, mlp.c_proj.bias)

    def final_norm(self, stream: Tensor) -> Tensor:
        return self.stock.transformer.ln_f(stream)
