"""Opening a checkpoint: from a folder or the hub's cache if it is there, and only then from the network."""

import os
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.errors import LocalEntryNotFoundError, StrictDataclassError
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedConfig

from .architectures import family_of

REVISIONS = {
    "allenai/OLMo-2-0425-1B": "a1847dff35000b4271fa70afc5db10fd29fedbdf",
    "openai-community/gpt2": "607a30d783dfa663caf39e06633721c8d4cfcd7e",
}
FILES = ["*config.json", "model*.safetensors*", "tokenizer.json", "vocab.json", "merges.txt"]


def load(name: str | os.PathLike, revision: str | None, device: Any, dtype: torch.dtype) -> tuple[Any, Any]:
    """The stock model and its tokenizer, which is None if the checkpoint has none."""
    if Path(name).is_dir():
        return _open(Path(name), device, dtype)
    name = os.fspath(name)
    revision = revision or REVISIONS.get(name)
    try:
        cached = Path(hf_hub_download(name, "config.json", revision=revision, local_files_only=True)).parent
        stock, tokenizer = _open(cached, device, dtype)
        if tokenizer is not None:
            return stock, tokenizer
    except (LocalEntryNotFoundError, ValueError):
        pass  # not cached, or only in part: the download completes it, and what is still wrong is raised then
    try:
        # The configuration comes first, so that no weights are fetched for a model that cannot be routed.
        _check_config(Path(hf_hub_download(name, "config.json", revision=revision)).parent)
        folder = snapshot_download(name, revision=revision, allow_patterns=FILES)
    except (OSError, ValueError) as error:
        raise ValueError(f"{name} is not a folder, and could not be used from the hub: {error}") from error
    return _open(Path(folder), device, dtype)


def _check_config(folder: Path) -> None:
    if not (folder / "config.json").is_file():
        raise ValueError(f"{folder} has no config.json.")
    family = family_of(PreTrainedConfig.get_config_dict(folder)[0].get("model_type", "unknown"))
    family.check(AutoConfig.from_pretrained(folder))


def _open(folder: Path, device: Any, dtype: torch.dtype) -> tuple[Any, Any]:
    try:
        _check_config(folder)
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            folder,
            dtype=dtype,
            device_map=device,
            use_safetensors=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # so that the report names them
        )
        has_tokenizer = any((folder / file).is_file() for file in ("tokenizer.json", "vocab.json"))
        tokenizer = AutoTokenizer.from_pretrained(folder) if has_tokenizer else None
    except (OSError, SafetensorError, StrictDataclassError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"The checkpoint in {folder} cannot be opened: {error}") from error
    stock, report = loaded
    # transformers fills such weights with random numbers, and only warns.
    if missing := sorted(report["missing_keys"]):
        raise ValueError(
            f"The checkpoint in {folder} is missing {len(missing)} weights, such as {missing[0]}."
        )
    if extra := sorted(
        key for key in report["unexpected_keys"] if f".{stock.config.num_hidden_layers}." in key
    ):
        raise ValueError(f"The checkpoint in {folder} has more layers than config.json says: {extra[0]}.")
    if wrong := sorted(report["mismatched_keys"]):
        raise ValueError(
            f"In the checkpoint in {folder}, {wrong[0][0]} has a shape that config.json does not."
        )
    return stock, tokenizer
