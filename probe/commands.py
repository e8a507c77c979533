"""What `train` and `evaluate` do with graded answers. Both leave a probe file, a CSV and plots."""

from collections.abc import Sequence
from itertools import count, islice
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

from .answering import Answer, digest
from .chat import HybridChat
from .exam import Exam
from .fitting import calibrate, calibration, fit_probe, wrong_logits
from .grading import judge, normalise
from .head import HandoffProbe
from .metrics import measure
from .probe_file import Example, ProbeCard, save_probe
from .questions import Question, answers_csv
from .report import save_plots, summary

SPLITS = ["training"] * 70 + ["validation"] * 15 + ["test"] * 15
FOLDS = 5
EXAMPLES = 3  # right ones, and as many wrong
EXAMPLE_CHARACTERS = 80


def train(exam: Exam, questions: Sequence[Question], layers: Sequence[int], trained_on: str | None) -> None:
    """Fit a probe at each layer, choose and calibrate on validation, and score the test split once."""
    questions, answers = exam.sit(questions, layers)
    if not exam.state.is_main_process:
        return
    # By the question's own words, so that a repeat stays on one side, and more questions move none.
    splits = [SPLITS[int(digest(normalise(q.question)), 16) % len(SPLITS)] for q in questions]
    parts = {}
    for split in dict.fromkeys(SPLITS):
        indices = [i for i, q in enumerate(questions) if splits[i] == split and q.correct is not None]
        parts[split] = [questions[i] for i in indices], [answers[i] for i in indices]
    try:
        correct = {split: _verdicts(part, 1, f"The {split} split") for split, (part, _) in parts.items()}
    except ValueError:
        _save_answers(exam.folder, questions, [None] * len(questions))  # to be graded there
        raise

    candidates = []
    for layer in layers:
        probe = fit_probe(parts["training"][1], correct["training"], layer)
        logits = wrong_logits(probe, parts["validation"][1], layer, exam.card.max_tokens)
        auroc = roc_auc_score(correct["validation"], -logits)
        print(f"Layer {layer}: AUROC {auroc:.3f} on {len(logits):,} validation questions.")
        calibrate(probe, logits, correct["validation"])
        candidates.append((auroc, layer, probe))
    _, layer, probe = max(candidates, key=lambda candidate: candidate[0])
    print(f"Chose layer {layer}. On the test split:")
    trained_on = (
        trained_on or f"{len(correct['training']):,} answers to questions from {_set_names(questions)}"
    )
    card = exam.card.model_copy(update={"layer": layer, "trained_on": trained_on})
    _conclude(exam, probe, card, *parts["test"])


def evaluate(
    exam: Exam,
    probe: HandoffProbe,
    questions: Sequence[Question],
    examples: Sequence[Question] | None,
    recalibrate: bool,
    target_accuracy: float | None,
) -> None:
    questions, answers = exam.sit(questions, [exam.card.layer])
    if exam.state.is_main_process:
        _conclude(exam, probe, exam.card, questions, answers, examples, recalibrate, target_accuracy)


