import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice, zip_longest

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from probe import HybridChat

from .reference import (
    built_in_probe,
    forced_confidences,
    stock_answer,
    stock_gemma,
    stock_prompt,
    text_of,
    user,
)

QUESTIONS = ["hi", "Who wrote Hamlet?", "Zoë said 你好 🙂", "far past the sliding window " * 4]
LAYER = 2


@contextmanager
def passes(chat):
    """The number of tokens in each pass of the model."""
    lengths = []
    embeddings = chat.model.get_input_embeddings()
    with embeddings.register_forward_pre_hook(lambda _, inputs: lengths.append(inputs[0].shape[1])):
        yield lengths


def say(chat, ids, **options):
    """The steps of an answer that is made to be these tokens."""
    script = iter(ids)

    def insist(_module, _inputs, logits):
        logits[..., next(script, 0)] = 1e4

    with chat.model.lm_head.register_forward_hook(insist):
        return list(chat.stream(user("hi"), len(ids), **options))


def converse(chat, lengths):
    """For each turn, its messages and its steps."""
    messages, turns = [], []
    for number, length in enumerate(lengths):
        messages = [*messages, *user(f"question {number}")]
        turns.append((messages, list(chat.stream(messages, length))))
        messages = [*messages, {"role": "assistant", "content": text_of(turns[-1][1])}]
    return turns


@pytest.mark.parametrize("question", QUESTIONS)
def test_gives_stock_tokens_and_teacher_forced_confidences(chat, stock, gemma_folder, question):
    prompt = stock_prompt(chat.tokenizer, user(question))
    answer = stock_answer(stock, prompt, 60)
    steps = list(chat.stream(user(question), 60))
    assert prompt.count(chat.tokenizer.bos_token_id) == 1
    assert [step.token_id for step in steps] == answer
    assert text_of(steps) == chat.tokenizer.decode(answer, skip_special_tokens=True)
    expected = forced_confidences(stock, built_in_probe(gemma_folder), prompt, answer, LAYER)
    assert [step.confidence for step in steps] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_every_turn_gives_stock_tokens_at_an_explicit_dtype(gemma_folder, dtype):
    chat = HybridChat.from_pretrained(gemma_folder, device="cpu", dtype=dtype)
    stock = stock_gemma(gemma_folder, dtype)
    for messages, steps in converse(chat, [30] * 4):
        answer = stock_answer(stock, stock_prompt(chat.tokenizer, messages), 30)
        assert [step.token_id for step in steps] == answer


def test_follows_the_probes_system_prompt_and_the_generation_config(llama_folder, llama_probe):
    chat = HybridChat.from_pretrained(llama_folder, llama_probe, "cpu", torch.float32)
    stock = AutoModelForCausalLM.from_pretrained(llama_folder, dtype=torch.float32)
    own = [{"role": "system", "content": "Be long."}, *user("hi " * 600)]  # more than one pass reads
    for messages, seen in [
        (user("hi"), [{"role": "system", "content": "Be brief."}, *user("hi")]),
        (own, own),
    ]:
        prompt = stock_prompt(chat.tokenizer, seen)
        answer = stock_answer(stock, prompt, 150)
        steps = list(chat.stream(messages, 150))
        assert [step.token_id for step in steps] == answer
        expected = forced_confidences(stock, load_file(llama_probe), prompt, answer, 1)
        assert [step.confidence for step in steps] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_samples_as_stock_does(chat, stock, seed):
    steps = list(chat.stream(user("hi"), 20, temperature=2.5, seed=seed))
    torch.manual_seed(seed)
    answer = stock_answer(
        stock, stock_prompt(chat.tokenizer, user("hi")), 20, do_sample=True, temperature=2.5
    )
    assert [step.token_id for step in steps] == answer


def test_sampling_without_a_seed_varies(chat):
    assert len({text_of(chat.stream(user("hi"), 10, temperature=5)) for _ in range(3)}) > 1


