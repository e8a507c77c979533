"""python -m probe, on tiny models. Accepted answers are copied from stock `generate` to make some right."""

import io
import json
import random
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score
from transformers import AutoModelForCausalLM, AutoTokenizer
from typer.testing import CliRunner

from probe import HybridChat
from probe.__main__ import app

from .reference import SMOL, built_in_probe, forced_confidences, stock_answer, stock_prompt, text_of, user

QUICK = ["--dtype", "float32", "--max-new-tokens", "12"]


def run(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False).stdout


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def table_in(path):
    return pd.read_csv(path, keep_default_na=False, na_values={"correct": ""}, dtype={"answers": str})


def evaluation_in(folder, model):
    return HybridChat.from_pretrained(model, folder / "probe.safetensors").evaluation


@pytest.fixture(scope="module")
def quiz(stock, gemma_folder):
    """Questions of several lengths, with what stock Gemma says to each, and the reference's confidence."""
    tokenizer, weights = (
        AutoTokenizer.from_pretrained(gemma_folder, config=stock.config, trust_remote_code=False),
        built_in_probe(gemma_folder),
    )
    rows = []
    for number in range(40):
        context = "some notes " * (number % 4)
        content = f"{context.strip()}\n\nquestion {number}".strip()
        prompt = stock_prompt(tokenizer, [{"role": "system", "content": "Be brief."}, *user(content)])
        answer = stock_answer(stock, prompt, 12)
        with torch.no_grad():
            logprobs = stock(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
        rows.append(
            {
                "question": f"question {number}",
                "context": context,
                "said": tokenizer.decode(answer, skip_special_tokens=True).strip(),
                "confidence": forced_confidences(stock, weights, prompt, answer, 2)[-1],
                "lowest_logprob": logprobs[range(len(answer)), answer].min().item(),
                "entropy": torch.special.entr(logprobs.exp()).sum(-1).mean().item(),
            }
        )
    quiz = pd.DataFrame(rows).query("said != ''").reset_index(drop=True)
    noisy = quiz.confidence + np.random.default_rng(0).normal(0, 0.05, len(quiz))
    quiz["right"] = noisy > noisy.quantile(0.4)
    quiz["answers"] = [
        [said if right else "never said"] for said, right in zip(quiz.said, quiz.right, strict=True)
    ]
    return quiz


@pytest.fixture
def evaluate(tmp_path, gemma_folder, quiz):
    def evaluate(*options, file=None):
        file = file or write(
            tmp_path / "quiz.jsonl", quiz[["question", "context", "answers"]].to_dict("records")
        )
        where = ["--model", gemma_folder, "--out", tmp_path, "--system-prompt", "Be brief."]
        return run("evaluate", file, *where, *QUICK, *options)

    return evaluate


def test_evaluate_reports_what_the_reference_measures(tmp_path, gemma_folder, quiz, evaluate):
    printed = evaluate()
    table, found = table_in(tmp_path / "answers.csv"), evaluation_in(tmp_path, gemma_folder)
    assert table.model_answer.str.removeprefix("'").tolist() == quiz.said.tolist()
    assert table.confidence.tolist() == pytest.approx(quiz.confidence.tolist(), abs=2e-4)
    assert table.correct.tolist() == quiz.right.tolist()

    assert (found.questions, found.accuracy) == (len(quiz), quiz.right.mean())
    assert found.auroc == pytest.approx(roc_auc_score(quiz.right, quiz.confidence))
    assert found.auroc_interval[0] < found.auroc < found.auroc_interval[1]
    assert found.lowest_logprob_auroc == pytest.approx(roc_auc_score(quiz.right, quiz.lowest_logprob))
    assert found.mean_entropy_auroc == pytest.approx(roc_auc_score(quiz.right, -quiz.entropy))
    gaps, _ = np.histogram(quiz.confidence, 10, (0, 1), weights=quiz.confidence - quiz.right)
    assert found.calibration_error == pytest.approx(abs(gaps).sum() / len(quiz), abs=1e-4)
    assert [effect.threshold for effect in found.thresholds] == [percent / 100 for percent in range(101)]
    kept = quiz.right[quiz.confidence >= 0.5]
    assert found.thresholds[50].kept_accuracy == pytest.approx(kept.mean())
    assert found.thresholds[50].handed_off == pytest.approx(1 - len(kept) / len(quiz))
    assert found.thresholds[100].kept_accuracy is None
    assert f"{found.auroc:.3f}" in printed
    assert "Calibration" in (tmp_path / "plots.html").read_text(encoding="utf-8")


def test_mended_verdicts_are_used_and_never_overwritten(tmp_path, gemma_folder, quiz, evaluate):
    evaluate()
    path = tmp_path / "answers.csv"
    table = table_in(path)
    table["correct"] = np.where(table.correct, "FALSE", "TRUE")
    table.assign(notes="mine").to_csv(path, sep=";", decimal=",", index=False)
    mended = path.read_bytes()
    assert "0 to go" in evaluate(file=path)
    assert evaluation_in(tmp_path, gemma_folder).accuracy == pytest.approx(1 - quiz.right.mean())
    evaluate()
    assert path.read_bytes() == mended


def test_questions_without_answers_give_a_table_to_fill_in(tmp_path, quiz, evaluate):
    with pytest.raises(ValueError, match="fill in the `correct` column"):
        evaluate(file=write(tmp_path / "bare.jsonl", quiz[["question"]].to_dict("records")))
    table = table_in(tmp_path / "answers.csv")
    assert len(table) == len(quiz)
    assert table.correct.isna().all()


def test_picks_the_lowest_threshold_that_meets_the_target(tmp_path, gemma_folder, quiz, evaluate):
    evaluate("--target-accuracy", 0.85)
    meets = [t / 100 for t in range(101) if quiz.right[quiz.confidence >= t / 100].mean() >= 0.85]
    assert evaluation_in(tmp_path, gemma_folder).threshold == meets[0] > 0
    backwards = quiz.assign(correct=~quiz.right)[["question", "context", "correct"]].to_dict("records")
    with pytest.raises(ValueError, match="No threshold"):
        evaluate("--target-accuracy", 0.85, file=write(tmp_path / "backwards.jsonl", backwards))


def test_calibrating_changes_the_scale_and_not_the_order(tmp_path, gemma_folder, quiz, evaluate):
    evaluate("--calibrate")
    table = table_in(tmp_path / "answers.csv")
    assert table.confidence.mean() == pytest.approx(quiz.right.mean(), abs=0.01)
    assert table.confidence.std() > 1.5 * quiz.confidence.std()
    chat = HybridChat.from_pretrained(gemma_folder, tmp_path / "probe.safetensors", dtype=torch.float32)
    assert chat.evaluation.auroc == pytest.approx(roc_auc_score(quiz.right, quiz.confidence))
    *_, last = chat.stream(user(quiz.question[0]), 12)  # with the system prompt, which the file now holds
    assert last.confidence == pytest.approx(table.confidence[0], abs=1e-3)


def test_examples_are_what_the_chat_really_does(tmp_path, gemma_folder, evaluate):
    bare = write(tmp_path / "bare.jsonl", [{"question": f"why {n}", "correct": n % 2} for n in range(40)])
    evaluate("--examples", bare, "--max-new-tokens", 40)
    chat = HybridChat.from_pretrained(gemma_folder, tmp_path / "probe.safetensors", dtype=torch.float32)
    assert chat.evaluation.examples
    for example in chat.evaluation.examples:
        *_, last = chat.stream(user(example.question))
        assert last.confidence == pytest.approx(example.confidence)
        assert example.correct == int(example.question[4:]) % 2 == (last.confidence >= 0.5)


def topics(count):
    """Questions in digits are marked right and those in letters wrong, which a probe can learn."""
    draw = random.Random(0)
    return [
        {
            "question": "".join(draw.choices("0123456789" if n % 2 else "QRSTUVWXYZ", k=8 + n % 9)),
            "correct": n % 2,
        }
        for n in range(count)
    ]


def test_train_gives_a_probe_that_opens_and_has_learned(tmp_path, llama_folder):
    file = write(tmp_path / "topics.jsonl", topics(300))
    printed = run("train", file, "--model", llama_folder, "--out", tmp_path, "--system-prompt", "Hm.", *QUICK)
    chat = HybridChat.from_pretrained(llama_folder, tmp_path / "probe.safetensors", dtype=torch.float32)
    table = table_in(tmp_path / "answers.csv")
    assert f"Chose layer {chat.card.layer}" in printed
    assert chat.evaluation.auroc > 0.9
    assert 25 < chat.evaluation.questions == len(table) < 70
    assert "topics" in chat.evaluation.trained_on

    stock = AutoModelForCausalLM.from_pretrained(llama_folder, dtype=torch.float32)
    for row in table.head(5).itertuples():
        steps = list(chat.stream(user(str(row.question)), 12))
        prompt = stock_prompt(
            chat.tokenizer, [{"role": "system", "content": "Hm."}, *user(str(row.question))]
        )
        assert [step.token_id for step in steps] == stock_answer(stock, prompt, 12)
        assert text_of(steps).strip() in row.model_answer
        assert steps[-1].confidence == pytest.approx(row.confidence, abs=1e-3)


def test_held_out_questions_are_not_trained_on(tmp_path, llama_folder):
    """Each question comes five times, with a verdict drawn at random: only a leak could predict it."""
    draw = random.Random(1)
    rows = [row | {"correct": draw.random() < 0.5} for row in topics(200)] * 5
    run(
        "train",
        write(tmp_path / "noise.jsonl", rows),
        "--model",
        llama_folder,
        "--out",
        tmp_path,
        "--layer",
        2,
        *QUICK,
    )
    assert evaluation_in(tmp_path, llama_folder).auroc < 0.75


def test_resumes_after_a_kill_and_shares_the_rest_between_processes(tmp_path, llama_folder):
    rows = [row | {"context": "1" * 500} for row in topics(150)]  # long, so that there are several batches
    file = write(tmp_path / "topics.jsonl", rows)
    command = ["train", file, "--model", llama_folder, "--layer", "1", *QUICK, "--out"]
    with subprocess.Popen([sys.executable, "-m", "probe", *command, tmp_path / "killed"]) as process:
        while process.poll() is None and not list(tmp_path.glob("killed/rows/*/*.safetensors")):
            time.sleep(0.005)
        process.kill()

    launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2"]
    launch += ["--main_process_port", "0", "-m", "probe"]
    resumed = subprocess.run([*launch, *command, tmp_path / "killed"], capture_output=True, text=True)
    assert resumed.returncode == 0, resumed.stderr
    done, left = map(
        int, re.search(r"(\d+) questions already answered, (\d+) to go", resumed.stdout).groups()
    )
    assert done > 0
    assert done + left == len(rows)
    shares = [int(total) for total in re.findall(r"answering: +0%.*? 0/(\d+)", resumed.stderr)]
    assert len(shares) == 2
    assert sum(shares) == left

    run(*command, tmp_path / "whole")
    ours, whole = (table_in(tmp_path / name / "answers.csv") for name in ("killed", "whole"))
    pd.testing.assert_frame_equal(ours, whole, atol=1e-3)


def test_bad_input_ends_with_a_message_and_no_traceback(tmp_path, llama_folder):
    file = write(tmp_path / "long.jsonl", [{"question": "Why?", "context": "1" * 9000}])
    command = [sys.executable, "-m", "probe", "train", file, "--model", llama_folder, "--out", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "'Why?': The conversation has" in result.stderr
    assert "Traceback" not in result.stderr


def test_the_manuals_commands_run(tmp_path, monkeypatch, llama_folder, llama_probe):
    manual = (Path(__file__).parents[2] / "docs" / "probe.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("probe.pairing.SHIPPED", llama_probe.parent)  # the tiny model stands in for SmolLM2
    sample = pd.read_csv(io.StringIO(re.search(r"```csv\n(.*?)```", manual, re.DOTALL)[1]))
    mostly_right = [row | {"correct": int(n % 6 > 0)} for n, row in enumerate(topics(120))]
    pd.concat([sample, pd.DataFrame(mostly_right)]).to_csv("questions.csv", index=False)
    commands = re.findall(r"^(?:python|accelerate launch .*) -m probe (.*)", manual, re.MULTILINE)
    assert len(commands) >= 4
    for command in commands:
        arguments = shlex.split(command.replace(SMOL, llama_folder.as_posix()))
        run(*arguments, "--max-new-tokens", 6, *(["--layer", 1] if arguments[0] == "train" else []))
        assert evaluation_in(Path(arguments[arguments.index("--out") + 1]), llama_folder).questions > 10
