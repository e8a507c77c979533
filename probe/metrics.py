"""How well confidences match verdicts.

Each function takes a table with a row for each graded answer: `set`, `correct`, `confidence`, and three
scores that are higher for an answer more likely right: `probe`, `lowest_logprob` and `mean_entropy`.
"""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from .probe_file import CalibrationBin, Evaluation, Scores, ThresholdEffect

BINS = 10
RESAMPLES = 1000
FEWEST_KEPT = 10  # a threshold that keeps fewer answers says nothing of their accuracy


def measure(table: pd.DataFrame, target_accuracy: float | None = None) -> Evaluation:
    thresholds = [_effect(table, percent / 100) for percent in range(101)]
    evaluation = Evaluation(
        **_scores(table).model_dump(),
        sets={str(name): _scores(rows) for name, rows in table.groupby("set")},
        calibration=_calibration(table),
        thresholds=thresholds,
    )
    if target_accuracy is not None:
        evaluation.threshold = _lowest_threshold(thresholds, len(table), target_accuracy)
    return evaluation


def _scores(table: pd.DataFrame) -> Scores:
    mixed = table.correct.nunique() == 2

    def auroc(score: str) -> float | None:
        return float(roc_auc_score(table.correct, table[score])) if mixed else None

    gaps = sum(bin.count * abs(bin.confidence - bin.accuracy) for bin in _calibration(table))
    return Scores(
        questions=len(table),
        accuracy=table.correct.mean(),
        auroc=auroc("probe"),
        auroc_interval=_auroc_interval(table) if mixed else None,
        lowest_logprob_auroc=auroc("lowest_logprob"),
        mean_entropy_auroc=auroc("mean_entropy"),
        calibration_error=gaps / len(table),
    )


def _auroc_interval(table: pd.DataFrame) -> tuple[float, float]:
    """Right and wrong answers are resampled apart, so that every resample has both."""
    random = np.random.default_rng(0)
    right, wrong = table.probe[table.correct].to_numpy(), table.probe[~table.correct].to_numpy()
    aurocs = []
    for _ in range(RESAMPLES):  # by rank: roc_auc_score's checks would take most of the time
        rights, wrongs = np.sort(random.choice(right, len(right))), np.sort(random.choice(wrong, len(wrong)))
        beaten = wrongs.searchsorted(rights, "left") + wrongs.searchsorted(rights, "right")
        aurocs.append(beaten.mean() / (2 * len(wrongs)))
    low, high = np.quantile(aurocs, [0.025, 0.975])
    return low, high


def _calibration(table: pd.DataFrame) -> list[CalibrationBin]:
    bins = (table.confidence * BINS).astype(int).clip(upper=BINS - 1)
    return [
        CalibrationBin(confidence=rows.confidence.mean(), accuracy=rows.correct.mean(), count=len(rows))
        for _, rows in table.groupby(bins)
    ]


def _effect(table: pd.DataFrame, threshold: float) -> ThresholdEffect:
    kept = table.correct[table.confidence >= threshold]
    return ThresholdEffect(
        threshold=threshold,
        handed_off=1 - len(kept) / len(table),
        kept_accuracy=kept.mean() if len(kept) else None,
    )


def _lowest_threshold(effects: list[ThresholdEffect], questions: int, target: float) -> float:
    accuracies = {
        effect.threshold: effect.kept_accuracy
        for effect in effects
        if effect.kept_accuracy is not None and round((1 - effect.handed_off) * questions) >= FEWEST_KEPT
    }
    for threshold, accuracy in accuracies.items():
        if accuracy >= target:
            return threshold
    best = f" The best is {max(accuracies.values()):.1%}." if accuracies else ""
    raise ValueError(f"No threshold keeps {FEWEST_KEPT} or more answers that are {target:.1%} right.{best}")