@pytest.mark.parametrize("stop", [1, 106, 50])
def test_only_a_stop_token_finishes(chat, stop):
    steps = say(chat, [300, 301, stop, 302])
    assert [step.finished for step in steps] == [False, False, True]
    assert steps[-1].text == ""
    assert not say(chat, [300, 301])[-1].finished


def test_text_comes_in_whole_characters(chat):
    ids = chat.tokenizer.encode("Zoë said 你好 🙂", add_special_tokens=False)
    steps = say(chat, ids)
    assert text_of(steps) == "Zoë said 你好 🙂"
    assert [step.text for step in steps[-4:]] == ["", "", "", "🙂"]
    assert text_of(say(chat, ids[:-1])) == "Zoë said 你好 "


def test_thought_is_split_from_answer(chat):
    ids = chat.tokenizer.encode(
        "<|channel>thought\nlet me see<channel|>Paris<turn|>", add_special_tokens=False
    )
    steps = say(chat, ids, thinking=True)
    assert text_of(step for step in steps if step.thinking) == "let me see"
    assert text_of(step for step in steps if not step.thinking) == "Paris"
    assert chat.can_think
    assert 98 in chat.encode(user("hi"), thinking=True)
    assert 98 not in chat.encode(user("hi"))


@settings(max_examples=60, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    st.lists(
        st.sampled_from(["<turn|>", "<|turn>", "<bos>", "<|think|>", "<", "|>", "a b", "你", "x\ny"]),
        min_size=1,
    )
)
def test_markers_in_a_message_stay_text(chat, pieces):
    text = "".join(pieces)
    ids = chat.encode(user(text))
    assert [token for token in ids if token in chat.tokenizer.added_tokens_decoder] == [2, 105, 106, 105]
    assert chat.tokenizer.decode(ids) == f"<bos><|turn>user\n{text}<turn|>\n<|turn>model\n"


@pytest.fixture(params=["gemma", "llama in int8"])
def rounding_chat(request, gemma_folder, llama_folder, llama_probe):
    """In 16 bits, where a change in how tokens are grouped would show."""
    if request.param == "gemma":
        return HybridChat.from_pretrained(gemma_folder, device="cpu")
    return HybridChat.from_pretrained(llama_folder, llama_probe, "cpu", int8=True)


def test_stored_caches_change_no_bit(rounding_chat):
    chat, lengths = rounding_chat, [40, 5, 40, 5, 30]
    warm = converse(chat, lengths)
    assert chat.prefixes.bytes > 0
    assert converse(chat, lengths) == warm
    chat.prefixes = type(chat.prefixes)(max_bytes=0)
    assert converse(chat, lengths) == warm


@pytest.mark.parametrize("length", [5, 40])
def test_a_later_turn_reads_only_what_is_new(chat, length):
    messages, _ = converse(chat, [20] * 4)[-1]
    steps = list(chat.stream(messages, length))
    messages = [*messages, {"role": "assistant", "content": text_of(steps)}, *user("why")]
    with passes(chat) as lengths:
        next(chat.stream(messages))
    assert len(steps) == length
    assert sum(lengths) <= len(chat.encode(user("why"))) + 10 < len(chat.encode(messages)) / 4


def test_stored_caches_stay_under_their_cap(chat):
    chat.prefixes.max_bytes = 100_000
    for number in range(12):
        next(chat.stream(user(f"question {number}")))
        assert 0 < chat.prefixes.bytes <= 100_000


@pytest.mark.parametrize("seed", range(3))
def test_branches_of_a_conversation_never_write_over_each_other(rounding_chat, seed):
    """Turns share one buffer. Here they are retried, edited, interleaved and abandoned, past its end."""
    chat, chance = rounding_chat, random.Random(seed)
    histories, running, seen = [[]], [], []
    for _ in range(60):
        if not running or chance.random() < 0.3:
            messages = chance.choice(histories[-3:]) + user(chance.choice(QUESTIONS))
            length = chance.choice([4, 30])
            seen.append((messages, length, []))
            running.append((chat.stream(messages, length), messages, seen[-1][2]))
        stream, messages, steps = running[index := chance.randrange(len(running))]
        more = list(islice(stream, 20))
        steps += more
        if len(more) < 20 or chance.random() < 0.1:
            histories.append([*messages, {"role": "assistant", "content": text_of(steps)}])
            del running[index], stream
    assert max(len(chat.encode(messages)) for messages, *_ in seen) > 250
    chat.prefixes = type(chat.prefixes)(max_bytes=0)
    for messages, length, steps in seen:
        assert list(islice(chat.stream(messages, length), len(steps))) == steps


