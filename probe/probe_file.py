"""A probe file: the eleven tensors as safetensors, with a card in JSON that says what they belong to."""

import json
from pathlib import Path

from pydantic import BaseModel, NonNegativeInt, PositiveInt, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from .head import MAX_TOKENS, HandoffProbe

VERSION = 1
CARD_KEY = "handoff_probe"


class CalibrationBin(BaseModel):
    confidence: float
    accuracy: float
    count: int


class ThresholdEffect(BaseModel):
    """What a threshold costs and buys. An answer is kept if its confidence is at least the threshold."""

    threshold: float
    handed_off: float
    kept_accuracy: float | None


class Example(BaseModel):
    question: str
    correct: bool
    confidence: float


class Scores(BaseModel):
    """How well right answers are told from wrong ones. An AUROC is None unless there are both."""

    questions: int
    accuracy: float
    auroc: float | None
    auroc_interval: tuple[float, float] | None  # 95%, by bootstrap
    lowest_logprob_auroc: float | None
    mean_entropy_auroc: float | None
    calibration_error: float


class Evaluation(Scores):
    """A measurement of one model and probe, on questions that the probe was not fitted to."""

    auroc: float
    trained_on: str = ""
    sets: dict[str, Scores] = {}
    calibration: list[CalibrationBin]
    thresholds: list[ThresholdEffect]
    threshold: float = 0.5
    examples: list[Example] = []


class ProbeCard(BaseModel):
    version: int = VERSION
    model: str
    revision: str | None = None
    fingerprint: str
    layer: NonNegativeInt
    max_tokens: PositiveInt = MAX_TOKENS
    system_prompt: str | None = None
    trained_on: str = ""
    evaluation: Evaluation | None = None


def save_probe(path: Path, probe: HandoffProbe, card: ProbeCard) -> None:
    partial = path.with_name(f"{path.name}.partial")
    partial.write_bytes(save(probe.state_dict(), metadata={CARD_KEY: card.model_dump_json()}))
    partial.replace(path)


def load_probe(path: str | Path) -> tuple[HandoffProbe, ProbeCard]:
    try:
        with safe_open(path, "pt") as file:
            card = json.loads((file.metadata() or {})[CARD_KEY])
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        if card["version"] > VERSION:
            raise ValueError(f"{path} is a probe file of version {card['version']}. Update to read it.")
        return HandoffProbe.from_tensors(tensors), ProbeCard.model_validate(card)
    except (OSError, SafetensorError) as error:
        raise ValueError(f"Cannot read the probe file {path}: {error}") from error
    except (KeyError, TypeError, json.JSONDecodeError, ValidationError) as error:
        raise ValueError(f"{path} is not a probe file: its card is missing or damaged ({error}).") from error
