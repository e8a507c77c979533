import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from transformers import AutoModelForCausalLM, DynamicCache

from probe import HybridChat
from probe.int8 import FEW_ROWS, Int8Linear
from probe.kernels import attend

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


@pytest.mark.parametrize("seed", range(12))
def test_a_layer_of_any_shape_equals_its_rounded_weights_in_float64(seed):
    torch.manual_seed(seed)
    rows, inputs, outputs = (int(torch.randint(1, top, ())) for top in (FEW_ROWS + 1, 200, 14))
    linear = torch.nn.Linear(inputs, outputs, bias=seed % 2).requires_grad_(False)
    ours = Int8Linear(linear, np.empty(inputs * outputs, np.int8))
    rounded = ours.weight.double() * ours.scale[:, None]
    assert ((rounded - linear.weight).abs() <= 0.501 * ours.scale[:, None]).all()
    x = torch.randn(inputs, rows).T
    expected = x.double() @ rounded.T + (0 if linear.bias is None else linear.bias)
    torch.testing.assert_close(ours(x), expected.float())
    with pytest.raises(ValueError, match="as wide"):
        ours(torch.ones(1, inputs + 1))


@pytest.mark.parametrize("seed", range(8))
def test_one_tokens_attention_equals_torchs(seed):
    torch.manual_seed(seed)
    kv_heads, group, positions, head_dim = (int(torch.randint(1, top, ())) for top in (5, 4, 300, 130))
    queries = 4 * torch.randn(kv_heads * group, head_dim)
    keys, values = torch.randn(2, kv_heads, positions + 7, head_dim).bfloat16()[:, :, :positions]
    ours = attend(queries.numpy(), keys.view(torch.uint16).numpy(), values.view(torch.uint16).numpy())
    theirs = F.scaled_dot_product_attention(queries.view(kv_heads, group, -1), keys.float(), values.float())
    torch.testing.assert_close(torch.from_numpy(ours), theirs.flatten(0, 1), atol=1e-4, rtol=1e-4)


def test_token_by_token_equals_one_pass(llama_folder, llama_probe):
    model = HybridChat.from_pretrained(llama_folder, llama_probe, "cpu", int8=True).model
    torch.manual_seed(0)
    ids, cache = torch.randint(110, 250, (1, FEW_ROWS)), DynamicCache(config=model.config)
    stepped = torch.cat([model(token, cache=cache).logits for token in ids.split(1, 1)], 1)
    assert distance(stepped, model(ids).logits) < 0.01


def test_runs_on_many_threads_with_no_openmp_and_no_compiler(llama_folder, llama_probe):
    program = """
import sys, probe
from concurrent.futures import ThreadPoolExecutor
chat = probe.HybridChat.from_pretrained(*sys.argv[1:], "cpu", int8=True)
answer = lambda _: tuple(chat.stream([{"role": "user", "content": "hi"}], 30))
print(len(set(ThreadPoolExecutor(4).map(answer, range(8)))))"""
    env = {**os.environ, "NUMBA_THREADING_LAYER": "workqueue", "PATH": ""}
    command = [sys.executable, "-c", program, llama_folder, llama_probe]
    assert subprocess.check_output(command, env=env, text=True).split() == ["1"]


def test_leaves_torch_its_number_of_threads():
    program = "import torch; torch.set_num_threads(1); import probe.int8; print(torch.get_num_threads())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["1"]
