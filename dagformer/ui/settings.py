"""What whoever runs the app can choose. Each field is an option and a DAGFORMER_* environment variable."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import typer


def _option(help: str, group: str, **more: Any) -> Any:
    return typer.Option(help=help, rich_help_panel=group, **more)


def _limit(help: str) -> Any:
    return _option(help, "Limits", min=1)


@dataclass(frozen=True)
class Settings:
    host: Annotated[str | None, _option("Default: loopback, or 0.0.0.0 on a Space.", "Server")] = None
    port: Annotated[int | None, _option("Default: the first free port from 7860.", "Server")] = None
    browser: Annotated[bool, _option("Open the page in a browser.", "Server")] = False
    public_url: Annotated[str | None, _option("The address for links and QR codes.", "Server")] = None

    device: Annotated[str | None, _option("cpu, cuda or mps. Default: the best present.", "Models")] = None
    small: Annotated[bool, _option("Offer only GPT-2 and SmolLM2.", "Models")] = False
    routing_model: Annotated[str | None, _option("An OLMo-2 or GPT-2 hub name or folder.", "Models")] = None
    norm_weights: Annotated[
        Path | None, _option("Trained weights for an input norm.", "Models", exists=True, dir_okay=False)
    ] = None
    chat_model: Annotated[str | None, _option("A chat model's hub name or folder.", "Models")] = None
    probe: Annotated[
        Path | None, _option("A probe file for the chat model.", "Models", exists=True, dir_okay=False)
    ] = None
    int8: Annotated[
        bool | None, _option("Chat with 8-bit weights. Default: where measured to be as good.", "Models")
    ] = None

    deck: Annotated[str | None, _option("A deck file, or a shipped deck: gpt2, tour.", "Talks")] = None
    download: Annotated[bool, _option("Fetch what the app or the deck needs, then exit.", "Talks")] = False

    handoff_url: Annotated[str | None, _option("An OpenAI-compatible base URL.", "Handoff")] = None
    handoff_model: Annotated[str | None, _option("The model to ask there.", "Handoff")] = None
    handoff_timeout: Annotated[float, _option("Seconds of silence to allow.", "Handoff", min=0.1)] = 30
    handoffs_per_hour: Annotated[int, _option("For each visitor; ten times this in all.", "Handoff")] = 30

    max_prompt_tokens: Annotated[int, _limit("In a routed prompt or passage.")] = 1024
    max_conversation_tokens: Annotated[int, _limit("In a conversation.")] = 8192
    max_new_tokens: Annotated[int, _limit("In an answer or a continuation.")] = 1024
    max_upload_mb: Annotated[int, _limit("In a file or a link, unpacked.")] = 10
    max_waiting: Annotated[int, _limit('Requests in the queue before it says "busy".')] = 200

    def __post_init__(self) -> None:
        if bool(self.handoff_url) != bool(self.handoff_model):
            raise ValueError("--handoff-url and --handoff-model go together.")
        if self.probe and not (self.chat_model or self.small):
            raise ValueError("A probe belongs to one model: name it with --chat-model.")
        for option, url in ("--handoff-url", self.handoff_url), ("--public-url", self.public_url):
            if url and not url.startswith(("http://", "https://")):
                raise ValueError(f"{option} must start with http:// or https://.")

    @property
    def max_upload_bytes(self) -> int:
        return self.max_upload_mb * 1_000_000


@dataclass(frozen=True)
class Secrets:
    """From the environment only: a command line is visible to every user of a machine."""

    password: str = field(default_factory=lambda: os.getenv("DAGFORMER_PASSWORD", ""), repr=False)
    handoff_key: str = field(default_factory=lambda: os.getenv("DAGFORMER_HANDOFF_KEY", ""), repr=False)


def on_space() -> bool:
    return "SPACE_ID" in os.environ


def on_zero_gpu() -> bool:
    return os.getenv("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")
