"""What the library is held to: the probe's equations in NumPy, and stock transformers."""

import json

import numpy as np
import torch
from safetensors.torch import load_file
from transformers import Gemma4ForCausalLM, Gemma4TextConfig, GenerationConfig

SMOL = "HuggingFaceTB/SmolLM2-360M-Instruct"


def user(text):
    return [{"role": "user", "content": text}]


def text_of(steps):
    return "".join(step.text for step in steps)


def p_wrong(weights, rows):
    w = {key: tensor.double().numpy() for key, tensor in weights.items()}
    x = rows.double().numpy()
    x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    p = np.maximum((x * w["norm.weight"] + w["norm.bias"]) @ w["proj.weight"].T + w["proj.bias"], 0)
    scores = p @ w["attn_query"] / np.sqrt(p.shape[1])
    shares = np.exp(scores - scores.max())
    h = shares @ p / shares.sum()
    h = np.maximum(w["head.0.weight"] @ h + w["head.0.bias"], 0)
    h = np.maximum(w["head.2.weight"] @ h + w["head.2.bias"], 0)
    return float(1 / (1 + np.exp(-(w["head.4.weight"] @ h + w["head.4.bias"])[0])))


def tensors_in(folder):
    return {key: value for shard in folder.glob("*.safetensors") for key, value in load_file(shard).items()}


def built_in_probe(folder):
    tensors = tensors_in(folder).items()
    return {key.split(".", 1)[1]: value for key, value in tensors if key.startswith("handoff_probe.")}


def stock_gemma(folder, dtype=torch.float32):
    settings = json.loads((folder / "config.json").read_text())
    config = Gemma4TextConfig(**{k: v for k, v in settings.items() if k not in ("model_type", "auto_map")})
    model = Gemma4ForCausalLM.from_pretrained(folder, config=config, dtype=dtype)
    model.generation_config = GenerationConfig.from_pretrained(folder)
    return model


def stock_prompt(tokenizer, messages, **options):
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, **options)["input_ids"]


def stock_answer(model, prompt, max_new_tokens, **options):
    ids = torch.tensor([prompt], device=model.device)
    output = model.generate(ids, max_new_tokens=max_new_tokens, **{"do_sample": False} | options)
    return output[0, len(prompt) :].tolist()


@torch.no_grad()
def forced_rows(model, prompt, answer, layer):
    """One pass over the whole text: the layer's output wherever it predicted a token of the answer."""
    ids = torch.tensor([prompt + answer[:-1]], device=model.device)
    return model(ids, output_hidden_states=True).hidden_states[layer + 1][0, len(prompt) - 1 :].cpu()


def forced_confidences(model, weights, prompt, answer, layer):
    rows = forced_rows(model, prompt, answer, layer)
    return [1 - p_wrong(weights, rows[: index + 1]) for index in range(len(answer))]
