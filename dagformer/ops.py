"""Numerical pieces that every model family shares."""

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

    On x86, oneDNN is two to three times as fast as the BLAS that F.linear uses on an AMD processor.
    """
    onednn = _X86 and torch.backends.mkldnn.enabled and x.is_cpu
    if not (onednn and weight.dtype == torch.float32 and weight.is_contiguous()):
        return F.linear(x, weight, bias)
    (n_out, n_in), rows = weight.shape, x.reshape(-1, x.shape[-1])
    if 8 <= len(rows) <= 64 and not torch.is_grad_enabled():
        # oneDNN reorders its filters on every call but not its image, so let the weight be the image.
        image = weight.view(1, n_out, 1, n_in).permute(0, 3, 1, 2)
        y = F.conv2d(
            image, rows[..., None, None], dilation=2
        )  # undilated, one thread would fall back to BLAS
        y = y.view(-1, n_out).contiguous()
        y = y if bias is None else y.add_(bias)
    else:
        y = F.linear(rows.to_mkldnn(), weight, bias).to_dense()
    return y.view(*x.shape[:-1], n_out)
