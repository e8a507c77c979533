"""The larger model, behind an OpenAI-compatible endpoint."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from urllib.parse import urlsplit

from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError

from dagformer.ui.settings import Settings

log = logging.getLogger(__name__)
HOUR = 3600
VISITORS_WORTH = 10  # addresses can be changed, so there is a limit on all visitors together too


class Endpoint:
    def __init__(self, settings: Settings, key: str) -> None:
        self._settings, self._key = settings, key
        self._uses: deque[tuple[float, str]] = deque()  # when, who
        self._lock = threading.Lock()

    def describe(self) -> dict[str, str | None]:
        return {
            "model": self._settings.handoff_model,
            "host": urlsplit(self._settings.handoff_url or "").hostname,
        }

    def stream(self, messages: list[dict[str, str]], visitor: str) -> Iterator[tuple[str, bool]]:
        """Pieces of its answer, each with whether the answer is now whole."""
        self._count(visitor)
        settings = self._settings
        reason, pieces = None, 0
        try:
            # With no key the client would send the operator's Hugging Face token.
            with InferenceClient(
                base_url=settings.handoff_url, api_key=self._key or "none", timeout=settings.handoff_timeout
            ) as client:
                chunks = client.chat_completion(list(messages), model=settings.handoff_model, stream=True)
                for choice in (choice for chunk in chunks for choice in chunk.choices or []):
                    text = (choice.delta and choice.delta.content) or ""
                    reason, pieces = choice.finish_reason or reason, pieces + bool(text)
                    yield text, reason == "stop"
                    if pieces >= settings.max_new_tokens:  # servers disagree on what to call this option
                        return
        except Exception as error:
            # What the endpoint says may quote the key or the conversation, so only its kind is passed on.
            log.warning("The handoff failed: %s", type(error).__name__)
            raise ValueError(f"{settings.handoff_model} {_what_happened(error)}.") from None
        if reason is None:
            raise ValueError(f"{settings.handoff_model} broke off its answer.")

    def _count(self, visitor: str) -> None:
        limit, now = self._settings.handoffs_per_hour, time.monotonic()
        with self._lock:
            while self._uses and self._uses[0][0] < now - HOUR:
                self._uses.popleft()
            own = sum(who == visitor for _, who in self._uses)
            if own >= limit or len(self._uses) >= VISITORS_WORTH * limit:
                raise ValueError("The limit on handoffs for this hour is reached. Try again later.")
            self._uses.append((now, visitor))


def _what_happened(error: Exception) -> str:
    if isinstance(error, HfHubHTTPError):
        return f"refused the request (HTTP {error.response.status_code})"
    kind = type(error).__name__
    if "Timeout" in kind:
        return "did not answer in time"
    return "could not be reached" if "Connect" in kind or "Offline" in kind else "broke off its answer"
