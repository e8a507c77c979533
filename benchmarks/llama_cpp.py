"""llama.cpp as a peer: a Llama checkpoint written as a Q8_0 GGUF file, and its speed by llama-bench."""

import json
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoTokenizer


def installed() -> bool:
    return bool(shutil.which("llama-bench") and find_spec("gguf"))


def seconds_a_token(file: Path, context: int, tokens: int) -> float:
    """The better of its medians with and without flash attention."""
    options = {"-m": file, "-p": 0, "-n": tokens, "-d": context, "-r": 3, "-fa": "0,1", "-o": "json"}
    options["-t"] = torch.get_num_threads()
    command = ["llama-bench", *(str(part) for option in options.items() for part in option)]
    runs = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return min(sorted(run["samples_ns"])[1] for run in runs) / 1e9 / tokens


def write_gguf(folder: Path, file: Path) -> None:
    """For SmolLM2: the tokenizer's settings below are its own."""
    import gguf

    config, tokenizer = AutoConfig.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    ids = range(config.vocab_size)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(ids)))
    added = tokenizer.added_tokens_decoder
    writer.add_token_types([gguf.TokenType.CONTROL if i in added else gguf.TokenType.NORMAL for i in ids])
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(config.bos_token_id)
    writer.add_eos_token_id(config.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    q8 = gguf.GGMLQuantizationType.Q8_0
    for key, weight in load_file(folder / "model.safetensors").items():
        if key.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates neighbours, not halves
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        name, array = names.get_name(key, try_suffixes=[".weight"]), weight.float().numpy()
        if array.ndim == 2:
            writer.add_tensor(name, gguf.quantize(array, q8), raw_dtype=q8)
        else:
            writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
