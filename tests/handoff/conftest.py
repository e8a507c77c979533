import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from probe import HybridChat
from probe.checkpoint import Checkpoint
from probe.probe_file import save_probe
from tests.random_gemma import STOP_IDS, gemma_tokenizer, random_probe, save_random_gemma

from .reference import stock_gemma


@pytest.fixture(scope="session")
def gemma_folder(tmp_path_factory):
    return save_random_gemma(tmp_path_factory.mktemp("gemma"))


@pytest.fixture(scope="session")
def stock(gemma_folder):
    return stock_gemma(gemma_folder)


@pytest.fixture
def chat(gemma_folder):
    return HybridChat.from_pretrained(gemma_folder, device="cpu", dtype=torch.float32)


@pytest.fixture(scope="session")
def llama_folder(tmp_path_factory):
    """A chat model with no probe of its own."""
    folder = tmp_path_factory.mktemp("llama")
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=512,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        attention_bias=True,
        initializer_range=0.12,
        eos_token_id=STOP_IDS,
    )
    model = LlamaForCausalLM(config)
    for name, weight in model.named_parameters():
        if weight.ndim == 1:
            weight.data.normal_(mean="norm" in name, std=0.1)
    model.lm_head.weight.data[-256:] = 0  # no broken bytes
    model.generation_config.repetition_penalty = 1.2
    model.bfloat16().save_pretrained(folder)
    gemma_tokenizer(config.vocab_size).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def llama_probe(llama_folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("probe") / "probe.safetensors"
    torch.manual_seed(0)
    card = Checkpoint.find(llama_folder).card(layer=1).model_copy(update={"system_prompt": "Be brief."})
    save_probe(path, random_probe(64), card)
    return path
