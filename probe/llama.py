"""Llama's decoder layer for int8 weights, in few operations: in a small model their overhead rivals the work.

It computes on float32 arrays. Only attention, with its cache, is in bfloat16.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import Cache
from transformers.models.llama.modeling_llama import LlamaDecoderLayer

from .kernels import Floats, attend, rms_norm, rotate


class FusedLlamaLayer(LlamaDecoderLayer):  # a subclass, so that output_hidden_states still finds it
    def __init__(self, stock: LlamaDecoderLayer) -> None:
        nn.Module.__init__(self)
        attention, mlp = stock.self_attn, stock.mlp
        self.index = attention.layer_idx
        self.heads = attention.config.num_attention_heads
        self.kv_heads = self.heads // attention.num_key_value_groups
        self.eps = attention.config.rms_norm_eps
        self.attention_norm = stock.input_layernorm.weight.float().numpy()
        self.mlp_norm = stock.post_attention_layernorm.weight.float().numpy()
        # `quantize` goes on to replace these four by Int8Linear.
        self.qkv: Any = _stacked(attention.q_proj, attention.k_proj, attention.v_proj)
        self.out: Any = attention.o_proj
        self.gate_up: Any = _stacked(mlp.gate_proj, mlp.up_proj)
        self.down: Any = mlp.down_proj
        self.activation = mlp.act_fn

    def forward(
        self,
        hidden: Tensor,  # [batch, seq, width]
        attention_mask: Tensor | None,  # [batch, 1, seq, positions]; None where it would be merely causal
        position_embeddings: tuple[Tensor, Tensor],
        cache: Cache | None = None,
        **_: object,
    ) -> Tensor:
        batch, seq, width = hidden.shape
        heads, kv_heads = self.heads, self.kv_heads
        cos, sin = position_embeddings  # [batch, seq, head_dim]
        x = hidden.float().contiguous().numpy().reshape(-1, width)

        qkv = self.qkv.times(rms_norm(x, self.attention_norm, self.eps))
        qkv = qkv.reshape(batch, seq, heads + 2 * kv_heads, -1)
        rotate(qkv, heads + kv_heads, cos.float().numpy(), sin.float().numpy())
        x = x + self.out.times(self._attention(qkv, attention_mask, cache).reshape(len(x), -1))

        both = self.gate_up.times(rms_norm(x, self.mlp_norm, self.eps))
        gate, up = both[:, : both.shape[1] // 2], both[:, both.shape[1] // 2 :]
        x += self.down.times(self.activation.forward(torch.from_numpy(gate)).numpy() * up)
        return torch.from_numpy(x.reshape(batch, seq, width))

    def _attention(self, qkv: Floats, mask: Tensor | None, cache: Cache | None) -> Floats:
        """[batch, seq, all heads, head_dim] -> the query heads' outputs, in that order of axes."""
        batch, seq, _, head_dim = qkv.shape
        sizes = self.heads, self.kv_heads, self.kv_heads
        by_head = torch.from_numpy(qkv.swapaxes(1, 2)).bfloat16()
        q, k, v = by_head.split_with_sizes(sizes, 1)  # [batch, heads, seq, head_dim]
        if cache is not None:
            k, v = cache.update(k, v, self.index)
        if batch == seq == 1 and mask is None:
            return attend(
                qkv[0, 0, : self.heads], k.view(torch.uint16).numpy()[0], v.view(torch.uint16).numpy()[0]
            )
        if seq == 1:  # heads that share keys act as several queries of one head, which reads those keys once
            z = F.scaled_dot_product_attention(q.view(batch, self.kv_heads, -1, head_dim), k, v, mask)
        else:
            z = F.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None, enable_gqa=True)
            z = z.transpose(1, 2)
        return z.float().numpy()


def _stacked(*parts: nn.Linear) -> nn.Linear:
    """One linear layer whose output is those of the parts, side by side."""
    weight = torch.cat([part.weight for part in parts])
    linear = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    linear.weight = nn.Parameter(weight, requires_grad=False)
    if parts[0].bias is not None:
        linear.bias = nn.Parameter(torch.cat([part.bias for part in parts]), requires_grad=False)
    return linear
