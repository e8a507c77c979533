"""Input norms: what happens to the gated sum of earlier heads before a head reads it."""

import os
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .ops import precise, rms_norm
from .tensor_files import read_tensors

NormWeights = str | os.PathLike | Mapping[str, Tensor]

_CHANGES = ", which changes the model even with all edges on."
INPUT_NORMS = {
    "none": "A head reads the plain sum of its edges, so with all edges on the model is unchanged.",
    "gate_mean": "A head reads the average of its edges" + _CHANGES,
    "rms_post": "An RMS norm rescales the sum of a head's edges" + _CHANGES,
    "ln_post": "A layer norm rescales the sum of a head's edges" + _CHANGES,
    "rms_pre": "An RMS norm rescales each head's output before it is gated" + _CHANGES,
}


class InputNorm(nn.Module):
    def __init__(self, name: str, n_nodes: int, width: int) -> None:
        super().__init__()
        if name not in INPUT_NORMS:
            raise ValueError(f"There is no input norm {name!r}. Choose from {', '.join(INPUT_NORMS)}.")
        self.name = name
        if name in ("rms_post", "ln_post"):
            self.norm = nn.RMSNorm(width) if name == "rms_post" else nn.LayerNorm(width)
        if name == "rms_pre":
            self.norms = nn.ModuleList(nn.RMSNorm(width) for _ in range(n_nodes))

    @property
    def rescales_sum(self) -> bool:
        """Whether a sum of almost nothing is blown up to full size."""
        return self.name in ("gate_mean", "rms_post", "ln_post")

    def before_gates(self, outs: Tensor, nodes: range) -> Tensor:
        """outs: [node, batch, seq, width]"""
        if self.name != "rms_pre":
            return outs
        weights = torch.stack([self.get_parameter(f"norms.{node}.weight") for node in nodes])
        return (F.rms_norm(precise(outs), outs.shape[-1:]) * weights[:, None, None]).to(outs.dtype)

    def after_gates(self, gated: Tensor) -> Tensor:
        """gated: [input, batch, seq, width]. Under gate_mean the wiring has already divided the gates."""
        if self.name == "rms_post":
            return rms_norm(gated, self.norm.weight, None)
        if self.name == "ln_post":
            return self.norm(gated.to(self.norm.weight.dtype)).to(gated.dtype)
        return gated

    def load(self, weights: NormWeights) -> None:
        """Take each parameter from the one key that ends in its name."""
        given = weights if isinstance(weights, Mapping) else read_tensors(weights)[0]
        if not self.state_dict():
            raise ValueError(f"The input norm {self.name} has no weights to load.")
        if self.name == "rms_post" and any(key.endswith("norm.bias") for key in given):
            raise ValueError("The norm weights have a norm.bias, so they are for ln_post, not rms_post.")
        found = {}
        for name, parameter in self.state_dict().items():
            keys = [key for key in given if key.endswith(name)]
            keys = [key for key in keys if "input_norm" in key] or keys  # a whole model has other norms too
            if len(keys) != 1:
                raise ValueError(f"{self.name} needs one key that ends in {name}, but there are {len(keys)}.")
            found[name] = value = given[keys[0]]
            if value.shape != parameter.shape or not value.isfinite().all():
                raise ValueError(
                    f"{keys[0]} must be {len(parameter)} finite numbers. Its shape is {list(value.shape)}."
                )
        self.load_state_dict(found)
