"""From a candidate to a folder on this machine."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from tqdm import tqdm

from dagformer.ui.models.catalog import Candidate

FILES = [
    "chat_template.jinja",
    "config.json",
    "generation_config.json",
    "merges.txt",
    "model*.safetensors",
    "model.safetensors.index.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
]


def on_disk(candidate: Candidate) -> Path | None:
    """Its folder, if nothing is left to download. This never touches the network."""
    if Path(candidate.source).is_dir():
        return Path(candidate.source)
    try:
        folder = _snapshot(candidate, local_files_only=True)
    except (LocalEntryNotFoundError, ValueError):
        return None
    return folder if any(folder.glob("*.safetensors")) else None


def download(candidate: Candidate, on_progress: Callable[[float], None] = lambda share: None) -> Path:
    class Progress(tqdm):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            on_progress(0)  # bars are made once the hub has listed the files

        def update(self, n: float | None = 1) -> bool | None:
            if self.unit == "B" and self.total:
                on_progress(min(self.n / max(self.total, candidate.size / 2), 1))
            return super().update(n)

    try:
        return _snapshot(candidate, tqdm_class=Progress)
    except ValueError as error:
        raise ValueError("it is neither a folder nor a name on the hub.") from error
    except (LocalEntryNotFoundError, HfHubHTTPError) as error:
        cause = error if isinstance(error, HfHubHTTPError) else error.__cause__
        if isinstance(cause, HfHubHTTPError):
            raise ValueError(f"the hub refused it (HTTP {cause.response.status_code}).") from error
        raise ValueError("it is not on this machine, and the hub cannot be reached.") from error


def _snapshot(candidate: Candidate, **options: Any) -> Path:
    folder = huggingface_hub.snapshot_download(
        candidate.source, revision=candidate.revision, allow_patterns=FILES, **options
    )
    return Path(folder)
