"""A checkpoint with random weights, laid out like Cactus-Compute/gemma-4-e2b-it-hybrid.

python -m tests.random_gemma FOLDER [--full-size]
"""

import argparse
import json
from itertools import islice, product
from pathlib import Path
from string import ascii_lowercase

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, normalizers, processors
from transformers import Gemma4ForCausalLM, Gemma4TextConfig, PreTrainedTokenizerFast

from probe import HandoffProbe

SPECIAL = {
    0: "<pad>",
    1: "<eos>",
    2: "<bos>",
    3: "<unk>",
    50: "<|tool_response>",
    98: "<|think|>",
    100: "<|channel>",
    101: "<channel|>",
    105: "<|turn>",
    106: "<turn|>",
}
STOP_IDS = [1, 106, 50]
TEMPLATE = r"""
{{- bos_token -}}
{%- set has_system = messages[0].role == 'system' -%}
{%- if has_system or enable_thinking -%}
    {{- '<|turn>system\n' + ('<|think|>\n' if enable_thinking else '') -}}
    {{- (messages[0].content | trim if has_system else '') + '<turn|>\n' -}}
{%- endif -%}
{%- for message in messages if message.role != 'system' -%}
    {{- '<|turn>' + ('model' if message.role == 'assistant' else 'user') + '\n' -}}
    {{- message.content | trim + '<turn|>\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- '<|turn>model\n' -}}{%- endif -%}
"""
FULL = {
    "vocab_size": 262_144,
    "hidden_size": 1536,
    "intermediate_size": 6144,
    "layer_types": (["sliding_attention"] * 4 + ["full_attention"]) * 7,
    "num_kv_shared_layers": 20,
    "num_attention_heads": 8,
    "head_dim": 256,
    "global_head_dim": 512,
    "sliding_window": 512,
    "hidden_size_per_layer_input": 256,
    "probe_layer": 28,
}
TINY = {
    "vocab_size": 2048,
    "hidden_size": 64,
    "intermediate_size": 96,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "num_kv_shared_layers": 2,
    "num_attention_heads": 2,
    "head_dim": 16,
    "global_head_dim": 32,
    "sliding_window": 16,
    "hidden_size_per_layer_input": 16,
    "probe_layer": 2,
}


def save_random_gemma(folder, full_size=False, prefix="model."):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    shape = FULL if full_size else TINY
    config = shape | {
        "num_hidden_layers": len(shape["layer_types"]),
        "vocab_size_per_layer_input": shape["vocab_size"],
        "num_key_value_heads": 1,
        "use_double_wide_mlp": True,
        "final_logit_softcapping": 30.0,
        "dtype": "bfloat16",
    }
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        tensors = {key.replace("model.", prefix, 1): value for key, value in _weights(config).items()}
        tensors |= {
            f"handoff_probe.{k}": v for k, v in random_probe(shape["hidden_size"]).state_dict().items()
        }
    shards = {
        key: f"model-0000{1 + 3 * i // len(tensors)}-of-00003.safetensors" for i, key in enumerate(tensors)
    }
    for shard in set(shards.values()):
        save_file(
            {key: tensors[key] for key in tensors if shards[key] == shard}, folder / shard, {"format": "pt"}
        )
    files = {
        "model.safetensors.index.json": {
            "metadata": {"total_size": sum(tensor.nbytes for tensor in tensors.values())},
            "weight_map": shards,
        },
        "generation_config.json": {
            "bos_token_id": 2,
            "eos_token_id": STOP_IDS,
            "pad_token_id": 0,
            "do_sample": True,
            "top_k": 64,
            "top_p": 0.95,
        },
        "config.json": config
        | {
            "model_type": "gemma4_hybrid",
            "architectures": ["Gemma4HybridForCausalLM"],
            "auto_map": {"AutoConfig": "remote.Config", "AutoModelForCausalLM": "remote.Model"},
            "probe_max_tokens": 1024,
            "probe_feature_size": shape["hidden_size"],
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=2))
    gemma_tokenizer(shape["vocab_size"]).save_pretrained(folder)
    return folder


