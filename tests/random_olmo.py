"""A random-weight OLMo-2 saved in the real layout: `python -m tests.random_olmo FOLDER [--full-size]`."""

import argparse
import string
from itertools import product
from pathlib import Path

import torch
from transformers import GPT2Tokenizer, Olmo2Config, Olmo2ForCausalLM
from transformers.convert_slow_tokenizer import bytes_to_unicode

TINY = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 4, "num_attention_heads": 4}
FULL = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "num_attention_heads": 16}
WORDS = """When Mary and John went to the store gave a drink The capital of France is Paris cat sat on mat
Alice Bob are keys cabinet was in for with that it he she they one two three four five"""


def byte_level_tokenizer(size):
    """All bytes, a few whole words, then short runs of letters; the last two are end of text and padding."""
    vocab = {letter: token for token, letter in enumerate(bytes_to_unicode().values())}
    merges = []
    words = [f"Ġ{word}" for word in WORDS.split()] + ["When", "The"]
    runs = (f"Ġ{''.join(run)}" for n in range(1, 5) for run in product(string.ascii_lowercase, repeat=n))
    for word in (*words, *runs):
        for end in range(2, len(word) + 1):
            if word[:end] not in vocab and len(vocab) < size - 2:
                vocab[word[:end]] = len(vocab)
                merges.append((word[: end - 1], word[end - 1]))
    vocab |= {"<|endoftext|>": size - 2, "<|pad|>": size - 1}
    return GPT2Tokenizer(vocab=vocab, merges=merges, pad_token="<|pad|>")


def random_olmo(full_size=False):
    n_logits, n_tokens = (100_352, 100_278) if full_size else (512, 500)
    config = Olmo2Config(
        **(FULL if full_size else TINY),
        vocab_size=n_logits,
        max_position_embeddings=4096,
        rope_parameters={"rope_type": "default", "rope_theta": 500_000.0},
        rms_norm_eps=1e-6,
        tie_word_embeddings=False,
        eos_token_id=n_tokens - 2,
        pad_token_id=n_tokens - 1,
    )
    with torch.device("meta"):
        model = Olmo2ForCausalLM(config)
    model.to_empty(device="cpu")
    model.model.rotary_emb = type(model.model.rotary_emb)(config)
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.ndim == 1:  # norms differ from 1, so that a test notices one that is left out
                weight.uniform_(0.7, 1.3, generator=generator)
            else:  # large enough for a peaked distribution that single edges move
                spread = 1.0 if "embed" in name else (3 if "lm_head" in name else 1) / weight.shape[1] ** 0.5
                weight.uniform_(-spread * 3**0.5, spread * 3**0.5, generator=generator)
        model.lm_head.weight[n_tokens:] = 0  # as in a trained model, columns without text never win
    return model.eval(), byte_level_tokenizer(n_tokens)


def save_random_olmo(folder, full_size=False):
    model, tokenizer = random_olmo(full_size)
    model.save_pretrained(
        folder, max_shard_size="5GB" if full_size else "600KB"
    )  # in shards, like the real one
    tokenizer.save_pretrained(folder)
    return Path(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--full-size", action="store_true", help="the shape of OLMo-2-0425-1B, 5.9 GB")
    save_random_olmo(**vars(parser.parse_args()))
