"""Put questions to a model and grade its answers: the first half of both training and evaluating."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from accelerate import PartialState
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from .answering import VERSION, Answer, answer_all, digest
from .chat import HybridChat
from .grading import judge, normalise
from .probe_file import ProbeCard
from .questions import Question
from .sampling import stop_ids
from .template import ChatTemplate, Transcriber


@dataclass(frozen=True)
class Exam:
    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    card: ProbeCard  # names the model and the system prompt
    max_new_tokens: int
    folder: Path
    state: PartialState

    def sit(
        self, questions: Sequence[Question], layers: Sequence[int]
    ) -> tuple[list[Question], list[Answer]]:
        """The questions with their answers and verdicts filled in, and the rows of those layers."""
        template = ChatTemplate(self.tokenizer, self.model.config)
        prompts = [self._prompt(template, question) for question in questions]  # refuse before any work
        precision = sorted({str(weight.dtype) for weight in self.model.state_dict().values()})
        settings = [VERSION, self.card.fingerprint, precision, list(layers), self.max_new_tokens]
        folder = self.folder / "rows" / digest(settings)
        answers = answer_all(self.model, prompts, layers, self.max_new_tokens, folder, self.state)

        stops = stop_ids(self.model)
        judged = [
            judge(
                question,
                Transcriber(template, prompt).answer([t for t in answer.tokens.tolist() if t not in stops]),
            )
            for question, prompt, answer in zip(questions, prompts, answers, strict=True)
        ]
        cut_off = sum(int(answer.tokens[-1]) not in stops for answer in answers)
        changed = sum(
            bool(old.model_answer) and normalise(old.model_answer) != normalise(new.model_answer)
            for old, new in zip(questions, judged, strict=True)
        )
        ungraded = sum(question.correct is None for question in judged)
        for count, notice in [
            (
                cut_off,
                f"answers reached --max-new-tokens {self.max_new_tokens}, and are graded as they stand",
            ),
            (changed, "answers differ from the file's model_answer, so its verdicts on them are set aside"),
            (ungraded, "answers have no verdict, and are not scored: fill in `answers` or `correct`"),
        ]:
            if count:
                self.state.print(f"{count:,} {notice}.")
        return judged, answers

    def _prompt(self, template: ChatTemplate, question: Question) -> list[int]:
        messages = [{"role": "user", "content": question.prompt}]
        try:
            return template.encode(
                messages, self.card.system_prompt, HybridChat.max_conversation_tokens, self.max_new_tokens
            )
        except ValueError as error:
            raise ValueError(f"{question.set}, {question.question[:60]!r}: {error}") from error
