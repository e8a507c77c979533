"""The chat: a token's time beside its peers, the meter's cost, later turns, and long conversations.

python -m benchmarks.chat
"""

import statistics
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from unittest.mock import patch

import torch
from transformers import PreTrainedModel

from probe import HybridChat
from probe.capture import decoder_layers, last_rows
from probe.head import Meter
from probe.kv_cache import PrefixStore
from probe.pairing import open_checkpoint
from tests.random_gemma import save_random_gemma

from . import llama_cpp
from .measure import limit_seconds, median_seconds, medians_in_turn, report, seconds

SMOL = "HuggingFaceTB/SmolLM2-360M-Instruct"
TOPICS = ["tides", "bread", "chess", "glaciers", "jazz", "bees", "steel", "comets", "maps", "tea"]
ESSAY = "Write a long essay, of at least five paragraphs, on the history of {}."
CPU = torch.device("cpu")


def main() -> None:
    chat = HybridChat.from_pretrained(SMOL, device=CPU)
    beside_stock(chat)
    beside_llama_cpp(chat)
    meter(chat)
    precision(chat)
    tenth_turn(chat, "SmolLM2, one-sentence answers", "Tell me one thing about {}.")
    tenth_turn(chat, "SmolLM2, 64-token answers", ESSAY)
    long_conversations(chat)
    del chat
    with tempfile.TemporaryDirectory() as folder:
        gemma(save_random_gemma(folder, full_size=True))


def beside_stock(chat: HybridChat, tokens: int = 48) -> None:
    messages = ask(ESSAY.format("tea"))
    ours = median_token_seconds(chat, messages, tokens)
    stock = {
        dtype: stock_token_seconds(
            open_checkpoint(SMOL).load_model(CPU, dtype), chat.encode(messages), tokens // 2
        )
        for dtype in ("float32", "bfloat16")
    }
    best = min(stock, key=stock.__getitem__)
    report("SmolLM2, a token, meter on", ours, f"stock `generate`, {best}", stock[best], token_limit(chat))


def beside_llama_cpp(chat: HybridChat, tokens: int = 48) -> None:
    if not llama_cpp.installed():
        print("llama.cpp is skipped: it needs llama-bench on the PATH, and the gguf package.")
        return
    with tempfile.TemporaryDirectory() as folder:
        llama_cpp.write_gguf(open_checkpoint(SMOL).folder, file := Path(folder) / "q8_0.gguf")
        for messages, rounds in (ask(ESSAY.format("tea")), 5), (after_notes(250), 1):
            length = len(chat.encode(messages))
            peer = partial(llama_cpp.seconds_a_token, file, length, tokens)
            ours, theirs = medians_in_turn(
                partial(median_token_seconds, chat, messages, tokens), peer, rounds
            )
            limit = token_limit(chat, length)
            report(f"SmolLM2, a token after {length:,}, meter on", ours, "llama.cpp Q8_0", theirs, limit)


def meter(chat: HybridChat, tokens: int = 64) -> None:
    """Timed inside a real answer, where the model has just swept the CPU's caches; plus catching the row."""
    spent, add = [], Meter.add

    def timed_add(meter: Meter, row: torch.Tensor) -> float:
        spent.append(seconds(lambda: add(meter, row)))
        return meter.confidence

    layer, hidden = torch.nn.Identity(), torch.zeros(1, 1, chat.probe.feature_size)

    def catch() -> None:
        with last_rows(layer):
            layer(hidden)

    with patch.object(Meter, "add", timed_add):
        token = token_seconds(chat, ask(ESSAY.format("maps")), tokens)
    cost = statistics.mean(spent) + median_seconds(catch, 100)
    report(f"the meter, a token ({cost / token:.1%})", cost, "the whole token", token)


@torch.inference_mode()
def precision(chat: HybridChat) -> None:
    """How far the default's next-token distributions lie from the checkpoint's own, computed in float32."""
    exact = open_checkpoint(SMOL).load_model(CPU, "float32")
    divergences, logits = [], []
    keep = chat.model.lm_head.register_forward_hook(lambda _, __, output: logits.append(output[0, -1]))
    for topic in TOPICS:
        for messages in ask(f"Tell me one thing about {topic}."), ask(ESSAY.format(topic)):
            prompt = chat.encode(messages)
            logits.clear()
            answer = [step.token_id for step in chat.stream(messages, 40)]
            ours = torch.stack(logits[: len(answer)]).float().log_softmax(-1)
            theirs = exact(torch.tensor([prompt + answer[:-1]])).logits[0, len(prompt) - 1 :].log_softmax(-1)
            divergences += (theirs.exp() * (theirs - ours)).sum(-1).tolist()
    keep.remove()
    print(f"SmolLM2 by default: mean KL {statistics.mean(divergences):.4f} over {len(divergences)} tokens.")


