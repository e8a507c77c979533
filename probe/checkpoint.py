"""Find a chat model's files, check them, and load them: safetensors only, and no remote code."""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from safetensors import safe_open
from torch import Tensor
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    Gemma4TextConfig,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from .head import MAX_TOKENS, HandoffProbe
from .probe_file import ProbeCard

FILES = ["*.json", "*.safetensors", "*.jinja", "*.model", "merges.txt"]
PROBE_PREFIX = "handoff_probe."

# transformers would report a built-in probe's tensors as unexpected. Real faults are raised in `load_model`.
logging.getLogger("transformers.modeling_utils").addFilter(lambda log: PROBE_PREFIX not in log.getMessage())


class Checkpoint:
    """A model's folder, known to be whole. Opening one is quick: its weights load on request."""

    def __init__(self, folder: Path, name: str, revision: str | None = None) -> None:
        self.folder, self.name, self.revision = folder, name, revision
        with self._reading("config.json"):
            settings = json.loads((folder / "config.json").read_bytes())
            self._probe_settings = {key: settings[key] for key in settings if key.startswith("probe_")}
            self.has_probe = "probe_layer" in settings
            self.config = self._config(settings)
        if self.has_probe or (folder / "generation_config.json").exists():
            with self._reading("generation_config.json"):  # or transformers goes on without its stop tokens
                GenerationConfig.from_pretrained(folder)
        self.tokenizer = self._tokenizer()
        self._probe_tensors: dict[str, Tensor] = {}
        samples = []
        for shard in self._shards():
            with self._reading(shard), safe_open(folder / shard, "pt") as file:
                for key in file.keys():  # noqa: SIM118, it is not a dict
                    tensor = file.get_tensor(key)  # memory-mapped, so only what is used is read
                    if key.startswith(PROBE_PREFIX):
                        self._probe_tensors[key.removeprefix(PROBE_PREFIX)] = tensor
                    else:
                        samples.append(tensor.flatten()[:64].bfloat16().float().tolist())
        # Tells this model from any other, a fine-tune too, whatever its folder and shards are called.
        self.fingerprint = hashlib.sha256(json.dumps(sorted(samples)).encode()).hexdigest()[:16]

    @classmethod
    def find(cls, source: str | Path, revision: str | None = None, name: str | None = None) -> "Checkpoint":
        """A folder, or a hub model: from the cache if it is whole there, and downloaded otherwise."""
        name = name or str(source)
        if Path(source).is_dir():
            return cls(Path(source), name, revision)

        fetch = partial(
            snapshot_download, str(source), revision=revision, allow_patterns=FILES, ignore_patterns="*/*"
        )
        with suppress(OSError, ValueError):
            folder = Path(fetch(local_files_only=True))
            return cls(folder, name, revision=folder.name)
        try:
            folder = Path(fetch())
        except (OSError, ValueError) as error:
            raise ValueError(f"{source} is not a folder, and the hub did not give it: {error}") from error
        return cls(folder, name, revision=folder.name)

    def built_in_probe(self) -> tuple[HandoffProbe, ProbeCard]:
        """The probe inside a checkpoint in Cactus's layout."""
        settings = self._probe_settings
        with self._reading("built-in probe"):
            probe = HandoffProbe.from_tensors(self._probe_tensors)
            stated = (
                settings.get("probe_proj_dim", 32),
                settings.get("probe_feature_size", probe.feature_size),
            )
            if stated != probe.proj.weight.shape:
                raise ValueError(
                    f"probe_proj_dim and probe_feature_size are {stated[0]} and {stated[1]}, "
                    f"but proj.weight is shaped {list(probe.proj.weight.shape)}."
                )
            return probe, self.card(settings["probe_layer"], settings.get("probe_max_tokens", MAX_TOKENS))

    def card(self, layer: int, max_tokens: int = MAX_TOKENS) -> ProbeCard:
        """The card of a probe that reads this model at that layer."""
        return ProbeCard(
            model=self.name,
            revision=self.revision,
            fingerprint=self.fingerprint,
            layer=layer,
            max_tokens=max_tokens,
        )

    def load_model(
        self, device: torch.device, dtype: torch.dtype | str | None = None, int8: bool = False
    ) -> PreTrainedModel:
        """The stock model, in `dtype` or else the checkpoint's own."""
        if int8 and (dtype is not None or device.type != "cpu"):
            raise ValueError("int8 runs on the CPU only, and cannot be combined with a dtype.")
        with self._reading("weights"):
            loaded: Any = AutoModelForCausalLM.from_pretrained(
                self.folder,
                config=self.config,
                dtype=torch.bfloat16 if int8 else dtype or "auto",
                key_mapping={r"^model\.language_model\.": "model."} if self.has_probe else None,
                use_safetensors=True,
                trust_remote_code=False,
                ignore_mismatched_sizes=True,  # so that they are named below
                output_loading_info=True,
            )
        model, loading = loaded
        # transformers would go on with random numbers in their place.
        if lacking := sorted({*loading["missing_keys"], *(key for key, *_ in loading["mismatched_keys"])}):
            raise ValueError(
                f"{self.name} does not match its config.json: {len(lacking)} weights are missing or "
                f"misshapen, such as {lacking[0]}."
            )
        model.requires_grad_(False)
        if int8:
            from .int8 import quantize  # which compiles its kernels

            quantize(model)
        return model.to(device)

    def _config(self, settings: dict[str, Any]) -> PreTrainedConfig:
        if not self.has_probe:
            return AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
        # Cactus's layout: stock Gemma-4's text config, under the name of remote code that we never run.
        theirs = {"model_type", "auto_map", "architectures", *self._probe_settings}
        return Gemma4TextConfig(**{key: value for key, value in settings.items() if key not in theirs})

    def _tokenizer(self) -> PreTrainedTokenizerBase:
        with self._reading("tokenizer"):
            tokenizer = AutoTokenizer.from_pretrained(
                self.folder, config=self.config, trust_remote_code=False
            )
        if not tokenizer.chat_template:
            raise ValueError(f"{self.name} is not a chat model: its tokenizer has no chat template.")
        if len(tokenizer) <= len(tokenizer.added_tokens_decoder):  # what a missing file leaves, with no error
            raise ValueError(f"{self.name} has no vocabulary: its tokenizer.json is missing.")
        return tokenizer

    def _shards(self) -> list[str]:
        index = self.folder / "model.safetensors.index.json"
        if not index.exists():
            return ["model.safetensors"]
        with self._reading(index.name):
            return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))

    @contextmanager
    def _reading(self, part: str) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except (
            Exception
        ) as error:  # each library has errors of its own, and tokenizers raises this very class
            raise ValueError(f"Cannot read the {part} of {self.name}: {error}") from error


def best_device(device: torch.device | str | None = None) -> torch.device:
    try:
        return torch.device(device or torch.accelerator.current_accelerator(check_available=True) or "cpu")
    except RuntimeError as error:
        raise ValueError(f"There is no device called {device}.") from error
