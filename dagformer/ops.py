"""Numerical pieces that every model family shares."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

Objective = Callable[[Tensor], Tensor]  # next-token logits [vocab] -> a number


def precise(x: Tensor) -> Tensor:
    """x in at least float32."""
    return x.float() if x.itemsize < 4 else x


def rms_norm(x: Tensor, weight: Tensor, eps: float | None) -> Tensor:
    wide = precise(x)
    return F.rms_norm(wide, x.shape[-1:], weight.to(wide.dtype), eps).to(x.dtype)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """F.linear, by the route that streams a large [out, in] weight fastest past a few tokens."""
    if not (x.is_cpu and weight.dtype == torch.float32 and weight.is_contiguous()):
        return F.linear(x, weight, bias)
    n_out, n_in = weight.shape
    image = weight.view(1, n_out, 1, n_in).permute(0, 3, 1, 2)
    y = F.conv2d(image, x.reshape(-1, n_in, 1, 1)).view(-1, n_out).contiguous().view(*x.shape[:-1], n_out)
    return y if bias is None else y + bias