def random_probe(width):
    """A probe whose confidence moves visibly from token to token."""
    probe = HandoffProbe(width)
    for weight in probe.parameters():
        weight.data.normal_(std=1.7 * weight.shape[-1] ** -0.5 if weight.ndim == 2 else 0.1)
    probe.norm.weight.data += 1
    probe.attn_query.data.normal_(std=2)
    with torch.no_grad():
        logits = torch.stack([probe(rows) for rows in torch.randn(64, 8, width)])
        probe.head[4].weight /= logits.std()
        probe.head[4].bias.sub_(logits.mean()).div_(logits.std())
    return probe


def gemma_tokenizer(size):
    """Gemma-4's special ids and byte fallback, over a vocabulary of made-up words."""
    letters = ["▁", "\n", *map(chr, range(33, 127))]
    words = (
        "▁" + "".join(word) for length in range(1, 5) for word in product(ascii_lowercase, repeat=length)
    )
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(256)]
    words = list(islice(words, size - len(SPECIAL) - len(letters) - len(byte_tokens)))
    ordinary = iter(letters + words + byte_tokens)
    vocab = {SPECIAL.get(index) or next(ordinary): index for index in range(size)}
    backend = Tokenizer(models.BPE(vocab, [(word[:-1], word[-1]) for word in words], byte_fallback=True))
    backend.normalizer = normalizers.Replace(" ", "▁")
    backend.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    backend.post_processor = processors.TemplateProcessing(single="<bos> $A", special_tokens=[("<bos>", 2)])
    backend.add_special_tokens(list(SPECIAL.values()))
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<bos>",
        eos_token="<eos>",
        pad_token="<pad>",
        chat_template=TEMPLATE,
    )


def _weights(config):
    with torch.device("meta"):
        model = Gemma4ForCausalLM(Gemma4TextConfig(**config))
    shapes = {key: tensor.shape for key, tensor in model.state_dict().items() if key != "lm_head.weight"}
    # The real checkpoint also holds key/value weights for the layers that share another's and never use them.
    layers, shared = config["num_hidden_layers"], config["num_kv_shared_layers"]
    for layer, name in product(range(layers - shared, layers), ("k_proj", "v_proj", "k_norm")):
        donor = config["layer_types"].index(config["layer_types"][layer])
        key = f"model.layers.{{}}.self_attn.{name}.weight"
        shapes[key.format(layer)] = shapes[key.format(donor)]
    weights = {key: _random(shape) for key, shape in shapes.items()}
    for key in weights:
        if (
            "q_norm" in key
        ):  # Gemma does not scale its attention scores; unscaled, they make the model chaotic
            weights[key] *= len(weights[key]) ** -0.5
    weights["model.norm.weight"] *= torch.randn(config["hidden_size"]).sign() * 4  # or it echoes one token
    embeddings = weights["model.embed_tokens.weight"]
    embeddings[-256:] = 0  # it writes words, not broken bytes,
    embeddings[[index for index in SPECIAL if index != 106]] *= 0.1  # nor stray markers,
    embeddings[106] *= 1.5  # and it ends its turn now and then
    return weights


def _random(shape):
    if len(shape) == 1:
        return (1 + 0.1 * torch.randn(shape)).bfloat16()
    # Large matrices repeat a block of prime length: drawing 4.6 billion numbers would take minutes.
    block = (torch.randn(min(shape.numel(), 1_000_003)) * shape[1] ** -0.5).bfloat16()
    return block.repeat(-(-shape.numel() // len(block)))[: shape.numel()].view(shape)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--full-size", action="store_true", help="the real shape: 9.3 GB")
    save_random_gemma(**vars(parser.parse_args()))
