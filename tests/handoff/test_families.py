"""Other architectures, with their own layers and caches, stream and answer as stock `generate` does."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from probe import HybridChat, ProbeCard
from probe.answering import answer_batch
from tests.random_gemma import STOP_IDS, gemma_tokenizer, random_probe

from .reference import forced_confidences, forced_rows, stock_answer, user

SHAPE = {
    "vocab_size": 512,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": 2,
    "eos_token_id": STOP_IDS,
}
FAMILIES = {
    "qwen3": {"head_dim": 16},
    "mistral": {"sliding_window": 8},
    "phi3": {},
    "gpt2": {},  # learned positions
    "lfm2": {"layer_types": ["conv", "full_attention", "conv"]},  # a recurrent state
}


@pytest.mark.parametrize("family", FAMILIES)
def test_streams_and_answers_in_batches(family):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **SHAPE | FAMILIES[family])).eval()
    chat = HybridChat(
        model, gemma_tokenizer(512), random_probe(32), ProbeCard(model=family, fingerprint="", layer=1)
    )
    conversations = [
        user("hi"),
        [*user("hi"), {"role": "assistant", "content": "Yes?"}, *user("Why is it so?")],
    ]
    prompts = [chat.encode(messages) for messages in conversations]
    for messages, prompt, batched in zip(
        conversations, prompts, answer_batch(model, prompts, [1], 10), strict=True
    ):
        answer = stock_answer(model, prompt, 10)
        steps = list(chat.stream(messages, 10))
        assert [step.token_id for step in steps] == batched.tokens.tolist() == answer
        expected = forced_confidences(model, chat.probe.state_dict(), prompt, answer, 1)
        assert [step.confidence for step in steps] == pytest.approx(expected, abs=1e-4)
        torch.testing.assert_close(
            batched.rows[1], forced_rows(model, prompt, answer, 1), atol=1e-3, rtol=1e-3
        )
