"""The probe: a tiny head that reads an answer's hidden states and estimates the chance that it is wrong."""

import math
from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

MAX_TOKENS = 1024


class HandoffProbe(nn.Module):
    """Attention-pools one row for each generated token, and scores the result. Always in float32."""

    def __init__(self, feature_size: int, proj_dim: int = 32) -> None:
        super().__init__()
        self.feature_size = feature_size
        self.norm = nn.LayerNorm(feature_size)
        self.proj = nn.Linear(feature_size, proj_dim)
        self.attn_query = nn.Parameter(torch.zeros(proj_dim))
        self.head = nn.Sequential(
            nn.Linear(proj_dim, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1)
        )

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        """The probe with exactly these weights."""
        if "proj.weight" not in tensors or tensors["proj.weight"].ndim != 2:
            raise ValueError("The probe's proj.weight is missing, or is not a matrix.")
        proj_dim, feature_size = tensors["proj.weight"].shape
        probe = cls(feature_size, proj_dim)
        try:
            probe.load_state_dict(tensors)
        except RuntimeError as error:
            raise ValueError(f"The probe's tensors are incomplete or misshapen. {error}") from error
        if not all(weight.isfinite().all() for weight in probe.parameters()):
            raise ValueError("The probe's tensors hold NaN or infinity.")
        return probe.eval().requires_grad_(False)

    def query(self) -> Tensor:
        """[proj_dim]. Its product with a row's features is that row's attention score."""
        if self.attn_query.dtype != torch.float32:  # cast along with a model, by .to() or .half()
            self.float()
        return self.attn_query / math.sqrt(len(self.attn_query))

    def features(self, rows: Tensor) -> Tensor:
        """rows [..., width] -> [..., proj_dim]."""
        return _linear(self.proj, self.norm(rows.float())).relu_()

    def logit(self, pooled: Tensor) -> Tensor:
        """Pooled features [..., proj_dim] -> the logit of being wrong [..., 1]."""
        first, _, second, _, last = self.head
        return _linear(last, _linear(second, _linear(first, pooled).relu_()).relu_())

    def forward(self, rows: Tensor) -> Tensor:
        """rows [T, width] -> the logit of being wrong, a scalar."""
        query = self.query()
        features = self.features(rows.to(query))
        return self.logit((features @ query).softmax(0) @ features)[0]

    @torch.inference_mode()
    def p_wrong(self, rows: Tensor, max_tokens: int = MAX_TOKENS) -> float:
        """The chance that the answer is wrong, from the first `max_tokens` of its rows [T, width]."""
        if rows.ndim != 2 or len(rows) == 0 or rows.shape[1] != self.feature_size:
            raise ValueError(
                f"The probe needs some rows, shaped [tokens, {self.feature_size}], not {list(rows.shape)}."
            )
        if max_tokens < 1:
            raise ValueError(f"max_tokens must be at least 1, not {max_tokens}.")
        with torch.autocast(self.attn_query.device.type, enabled=False):
            return self(rows[:max_tokens]).sigmoid().item()


class Meter:
    """The confidence in one answer so far, in constant time a token: the pooling as a running softmax."""

    def __init__(self, probe: HandoffProbe, max_tokens: int = MAX_TOKENS) -> None:
        self.probe = probe
        self.room = max_tokens
        self.query = probe.query()
        self.pooled = torch.zeros_like(self.query)
        self.top = -math.inf  # the highest score so far
        self.total = 0.0  # the sum of exp(score - top)
        self.confidence = math.nan

    @torch.inference_mode()
    def add(self, row: Tensor) -> float:
        """Take in the row [width] that predicted the next token."""
        if self.room > 0:
            self.room -= 1
            features = self.probe.features(row)
            score = features.dot(self.query).item()
            top = max(self.top, score)
            weight = math.exp(score - top)
            self.top, self.total = top, self.total * math.exp(self.top - top) + weight
            self.pooled.lerp_(features, weight / self.total)
            self.confidence = 1 - self.probe.logit(self.pooled).sigmoid().item()
        return self.confidence


def _linear(layer: Any, x: Tensor) -> Tensor:
    """For the meter's single row, the direct call takes half the time."""
    return torch.addmv(layer.bias, layer.weight, x) if x.ndim == 1 else layer(x)
