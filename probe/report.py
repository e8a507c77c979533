"""An evaluation as a table of text and as plots."""

from pathlib import Path

import pandas as pd
from plotly.subplots import make_subplots
from sklearn.metrics import roc_curve

from .probe_file import Evaluation, Scores

SCORES = {"probe": "probe", "lowest_logprob": "lowest log-probability", "mean_entropy": "mean entropy"}
DIAGONAL = {"x": [0, 1], "y": [0, 1], "mode": "lines", "line": {"color": "gray", "dash": "dot"}}


def summary(evaluation: Evaluation) -> str:
    """A Markdown table of the scores, and what the threshold costs and buys."""
    sets = [*evaluation.sets.items()] if len(evaluation.sets) > 1 else []
    effect = next(effect for effect in evaluation.thresholds if effect.threshold == evaluation.threshold)
    kept = "" if effect.kept_accuracy is None else f", and {effect.kept_accuracy:.1%} of the rest are right"
    return "\n".join(
        [
            "| set | questions | right | probe's AUROC (95%) | lowest log-probability | mean entropy "
            "| calibration error |",
            "|---" * 7 + "|",
            *(_row(name, scores) for name, scores in [("all", evaluation), *sets]),
            f"\nAt a threshold of {effect.threshold:.2f}, {effect.handed_off:.1%} are handed off{kept}.",
        ]
    )


def save_plots(path: Path, evaluation: Evaluation, table: pd.DataFrame) -> None:
    """One HTML file, which needs no network."""
    panels = [
        ("Telling right from wrong", "wrong answers kept", "right answers kept"),
        ("Calibration", "confidence", "share right"),
        ("What a threshold costs and buys", "threshold", "share"),
    ]
    figure = make_subplots(cols=3, subplot_titles=[title for title, _, _ in panels])
    for score, name in SCORES.items():
        wrong_kept, right_kept, _ = roc_curve(table.correct, table[score])
        figure.add_scatter(x=wrong_kept, y=right_kept, mode="lines", name=name, row=1, col=1)
    figure.add_scatter(
        x=[bin.confidence for bin in evaluation.calibration],
        y=[bin.accuracy for bin in evaluation.calibration],
        text=[f"{bin.count:,} answers" for bin in evaluation.calibration],
        name="answers, in bins",
        row=1,
        col=2,
    )
    effects = pd.DataFrame(effect.model_dump() for effect in evaluation.thresholds)
    for share, name in {"handed_off": "handed off", "kept_accuracy": "right, of those kept"}.items():
        figure.add_scatter(x=effects.threshold, y=effects[share], name=name, row=1, col=3)
    figure.add_vline(evaluation.threshold, line=DIAGONAL["line"], row=1, col=3)
    for column, (_, x, y) in enumerate(panels, 1):
        if column < 3:
            figure.add_scatter(**DIAGONAL, showlegend=False, hoverinfo="skip", row=1, col=column)
        figure.update_xaxes(title=x, range=[0, 1], tickformat=".0%", col=column)
        figure.update_yaxes(title=y, range=[0, 1.02], tickformat=".0%", col=column)
    title = f"{evaluation.questions:,} answers, AUROC {evaluation.auroc:.3f}"
    figure.update_layout(
        title=title, template="plotly_white", height=520, legend={"orientation": "h", "y": -0.2}
    )
    figure.write_html(path)


def _row(name: str, scores: Scores) -> str:
    probe, logprob, entropy = (
        "" if auroc is None else f"{auroc:.3f}"
        for auroc in (scores.auroc, scores.lowest_logprob_auroc, scores.mean_entropy_auroc)
    )
    if scores.auroc_interval:
        probe += " ({:.3f} to {:.3f})".format(*scores.auroc_interval)
    return (
        f"| {name} | {scores.questions:,} | {scores.accuracy:.1%} | {probe} | {logprob} | {entropy} "
        f"| {scores.calibration_error:.3f} |"
    )
