"""python -m probe train | evaluate"""

import sys
from datetime import timedelta
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from accelerate import PartialState
from typer import Argument, Option

from . import commands
from .chat import HybridChat
from .checkpoint import Checkpoint, best_device
from .exam import Exam
from .pairing import int8_by_default, open_checkpoint, probe_for
from .probe_file import ProbeCard
from .questions import Question, read_questions


class Precision(StrEnum):
    float32 = "float32"
    bfloat16 = "bfloat16"
    float16 = "float16"
    int8 = "int8"


Files = Annotated[list[Path], Argument(help="Questions, as JSON lines or CSV.", show_default=False)]
Model = Annotated[str, Option(help="A chat model: its name on the hub, or a folder.")]
Out = Annotated[Path, Option(help="The folder for results, and for answers so far: a second run resumes.")]
Revision = Annotated[str | None, Option(help="The model's revision on the hub.")]
SystemPrompt = Annotated[str | None, Option(help="Put before each question, and kept in the probe file.")]
Length = Annotated[int, Option(min=1, max=HybridChat.max_new_tokens, help="The longest answer.")]
Dtype = Annotated[Precision | None, Option(help="The model's precision.", show_default="as in the chat")]

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.command()
def train(
    files: Files,
    model: Model,
    out: Out,
    revision: Revision = None,
    system_prompt: SystemPrompt = None,
    max_new_tokens: Length = 256,
    dtype: Dtype = None,
    layer: Annotated[
        list[int] | None,
        Option(min=0, help="A layer to try, from 0. Repeat it for several.", show_default="four"),
    ] = None,
    trained_on: Annotated[str | None, Option(help="How the page describes these questions.")] = None,
) -> None:
    """Fit a probe to a model's right and wrong answers, and score it on questions held out."""
    questions = _read(files)
    checkpoint = open_checkpoint(model, revision)
    depth = checkpoint.config.get_text_config().num_hidden_layers
    layers = sorted(set(layer or [max(depth * eighths // 8 - 1, 0) for eighths in (4, 5, 6, 7)]))
    if layers[-1] >= depth:
        raise ValueError(f"{model} has layers 0 to {depth - 1}, and no layer {layers[-1]}.")
    card = checkpoint.card(layers[0]).model_copy(update={"system_prompt": system_prompt})
    commands.train(_exam(checkpoint, card, dtype, max_new_tokens, out), questions, layers, trained_on)


@app.command()
def evaluate(
    files: Files,
    model: Model,
    out: Out,
    probe: Annotated[Path | None, Option(help="A probe file.", show_default="the model's own")] = None,
    revision: Revision = None,
    system_prompt: SystemPrompt = None,
    max_new_tokens: Length = 256,
    dtype: Dtype = None,
    target_accuracy: Annotated[
        float | None,
        Option(min=0, max=1, help="Pick the lowest threshold whose kept answers are this often right."),
    ] = None,
    calibrate: Annotated[
        bool, Option("--calibrate", help="Refit the probe's scale to these questions.")
    ] = False,
    examples: Annotated[Path | None, Option(help="Other questions to draw the page's examples from.")] = None,
) -> None:
    """Measure a probe on your questions. Mend the verdicts in the CSV that this writes, and give it back."""
    questions = _read(files)
    candidates = read_questions(examples) if examples else None
    checkpoint = open_checkpoint(model, revision)
    head, card = probe_for(checkpoint, probe)
    if system_prompt is not None:
        card.system_prompt = system_prompt
    exam = _exam(checkpoint, card, dtype, max_new_tokens, out)
    commands.evaluate(exam, head, questions, candidates, calibrate, target_accuracy)


def _read(files: list[Path]) -> list[Question]:
    return [question for path in files for question in read_questions(path)]


def _exam(checkpoint: Checkpoint, card: ProbeCard, dtype: Precision | None, length: int, out: Path) -> Exam:
    out.mkdir(parents=True, exist_ok=True)
    on_cpu = best_device().type == "cpu" or dtype is Precision.int8
    state = PartialState(cpu=on_cpu, timeout=timedelta(days=7))  # one process may finish long before another
    int8 = int8_by_default(checkpoint, state.device) if dtype is None else dtype is Precision.int8
    model = checkpoint.load_model(state.device, None if int8 or dtype is None else dtype.value, int8)
    return Exam(model, checkpoint.tokenizer, card, length, out, state)


def main() -> None:
    try:
        app(prog_name="python -m probe")
    except (ValueError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
