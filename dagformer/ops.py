"""Numerical pieces that every model family shares."""

import torch
import torch.nn.functional as F
from torch import Tensor

_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def precise(x: Tensor) -> Tensor:
    """x in at least float32."""
    return x.float() if x.itemsize < 4 else x


def rms_norm(x: Tensor, weight: Tensor, eps: float | None) -> Tensor:
    wide = precise(x)
    return F.rms_norm(wide, x.shape[-1:], weight.to(wide.dtype), eps).to(x.dtype)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """F.linear, by way of oneDNN where that is faster. It reads the [out, in] weight where it lies."""
    if not (_ONEDNN and x.is_cpu and weight.dtype == torch.float32 and weight.is_contiguous()):
        return F.linear(x, weight, bias)
    rows = x.reshape(-1, x.shape[-1])
    y = F.linear(rows.to_mkldnn(), weight, bias).to_dense()
    return y.view(*x.shape[:-1], -1)
