"""The direct method: every head's input rebuilt from a stack of all earlier outputs.

It follows the equations in docs/routing.md, calls the stock model's own modules, and shares no code
with the engine. It is the tests' reference and the benchmarks' baseline.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from transformers.models.olmo2.modeling_olmo2 import apply_rotary_pos_emb


class Result(NamedTuple):
    logits: torch.Tensor  # [batch, seq, vocab]
    outs: torch.Tensor  # [batch, node, seq, width]
    zs: list  # for each layer, [batch, head, seq, dim]
    patterns: list  # for each layer, [batch, head, query, key]


def rms(x):
    return x * (x.square().mean(-1, keepdim=True) + torch.finfo(x.dtype).eps).rsqrt()


def head_inputs(trunk, outs, gates, norm, parameters, other_outs):
    """outs [batch, source, seq, width] and gates [batch, source, head], to [batch, head, seq, width]."""
    if norm == "rms_pre":
        weights = torch.stack([parameters[f"norms.{node}.weight"] for node in range(outs.shape[1])])
        outs = rms(outs) * weights[:, None]
    gated = torch.einsum("bsh,bstw->bhtw", gates, outs)
    if other_outs is not None:
        gated = gated + torch.einsum("bsh,bstw->bhtw", 1 - gates, other_outs[:, : outs.shape[1]])
    if norm == "gate_mean":
        gated = gated / gates.sum(1).clamp_min(1e-8)[..., None, None]
    if norm == "rms_post":
        gated = rms(gated) * parameters["norm.weight"]
    if norm == "ln_post":
        gated = F.layer_norm(gated, gated.shape[-1:], parameters["norm.weight"], parameters["norm.bias"])
    return trunk[:, None] + gated


def direct(stock, ids, A, norm="none", parameters=None, heads=None, contrast=None):
    """ids and contrast are [batch, seq]; A is [N, N] or [batch, N, N]."""
    olmo = stock.config.model_type == "olmo2"
    n_heads, width = stock.config.num_attention_heads, stock.config.hidden_size
    dim, (batch, seq) = width // n_heads, ids.shape
    other = None if contrast is None else direct(stock, contrast, torch.ones_like(A))
    A = A.to(stock.device, stock.dtype).expand(batch, -1, -1)
    positions = torch.arange(seq, device=ids.device)[None]
    future = torch.ones(seq, seq, dtype=torch.bool, device=ids.device).triu(1)
    if olmo:
        trunk = stock.model.embed_tokens(ids)
        cos, sin = stock.model.rotary_emb(trunk, positions)
    else:
        trunk = stock.transformer.wte(ids) + stock.transformer.wpe(positions)
    outs, zs, patterns = trunk.new_zeros(batch, 0, seq, width), [], []

    def project(x, weight):
        return torch.einsum("bhtw,hdw->bthd", x, weight.unflatten(0, (n_heads, dim))).flatten(2)

    def split(x):
        return x.unflatten(-1, (n_heads, dim)).transpose(1, 2)

    for layer, block in enumerate(stock.model.layers if olmo else stock.transformer.h):
        first = layer * n_heads
        x = trunk[:, None].expand(-1, n_heads, -1, -1)
        if layer:
            gates = A[:, :first, first : first + n_heads]
            x = head_inputs(trunk, outs, gates, norm, parameters, other and other.outs)
        if olmo:
            attention = block.self_attn
            q = split(attention.q_norm(project(x, attention.q_proj.weight)))
            k = split(attention.k_norm(project(x, attention.k_proj.weight)))
            v = split(project(x, attention.v_proj.weight))
            q, k = apply_rotary_pos_emb(q, k, cos, sin)
            output = attention.o_proj.weight.T
        else:
            x, fused = block.ln_1(x), block.attn.c_attn
            parts = zip(fused.weight.T.chunk(3), fused.bias.chunk(3), strict=True)
            q, k, v = (split(project(x, weight) + bias) for weight, bias in parts)
            output = block.attn.c_proj.weight
        patterns.append((q @ k.mT / dim**0.5).masked_fill(future, -torch.inf).softmax(-1))
        z = patterns[-1] @ v
        if heads is not None:
            gate = heads[first : first + n_heads, None, None]
            z = gate * z + (1 - gate) * (other.zs[layer] if other else 0)
        zs.append(z)
        out = torch.einsum("bhtd,hdw->bhtw", z, output.unflatten(0, (n_heads, dim)))
        if olmo:
            post = block.post_attention_layernorm
            variance = out.sum(1, keepdim=True).square().mean(-1, keepdim=True)
            out = post.weight * out / (variance + post.variance_epsilon).sqrt()
        outs = torch.cat([outs, out], 1)
        if olmo:
            trunk = trunk + block.post_feedforward_layernorm(block.mlp(trunk + outs.sum(1)))
        else:
            trunk = trunk + block.attn.c_proj.bias
            trunk = trunk + block.mlp(block.ln_2(trunk + outs.sum(1)))

    final = stock.model.norm if olmo else stock.transformer.ln_f
    return Result(stock.lm_head(final(trunk + outs.sum(1))), outs, zs, patterns)