def _conclude(
    exam: Exam,
    probe: HandoffProbe,
    card: ProbeCard,
    questions: Sequence[Question],
    answers: Sequence[Answer],
    examples: Sequence[Question] | None = None,
    recalibrate: bool = False,
    target_accuracy: float | None = None,
) -> None:
    logits = wrong_logits(probe, answers, card.layer, card.max_tokens)
    table = pd.DataFrame(
        {
            "set": [question.set for question in questions],
            "confidence": _confidence(logits),
            "probe": -logits,
            "lowest_logprob": [answer.logprobs.min().item() for answer in answers],
            "mean_entropy": [-answer.entropies.mean().item() for answer in answers],
        }
    )
    graded = np.array([question.correct is not None for question in questions])
    try:
        correct = _verdicts([q for q in questions if q.correct is not None], FOLDS if recalibrate else 1)
        scored = table[graded].assign(correct=correct)
        if recalibrate:
            scored["confidence"] = _confidence(_cross_calibrated(logits[graded], correct))
            calibrate(probe, logits[graded], correct)
            table["confidence"] = _confidence(wrong_logits(probe, answers, card.layer, card.max_tokens))
    finally:  # without enough verdicts, this table is where they are filled in
        _save_answers(exam.folder, questions, table.confidence.tolist())

    evaluation = measure(scored, target_accuracy)
    evaluation.trained_on = card.trained_on
    chat = HybridChat(exam.model, exam.tokenizer, probe, card)
    candidates = examples or _extremes([questions[index] for index in np.argsort(logits)])
    evaluation.examples = _examples(chat, candidates, evaluation.threshold, exam.max_new_tokens)
    save_probe(exam.folder / "probe.safetensors", probe, card.model_copy(update={"evaluation": evaluation}))
    save_plots(exam.folder / "plots.html", evaluation, scored)
    print(f"Plots: {exam.folder / 'plots.html'}\nProbe: {exam.folder / 'probe.safetensors'}\n")
    print(summary(evaluation))


def _verdicts(questions: Sequence[Question], fewest: int, name: str = "The file") -> np.ndarray:
    correct = np.array([question.correct for question in questions], dtype=bool)
    if min(correct.sum(), (~correct).sum()) < fewest:
        raise ValueError(
            f"{name} has {correct.sum()} right and {(~correct).sum()} wrong answers, and needs at least "
            f"{fewest} of each. Add questions, or fill in the `correct` column and give that CSV."
        )
    return correct


def _cross_calibrated(logits: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """Each logit as calibrated on other questions, so that the reported calibration is still held out."""
    held_out = np.empty_like(logits)
    for fitted, left in StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(logits, correct):
        scale, shift = calibration(logits[fitted], correct[fitted])
        held_out[left] = scale * logits[left] + shift
    return held_out


def _confidence(wrong_logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, wrong_logits))


def _extremes(surest_first: Sequence[Question]) -> list[Question]:
    """Short questions that were answered rightly with the most confidence, and wrongly with the least."""
    short = [q for q in surest_first if q.prompt == q.question and len(q.question) <= EXAMPLE_CHARACTERS]
    right, wrong = (q for q in short if q.correct), (q for q in reversed(short) if q.correct is False)
    return [*islice(right, EXAMPLES), *islice(wrong, EXAMPLES)]


def _examples(
    chat: HybridChat, questions: Sequence[Question], threshold: float, length: int
) -> list[Example]:
    """Those that the meter judges well when asked as a visitor would ask: a batch may round otherwise."""
    examples = []
    for question in questions:
        steps = list(chat.stream([{"role": "user", "content": question.prompt}], length))
        correct = judge(question, "".join(step.text for step in steps if not step.thinking)).correct
        if steps[-1].finished and correct == (steps[-1].confidence >= threshold):
            examples.append(
                Example(question=question.prompt, correct=correct, confidence=steps[-1].confidence)
            )
    examples.sort(key=lambda example: -example.confidence)
    return [e for e in examples if e.correct][:EXAMPLES] + [e for e in examples if not e.correct][-EXAMPLES:]


def _save_answers(folder: Path, questions: Sequence[Question], confidences: Sequence[float | None]) -> None:
    """Under a new name if need be: an earlier table may hold someone's corrections."""
    content = answers_csv(questions, confidences).encode("utf-8-sig")  # the mark tells Excel that it is UTF-8
    paths = (folder / ("answers.csv" if number == 1 else f"answers-{number}.csv") for number in count(1))
    path = next(path for path in paths if not path.exists() or path.read_bytes() == content)
    path.write_bytes(content)
    print(f"Answers: {path}")


def _set_names(questions: Sequence[Question]) -> str:
    names = sorted({question.set for question in questions})
    return ", ".join(names) if len(names) <= 5 else f"{len(names)} sets"
