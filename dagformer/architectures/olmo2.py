"""OLMo-2: RMS norms after the heads and after the MLP, and on whole queries and keys; rotary positions."""

from typing import Any

import torch
from torch import Tensor

from ..ops import linear, precise, rms_norm
from . import Affine, Architecture


class Olmo2(Architecture):
    model_type = "olmo2"

    def __init__(self, stock: Any) -> None:
        super().__init__(stock)
        self.blocks = list(stock.model.layers)
        self.eps = stock.config.rms_norm_eps

    @staticmethod
    def check(config: Any) -> None:
        if config.num_key_value_heads != config.num_attention_heads:
            raise ValueError("An OLMo-2 with grouped keys cannot be routed: each head needs keys of its own.")
        if config.attention_bias:
            raise ValueError("An OLMo-2 with attention biases cannot be routed.")

    def embed(self, ids: Tensor, positions: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        trunk = self.stock.model.embed_tokens(ids)
        cos, sin = self.stock.model.rotary_emb(trunk, positions)  # [batch, seq, dim]
        first, second = sin.chunk(2, -1)
        return trunk, (cos[:, :, None], torch.cat([-first, second], -1)[:, :, None])

    def projections(self, layer: int) -> list[Affine]:
        attention = self.blocks[layer].self_attn
        return [(part.weight, None) for part in (attention.q_proj, attention.k_proj, attention.v_proj)]

    def prepare(self, layer: int, q: Tensor, k: Tensor, rotation: Any) -> tuple[Tensor, Tensor]:
        attention, (cos, signed_sin) = self.blocks[layer].self_attn, rotation

        def norm_and_rotate(x: Tensor, weight: Tensor) -> Tensor:
            x = rms_norm(x.flatten(2), weight, self.eps).view(x.shape)
            return torch.addcmul(x * cos, x.roll(x.shape[-1] // 2, -1), signed_sin).to(x.dtype)

        return norm_and_rotate(q, attention.q_norm.weight), norm_and_rotate(k, attention.k_norm.weight)

    def attention_scale(self, layer: int) -> float:
        return self.blocks[layer].self_attn.scaling

    def output_weight(self, layer: int) -> Tensor:
        return self.blocks[layer].self_attn.o_proj.weight

    def output_norm(self, layer: int, raw: Tensor) -> tuple[Tensor, Tensor]:
        scale = (precise(raw).square().mean(-1, keepdim=True) + self.eps).rsqrt()
        return scale, self.blocks[layer].post_attention_layernorm.weight

    def feed_forward(self, layer: int, stream: Tensor) -> Tensor:
        block = self.blocks[layer]
        mlp = block.mlp
        hidden = mlp.act_fn(linear(stream, mlp.gate_proj.weight)) * linear(stream, mlp.up_proj.weight)
        return rms_norm(
            linear(hidden, mlp.down_proj.weight), block.post_feedforward_layernorm.weight, self.eps
        )

    def final_norm(self, stream: Tensor) -> Tensor:
        return rms_norm(stream, self.stock.model.norm.weight, self.eps)
