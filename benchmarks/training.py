"""Training a probe: answering beside stock `generate`, fitting, and growth with the question file.

python -m benchmarks.training
"""

import json
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import psutil
import torch

from probe.answering import Answer, answer_batch
from probe.fitting import EPOCHS, fit_probe
from probe.pairing import open_checkpoint
from tests.random_gemma import save_random_gemma

from .chat import CPU, SMOL, TOPICS
from .measure import limit_seconds, report, seconds

QUESTIONS = ["Who first studied {}?", "Why do people care about {}?", "Name a book on {}.", "Define {}."]


def main() -> None:
    answering()
    fitting()
    whole_command()


def answering() -> None:
    checkpoint = open_checkpoint(SMOL)
    model, tokenizer = checkpoint.load_model(CPU), checkpoint.tokenizer
    system = {"role": "system", "content": "Answer in one sentence."}
    chats = [[system, {"role": "user", "content": q.format(t)}] for q, t in product(QUESTIONS, TOPICS)]
    tokenizer.padding_side = "left"
    batch = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    answer_batch(model, prompts, [19], 2)
    ours = seconds(lambda: answer_batch(model, prompts, [15, 19, 23, 27], 64))
    stock = seconds(lambda: model.generate(**batch, max_new_tokens=64))
    report(
        "SmolLM2 answers a question, rows kept",
        ours / len(chats),
        "stock `generate`, batched",
        stock / len(chats),
    )


def fitting(tokens: int = 20, width: int = 960) -> None:
    """At SmolLM2's width. The numbers are random, which takes the same time."""
    for count in (1_500, 15_000):
        rows, noise = torch.randn(count, tokens, width, dtype=torch.bfloat16), torch.rand(tokens)
        answers = [Answer(noise.long(), -noise, noise, {0: answer}) for answer in rows]
        took = seconds(lambda answers=answers: fit_probe(answers, np.arange(len(answers)) % 4 == 0, 0))
        limit = limit_seconds(EPOCHS * rows.nbytes, EPOCHS * rows.numel() * 32 * 4)
        report(f"fitting a layer to {count:,} answers", took, limit=limit)


def whole_command() -> None:
    """On a tiny model, so that what grows is the command's own work."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = save_random_gemma(folder / "model")
        for count in (1_000, 10_000):
            rows = [{"question": f"What is {n} squared?", "correct": n % 2} for n in range(count)]
            (file := folder / f"{count}.jsonl").write_text("\n".join(map(json.dumps, rows)))
            for command, more in ("train", ["--layer", "2"]), ("evaluate", []):
                out = folder / f"{command}-{count}"
                took, peak = run(
                    command, file, "--model", model, "--out", out, "--max-new-tokens", "16", *more
                )
                report(f"`{command}`, a tiny model, {count:,} questions (peak {peak / 1e9:.2f} GB)", took)


def run(*arguments: str | Path) -> tuple[float, int]:
    """A command's seconds and peak bytes. These are sampled, because a child inherits its parent's ru_maxrss."""
    start, command, peak = time.perf_counter(), [sys.executable, "-m", "probe", *arguments], 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, peak


if __name__ == "__main__":
    main()
