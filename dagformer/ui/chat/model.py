"""A loaded chat model, as the page uses it."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gradio as gr

from dagformer.ui.models.catalog import Candidate
from dagformer.ui.models.worker import Worker
from dagformer.ui.scene import ChatScene, Turn
from dagformer.ui.settings import Settings, on_zero_gpu

if TYPE_CHECKING:
    from probe import Step

GPU_SECONDS = 60  # asked of ZeroGPU for one answer


class ChatModel:
    def __init__(self, candidate: Candidate, folder: Path, device: str, settings: Settings) -> None:
        from probe import HybridChat

        if on_zero_gpu():  # each answer runs in a fork, which a CPU kernel on OpenMP would abort
            os.environ["NUMBA_THREADING_LAYER"] = "forksafe"
        self.name = candidate.name
        self.worker = Worker()
        self.chat = HybridChat.from_pretrained(
            folder,
            name=None if folder == Path(candidate.source) else candidate.source,
            probe=settings.probe,
            device=device,
            int8=settings.int8,
        )
        self.chat.max_conversation_tokens = settings.max_conversation_tokens
        self.chat.max_new_tokens = settings.max_new_tokens
        evaluation = self.chat.evaluation
        self.about = {
            "title": candidate.title,
            "can_think": self.chat.can_think,
            "evaluation": evaluation.model_dump(mode="json") if evaluation else None,
        }
        if on_zero_gpu():
            import spaces

            def whole_answer(messages: list[dict[str, str]], options: dict[str, Any]) -> Iterator["Step"]:
                yield from self.chat.stream(messages, **options)

            self._on_borrowed_gpu = spaces.GPU(whole_answer, duration=GPU_SECONDS)

    def prepare(self, scene: ChatScene) -> ChatScene:
        threshold = scene.threshold
        if threshold is None:
            threshold = self.chat.evaluation.threshold if self.chat.evaluation else 0.5
        thinking = scene.thinking and self.chat.can_think
        return scene.model_copy(update={"model": self.name, "threshold": threshold, "thinking": thinking})

    def stream(self, scene: ChatScene) -> Iterator["Step"]:
        """The answer to the last question."""
        history = messages(scene.turns)
        options: dict[str, Any] = {
            "max_new_tokens": self.chat.max_new_tokens,
            "temperature": scene.temperature,
            "thinking": scene.thinking,
        }
        steps = self.chat.stream(history, **options)  # bad input is refused here, before a GPU is borrowed
        if not on_zero_gpu():
            yield from self.worker.steps(steps)
            return
        try:
            yield from self._on_borrowed_gpu(history, options)
        except gr.Error as error:
            if "quota" in f"{error.title} {error.message}".lower():
                raise ValueError(
                    "Your GPU time on this Space is used up for today. Sign in to Hugging Face for more. "
                    "The routing tab needs none."
                ) from error
            raise ValueError(f"The Space's GPU could not answer ({error.title}). Try again.") from error


def messages(turns: list[Turn]) -> list[dict[str, str]]:
    """The conversation up to its last question. It goes on from the larger model's answer, where given."""
    if not turns:
        raise ValueError("Type a question first.")
    history = []
    for turn in turns[:-1]:
        answer = turn.remote.answer if turn.remote and turn.remote.finished else turn.answer
        if answer.strip():  # templates need a reply to each question
            history += [{"role": "user", "content": turn.question}, {"role": "assistant", "content": answer}]
    return [*history, {"role": "user", "content": turns[-1].question}]
