"""Fit a probe to graded answers, and calibrate it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from tqdm import trange

from .answering import Answer
from .head import MAX_TOKENS, HandoffProbe

EPOCHS = 12
FEWEST_STEPS = 200
BATCH = 64
LEARNING_RATE = 1e-3
DROPOUT = 0.2
PROJECTION_DECAY = 10.0  # the projection has most of the parameters, and would learn the answers by heart
FLATTEST = 1e-3  # the least slope of a calibration, which never reverses the probe's order


def fit_probe(answers: Sequence[Answer], correct: np.ndarray, layer: int) -> HandoffProbe:
    torch.manual_seed(0)
    rows = [answer.rows[layer][:MAX_TOKENS] for answer in answers]  # each [T, width]
    wrong = torch.tensor(~correct, dtype=torch.float32)
    probe = _initial_probe(rows)
    groups: list[dict[str, Any]] = [
        {"params": [probe.proj.weight], "weight_decay": PROJECTION_DECAY},
        {"params": [probe.proj.bias, *probe.head.parameters()]},
        {"params": [probe.attn_query], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, fused=True)
    steps = max(EPOCHS * len(rows) // BATCH, FEWEST_STEPS)
    rates = [LEARNING_RATE, LEARNING_RATE, 10 * LEARNING_RATE]
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, rates, steps, pct_start=0.1, cycle_momentum=False
    )
    order = torch.cat([torch.randperm(len(rows)) for _ in range(steps * BATCH // len(rows) + 1)])
    with probe.norm.register_forward_hook(lambda _, __, x: x * F.dropout(torch.ones_like(x[0]), DROPOUT)):
        for step in trange(steps, desc=f"fitting layer {layer}", unit="step", leave=False):
            batch = order[step * BATCH : (step + 1) * BATCH].tolist()
            logits = _forward(probe, [rows[index] for index in batch])
            F.binary_cross_entropy_with_logits(logits, wrong[batch]).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    return probe.requires_grad_(False)


@torch.no_grad()
def wrong_logits(probe: HandoffProbe, answers: Sequence[Answer], layer: int, max_tokens: int) -> np.ndarray:
    return np.array([probe(answer.rows[layer][:max_tokens]).item() for answer in answers])


def calibration(logits: np.ndarray, correct: np.ndarray) -> tuple[float, float]:
    """The scale and shift of the logits of being wrong that best match these verdicts (Platt scaling)."""
    centre = logits.mean()
    fitted = LogisticRegression(C=100).fit((logits - centre)[:, None], ~correct)
    scale = max(fitted.coef_.item(), FLATTEST)
    return scale, fitted.intercept_.item() - scale * centre


def calibrate(probe: HandoffProbe, logits: np.ndarray, correct: np.ndarray) -> None:
    """Fold the calibration into the last layer, so that the probe keeps its design."""
    scale, shift = calibration(logits, correct)
    weight, bias = probe.head[-1].parameters()
    weight.mul_(scale)
    bias.mul_(scale).add_(shift)


def _forward(probe: HandoffProbe, rows: list[Tensor]) -> Tensor:
    """The probe on several answers at once, with no work spent on padding: logits [batch]."""
    lengths = torch.tensor([len(answer) for answer in rows])
    features = probe.features(torch.cat(rows).to(probe.attn_query.device))
    scores = features @ probe.query()
    padded = pad_sequence(list(scores.split(lengths.tolist())), batch_first=True, padding_value=-torch.inf)
    weights = padded.softmax(1)[torch.arange(padded.shape[1]) < lengths[:, None]]  # [tokens]
    pooled = features.new_zeros(len(rows), features.shape[1])
    pooled = pooled.index_add(0, torch.repeat_interleave(lengths), weights[:, None] * features)
    return probe.logit(pooled)[:, 0]


@torch.no_grad()
def _initial_probe(rows: list[Tensor]) -> HandoffProbe:
    """Its norm is fixed to standardise each feature: a few huge ones would drown the rest."""
    probe = HandoffProbe(rows[0].shape[1])
    sample = probe.norm(torch.cat(rows[:: len(rows) // 1000 + 1]).float())
    deviation, mean = torch.std_mean(sample, 0)
    probe.norm.weight.copy_(1 / (deviation + 1e-3))
    probe.norm.bias.copy_(-mean * probe.norm.weight)
    probe.norm.requires_grad_(False)
    probe.proj.weight.mul_(0.3)
    return probe