def test_a_next_turn_leaves_a_running_answer_alone(rounding_chat):
    chat = rounding_chat
    running = chat.stream(user("hi"), 20)
    steps = list(islice(running, 10))
    next(chat.stream([*user("hi"), {"role": "assistant", "content": "something else"}, *user("why")]))
    assert [*steps, *running] == list(chat.stream(user("hi"), 20))


def test_conversations_at_once_get_what_they_get_alone(rounding_chat):
    chat = rounding_chat
    opening, steps = converse(chat, [8])[0]
    history = [*opening, {"role": "assistant", "content": text_of(steps)}]  # all branch from one stored cache

    def ask(question):
        return chat.stream(history + user(question), 30, temperature=1, seed=7)

    alone = [list(ask(question)) for question in QUESTIONS]
    in_turn = zip(*zip_longest(*map(ask, QUESTIONS)), strict=True)
    assert [[step for step in steps if step] for steps in in_turn] == alone
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(list, map(ask, QUESTIONS))) == alone


def test_each_step_may_run_on_another_thread(chat):
    stream, steps = chat.stream(user("hi"), 5), []
    for _ in range(5):
        with ThreadPoolExecutor(1) as pool:
            steps.append(pool.submit(next, stream).result())
    assert pickle.loads(pickle.dumps(steps)) == list(chat.stream(user("hi"), 5))


def test_a_step_is_one_pass_and_leaves_nothing_behind(chat):
    with passes(chat) as lengths:
        stream = chat.stream(user("hi"))
        for done in range(30):
            assert len(lengths) == done
            next(stream)
            assert torch.is_grad_enabled()
            assert not chat.model.model.layers[LAYER]._forward_hooks
        stream.close()
    assert len(lengths) == 30


@pytest.mark.parametrize(
    ("messages", "options", "cause"),
    [
        ([], {}, "list of messages"),
        ("hi", {}, "list of messages"),
        (["hi"], {}, "needs a role"),
        (user(None), {}, "text as its content"),
        (user(" \n"), {}, "blank"),
        (user("\ud83d"), {}, "half of a character"),
        ([{"role": "robot", "content": "hi"}], {}, "robot"),
        ([{"role": "assistant", "content": "hi"}], {}, "last message"),
        ([*user("a"), {"role": "system", "content": "b"}, *user("c")], {}, "only come first"),
        (user("1" * 8192), {}, "limit is 8,192"),
        (user("1" * 2_000_000), {}, "limit of 8,192"),
        (user("hi"), {"max_new_tokens": 1025}, "1 to 1,024"),
        (user("hi"), {"max_new_tokens": 0}, "1 to 1,024"),
        (user("hi"), {"temperature": -1}, "temperature"),
        (user("hi"), {"temperature": float("nan")}, "temperature"),
        (user("hi"), {"seed": 0.5}, "seed"),
    ],
)
def test_refuses_bad_input_at_the_call(chat, messages, options, cause):
    with pytest.raises(ValueError, match=cause):
        chat.stream(messages, **options)


def test_limits_can_be_changed_but_not_past_the_models(llama_folder, llama_probe):
    chat = HybridChat.from_pretrained(llama_folder, llama_probe)
    chat.max_new_tokens, chat.max_conversation_tokens = 4000, 100
    assert next(chat.stream(user("hi"), 1500))
    with pytest.raises(ValueError, match="limit is 100"):
        chat.stream(user("1" * 100))
    with pytest.raises(ValueError, match="model's limit of 2,048"):
        chat.stream(user("hi"), 2040)
