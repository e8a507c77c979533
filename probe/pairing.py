"""Which probe goes with a model: the one asked for, the checkpoint's own, or one shipped here."""

from pathlib import Path

import torch

from .checkpoint import Checkpoint
from .head import HandoffProbe
from .probe_file import ProbeCard, load_probe

SHIPPED = Path(__file__).parent / "shipped"


def open_checkpoint(source: str | Path, revision: str | None = None, name: str | None = None) -> Checkpoint:
    """A model that has a shipped probe is pinned to the revision that the probe was trained on."""
    pinned = {card.model: card.revision for _, card in _shipped()}
    return Checkpoint.find(source, revision or pinned.get(str(source)), name)


def probe_for(checkpoint: Checkpoint, path: str | Path | None = None) -> tuple[HandoffProbe, ProbeCard]:
    if path is not None:
        probe, card = load_probe(path)
        if card.fingerprint != checkpoint.fingerprint:
            revision = f" (revision {card.revision})" if card.revision else ""
            raise ValueError(
                f"{path} was trained for another model: {card.model}{revision}, "
                f"whose weights are not those of {checkpoint.name}."
            )
    elif checkpoint.has_probe:
        probe, card = checkpoint.built_in_probe()
    elif shipped := _shipped_probe(checkpoint):
        probe, card = shipped
    else:
        raise ValueError(
            f"There is no probe for {checkpoint.name}. Name a probe file, or make one with "
            "`python -m probe train`."
        )
    config = checkpoint.config.get_text_config()
    if probe.feature_size != config.hidden_size or card.layer >= config.num_hidden_layers:
        raise ValueError(
            f"The probe reads layer {card.layer} at width {probe.feature_size}, but {checkpoint.name} has "
            f"layers 0 to {config.num_hidden_layers - 1} and hidden_size {config.hidden_size}."
        )
    return probe, card


def int8_by_default(checkpoint: Checkpoint, device: torch.device) -> bool:
    """Only for a model with a shipped probe: that one has been measured in int8, on its real weights."""
    return device.type == "cpu" and _shipped_probe(checkpoint) is not None


def _shipped_probe(checkpoint: Checkpoint) -> tuple[HandoffProbe, ProbeCard] | None:
    return next((pair for pair in _shipped() if pair[1].fingerprint == checkpoint.fingerprint), None)


def _shipped() -> list[tuple[HandoffProbe, ProbeCard]]:
    return [load_probe(path) for path in sorted(SHIPPED.glob("*.safetensors"))]
