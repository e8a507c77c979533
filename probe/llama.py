"""Llama's decoder layer in half the operations. In a small model their overhead rivals the arithmetic."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import Cache
from transformers.models.llama.modeling_llama import LlamaDecoderLayer


class FusedLlamaLayer(LlamaDecoderLayer):  # a subclass, so that output_hidden_states still finds it
    def __init__(self, stock: LlamaDecoderLayer) -> None:
        nn.Module.__init__(self)
        attention, mlp = stock.self_attn, stock.mlp
        self.index = attention.layer_idx
        self.heads = attention.config.num_attention_heads
        self.kv_heads = self.heads // attention.num_key_value_groups
        self.eps = attention.config.rms_norm_eps
        self.attention_norm = stock.input_layernorm.weight
        self.qkv = _stacked(attention.q_proj, attention.k_proj, attention.v_proj)
        self.out = attention.o_proj
        self.mlp_norm = stock.post_attention_layernorm.weight
        self.gate_up = _stacked(mlp.gate_proj, mlp.up_proj)
        self.activation = mlp.act_fn
        self.down = mlp.down_proj
        self.signs = torch.tensor([-1, 1], dtype=self.mlp_norm.dtype).repeat_interleave(
            attention.head_dim // 2
        )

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

        qkv = self.qkv(F.rms_norm(hidden, (width,), self.attention_norm, self.eps))
        qkv = qkv.view(batch, seq, heads + 2 * kv_heads, -1).transpose(1, 2)
        qk, v = qkv.split_with_sizes((heads + kv_heads, kv_heads), 1)  # [batch, heads, seq, head_dim]
        qk = torch.addcmul(qk * cos[:, None], qk.roll(qk.shape[-1] // 2, -1), sin[:, None] * self.signs)
        q, k = qk.split_with_sizes((heads, kv_heads), 1)
        if cache is not None:
            k, v = cache.update(k, v, self.index)
        if seq == 1:  # heads that share keys act as several queries of one head, which reads those keys once
            x = F.scaled_dot_product_attention(q.view(batch, kv_heads, -1, q.shape[-1]), k, v, attention_mask)
        else:
            x = F.scaled_dot_product_attention(
                q, k, v, attention_mask, is_causal=attention_mask is None, enable_gqa=True
            ).transpose(1, 2)
        hidden = hidden + self.out(x.reshape(batch, seq, -1))

        gate, up = self.gate_up(F.rms_norm(hidden, (width,), self.mlp_norm, self.eps)).chunk(2, -1)
        return hidden + self.down(self.activation(gate) * up)


def _stacked(*parts: nn.Linear) -> nn.Linear:
    """One linear layer whose output is those of the parts, side by side."""
    weight = torch.cat([part.weight for part in parts])
    linear = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    linear.weight = nn.Parameter(weight, requires_grad=False)
    if parts[0].bias is not None:
        linear.bias = nn.Parameter(torch.cat([part.bias for part in parts]), requires_grad=False)
    return linear