def tenth_turn(chat: HybridChat, name: str, question: str, tokens: int = 64) -> None:
    """The medians of five conversations, each on the topics in another order."""
    waits: list[list[float]] = [[] for _ in TOPICS]  # by turn
    for opening in range(5):
        messages: list[dict[str, str]] = []
        chat.prefixes = PrefixStore(chat.prefixes.max_bytes)
        for turn, topic in enumerate(TOPICS[opening:] + TOPICS[:opening]):
            messages += ask(question.format(topic))
            start = time.perf_counter()
            steps = chat.stream(messages, tokens)
            answer = next(steps).text
            waits[turn].append(time.perf_counter() - start)
            messages.append({"role": "assistant", "content": answer + "".join(step.text for step in steps)})
    first, tenth = statistics.median(waits[0]), statistics.median(waits[9])
    limit = reading_limit(chat, len(chat.tokenizer.encode(messages[-2]["content"])))
    report(f"first token of the tenth turn: {name}", tenth, "the first turn", first, limit)


def long_conversations(chat: HybridChat) -> None:
    for messages in after_notes(25), after_notes(250):
        length = len(chat.encode(messages))
        chat.prefixes = PrefixStore(chat.prefixes.max_bytes)
        first, *rest = step_seconds(chat, messages, 17)
        read = f"SmolLM2, reading {length:,} tokens (cache {chat.prefixes.bytes / 1e6:.0f} MB)"
        report(read, first, limit=reading_limit(chat, length))
        report("a token after them", statistics.mean(rest), limit=token_limit(chat, length))


def gemma(folder: Path, tokens: int = 12) -> None:
    messages = ask(ESSAY.format("tea"))
    chat = HybridChat.from_pretrained(folder, device=CPU, dtype="bfloat16")
    stock = stock_token_seconds(chat.model, chat.encode(messages), tokens)  # float32 would need 18.5 GB
    for name, int8 in ("by default", None), ("int8", True):
        chat = HybridChat.from_pretrained(folder, device=CPU, int8=int8)
        ours = median_token_seconds(chat, messages, tokens)
        report(
            f"Gemma-4's shape, a token, {name}", ours, "stock `generate`, bfloat16", stock, token_limit(chat)
        )
    tenth_turn(chat, "Gemma-4's shape, int8, 12-token answers", "Tell me one thing about {}.", tokens)


def ask(text: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": text}]


def after_notes(count: int) -> list[dict[str, str]]:
    notes = " ".join(f"Note {n} says that {TOPICS[n % 10]} matter to everyone." for n in range(count))
    return ask(f"{notes}\n{ESSAY.format('tea')}")


def step_seconds(chat: HybridChat, messages: list[dict[str, str]], tokens: int) -> Iterator[float]:
    times = [time.perf_counter()] + [time.perf_counter() for _ in islice(chat.stream(messages), tokens)]
    return (end - start for start, end in pairwise(times))


def token_seconds(chat: HybridChat, messages: list[dict[str, str]], tokens: int) -> float:
    """The mean after the first, which is the prompt's time."""
    return statistics.mean(list(step_seconds(chat, messages, tokens + 1))[1:])


def median_token_seconds(chat: HybridChat, messages: list[dict[str, str]], tokens: int) -> float:
    return statistics.median(token_seconds(chat, messages, tokens) for _ in range(3))


def stock_token_seconds(model: PreTrainedModel, prompt: list[int], tokens: int) -> float:
    def generate(count: int) -> float:
        options = {"min_new_tokens": count, "max_new_tokens": count, "do_sample": False}
        return median_seconds(lambda: model.generate(torch.tensor([prompt]), **options), 3)

    with torch.inference_mode():
        return (generate(tokens + 1) - generate(1)) / tokens


def token_limit(chat: HybridChat, past: int = 0) -> float:
    """A token reads every weight once, but only one row of each embedding table, and the 16-bit cache."""
    weights = sum(w.nbytes for key, w in chat.model.state_dict().items() if "embed_tokens" not in key)
    c = chat.model.config
    return limit_seconds(
        weights + (past and 4 * past * c.num_hidden_layers * c.num_key_value_heads * c.head_dim)
    )


def reading_limit(chat: HybridChat, tokens: int) -> float:
    """The layers' products alone, in bfloat16, or one reading of the weights."""
    weights = sum(weight.numel() for weight in decoder_layers(chat.model).state_dict().values())
    return max(token_limit(chat), limit_seconds(0, 2 * weights * tokens, torch.bfloat16))


if __name__ == "__main__":
    main()
