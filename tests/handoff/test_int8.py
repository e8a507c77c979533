import pytest
import torch
from transformers import AutoModelForCausalLM

from probe import HybridChat

from .reference import stock_answer, user


def distance(ours, theirs):
    return float((ours.float() - theirs).norm() / theirs.norm())


@pytest.mark.parametrize("tokens", [1, 7, 90])  # either side of the switch to a dense product
def test_stays_close_to_the_stock_model(llama_folder, llama_probe, gemma_folder, stock, tokens):
    llama = AutoModelForCausalLM.from_pretrained(llama_folder, dtype=torch.float32)
    torch.manual_seed(0)
    ids = torch.randint(110, 250, (2, tokens))
    mask = torch.ones_like(ids)
    mask[0, : tokens // 3] = 0
    for folder, probe, theirs in [(llama_folder, llama_probe, llama), (gemma_folder, None, stock)]:
        ours = HybridChat.from_pretrained(folder, probe, "cpu", int8=True).model
        assert ours.lm_head.weight.dtype == torch.int8
        for options in ({}, {"attention_mask": mask}):
            with torch.no_grad():
                assert (
                    distance(ours(ids, **options).logits[:, -1], theirs(ids, **options).logits[:, -1]) < 0.06
                )


def test_generate_and_stream_agree(llama_folder, llama_probe):
    chat = HybridChat.from_pretrained(llama_folder, llama_probe, "cpu", int8=True)
    answer = stock_answer(chat.model, chat.encode(user("hi")), 30)
    assert [step.token_id for step in chat.stream(user("hi"), 30)] == answer


def test_is_not_the_default_for_a_model_that_was_never_measured(llama_folder, llama_probe):
    chat = HybridChat.from_pretrained(llama_folder, llama_probe, "cpu")
    assert chat.model.lm_head.weight.dtype == torch.bfloat16
