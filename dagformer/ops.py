"""Numerical pieces that every model family shares."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_X86 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def precise(x: Tensor) -> Tensor:
    """x in at least float32."""
    return x.float() if x.itemsize < 4 else x


def rms_norm(x: Tensor, weight: Tensor, eps: float | None) -> Tensor:
    wide = precise(x)
    return F.rms_norm(wide, x.shape[-1:], weight.to(wide.dtype), eps).to(x.dtype)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """F.linear by the fastest public route. Each route reads the [out, in] weight where it lies.

    On an AMD processor, oneDNN is about twice as fast as the BLAS that F.linear uses.
    """
    onednn = _X86 and torch.backends.mkldnn.enabled and x.is_cpu
    if not (onednn and weight.dtype == torch.float32 and weight.is_contiguous()):
        return F.linear(x, weight, bias)
    (n_out, n_in), rows = weight.shape, x.reshape(-1, x.shape[-1])
    forward_only = not torch.is_grad_enabled()  # only the last route has a fast backward pass
    if forward_only and len(rows) == 1 and n_out % 16 == 0:
        # One token is bound by memory, which BLAS reads fastest as a batch of matrix-vector products.
        y = torch.bmm(weight.view(16, -1, n_in), rows.T.expand(16, -1, -1))
    elif forward_only and 8 <= len(rows) <= 64:
        # oneDNN reorders its filters on every call but not its image, so let the weight be the image.
        # Dilation changes nothing here, except that one thread would otherwise fall back to BLAS.
        image = weight.view(1, n_out, 1, n_in).permute(0, 3, 1, 2)
        y = F.conv2d(image, rows[..., None, None], dilation=2).contiguous()
    else:
        y = F.linear(rows.to_mkldnn(), weight).to_dense()
    y = y.view(*x.shape[:-1], n_out)
    return y if bias is None else y + bias


class AddZeroProduct(torch.autograd.Function):
    """`total.baddbmm_(weights, sources)` for weights that are all 0. Only their gradient is left to compute."""

    @staticmethod
    def forward(ctx: Any, total: Tensor, weights: Tensor, sources: Tensor) -> Tensor:
        ctx.mark_dirty(total)
        ctx.save_for_backward(sources)
        return total

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor, Tensor, None]:
        return slope, slope @ ctx.saved_tensors[0].mT, None


class ProjectAlike(torch.autograd.Function):
    """Each head's own input [head, rows, in] through its rows of several fixed weights [out, in].

    The inputs must be equal. So one plain product gives each result [rows, out], and only the gradient is by head.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
        ctx.heads = len(x)
        ctx.save_for_backward(*weights)
        return tuple(linear(x[0], weight) for weight in weights)

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor | None, ...]:
        total = None
        for slope, weight in zip(slopes, ctx.saved_tensors, strict=True):
            factors = (
                slope.unflatten(1, (ctx.heads, -1)).transpose(0, 1),
                weight.unflatten(0, (ctx.heads, -1)),
            )
            total = torch.bmm(*factors) if total is None else total.baddbmm_(*factors)
        return total, *(None for _ in slopes)
