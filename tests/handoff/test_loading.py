import json
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, Gemma4ForCausalLM

from probe import HybridChat
from tests.random_gemma import save_random_gemma

from .reference import built_in_probe, tensors_in, user

SHARD = "model-00002-of-00003.safetensors"


def edit_config(**changes):
    def edit(folder):
        path = folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return edit


def edit_tensors(change):
    def edit(folder):
        for shard in folder.glob("*.safetensors"):
            save_file(change({key: value.clone() for key, value in load_file(shard).items()}), shard)

    return edit


def without(name):
    return edit_tensors(lambda tensors: {key: value for key, value in tensors.items() if key != name})


def cut(name):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:-100])


def remove(name):
    return lambda folder: (folder / name).unlink()


@pytest.mark.parametrize("prefix", ["model.", "model.language_model."])
def test_cactus_layout_loads_into_the_stock_class(tmp_path, gemma_folder, prefix):
    chat = HybridChat.from_pretrained(save_random_gemma(tmp_path, prefix=prefix), device="cpu")
    saved = tensors_in(gemma_folder)
    saved["lm_head.weight"] = saved["model.embed_tokens.weight"]
    assert type(chat.model) is Gemma4ForCausalLM
    assert chat.model.dtype == torch.bfloat16
    assert all(torch.equal(weight, saved[key]) for key, weight in chat.model.state_dict().items())
    torch.testing.assert_close(dict(chat.probe.state_dict()), built_in_probe(gemma_folder), rtol=0, atol=0)
    assert chat.evaluation is None


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (remove(SHARD), SHARD),
        (cut(SHARD), SHARD),
        (remove("config.json"), "config.json"),
        (cut("config.json"), "config.json"),
        (cut("model.safetensors.index.json"), "index.json"),
        (remove("generation_config.json"), "generation_config.json"),
        (cut("generation_config.json"), "generation_config.json"),
        (remove("tokenizer.json"), "tokenizer"),
        (cut("tokenizer.json"), "tokenizer"),
        (remove("chat_template.jinja"), "no chat template"),
        (without("model.layers.1.mlp.up_proj.weight"), "layers.1.mlp.up_proj"),
        (without("handoff_probe.attn_query"), "attn_query"),
        (edit_tensors(lambda ts: {k.replace("model.", "other."): v for k, v in ts.items()}), "missing"),
        (edit_tensors(lambda ts: {k: v / 0 if "attn_query" in k else v for k, v in ts.items()}), "NaN"),
        (edit_config(intermediate_size=32), "misshapen"),
        (edit_config(hidden_size="wide"), "config.json"),
        (edit_config(probe_feature_size=32), "probe_feature_size"),
        (edit_config(probe_proj_dim=16), "probe_proj_dim"),
        (edit_config(probe_layer=4), "layers 0 to 3"),
        (edit_config(probe_layer=-1), "layer"),
    ],
)
def test_a_damaged_checkpoint_is_refused_by_cause(tmp_path, gemma_folder, damage, cause):
    folder = shutil.copytree(gemma_folder, tmp_path / "copy")
    damage(folder)
    with pytest.raises(ValueError, match=cause):
        HybridChat.from_pretrained(folder)


def test_pickled_weights_are_not_read(tmp_path, llama_folder, llama_probe):
    folder = shutil.copytree(llama_folder, tmp_path / "copy", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save(tensors_in(llama_folder), folder / "pytorch_model.bin")
    with pytest.raises(ValueError, match=r"model\.safetensors"):
        HybridChat.from_pretrained(folder, llama_probe)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(ValueError, match="nowhere is not a folder"):
        HybridChat.from_pretrained(tmp_path / "nowhere")


def test_no_untrained_probe_is_made_up(llama_folder):
    with pytest.raises(ValueError, match="no probe for my/model"):
        HybridChat.from_pretrained(llama_folder, name="my/model")


def test_a_probe_follows_its_weights_and_no_others(tmp_path, llama_folder, llama_probe):
    folder = shutil.copytree(llama_folder, tmp_path / "copy", ignore=shutil.ignore_patterns("*.safetensors"))
    model = AutoModelForCausalLM.from_pretrained(llama_folder, dtype=torch.float32)
    model.save_pretrained(folder, max_shard_size="200KB")
    assert HybridChat.from_pretrained(folder, llama_probe).card.layer == 1
    model.model.layers[0].mlp.up_proj.weight.data += 0.01
    model.save_pretrained(folder, max_shard_size="200KB")
    with pytest.raises(ValueError, match="trained for another model"):
        HybridChat.from_pretrained(folder, llama_probe)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"version": 2}, "version 2"), ({"layer": "top"}, "damaged"), ({"layer": 9}, "layers 0 to 3")],
)
def test_a_probe_file_with_a_bad_card_is_refused(tmp_path, llama_folder, llama_probe, change, cause):
    card = json.loads(safe_open(llama_probe, "pt").metadata()["handoff_probe"]) | change
    save_file(load_file(llama_probe), tmp_path / "probe", {"handoff_probe": json.dumps(card)})
    with pytest.raises(ValueError, match=cause):
        HybridChat.from_pretrained(llama_folder, tmp_path / "probe")


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "absent"])
def test_another_file_is_not_taken_for_a_probe(llama_folder, name):
    with pytest.raises(ValueError, match="probe file"):
        HybridChat.from_pretrained(llama_folder, llama_folder / name)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"int8": True, "dtype": torch.float32}, "int8"),
        ({"dtype": "wide"}, "dtype"),
        ({"device": "abacus"}, "abacus"),
    ],
)
def test_bad_options_are_refused(gemma_folder, options, cause):
    with pytest.raises(ValueError, match=cause):
        HybridChat.from_pretrained(gemma_folder, **options)


def test_chatting_imports_none_of_the_training_libraries(gemma_folder):
    program = f"""
import sys, probe
next(probe.HybridChat.from_pretrained(sys.argv[1]).stream({user("hi")}))
print(*{{"sklearn", "pandas", "plotly", "gradio", "dagformer"}} & set(sys.modules))"""
    result = subprocess.run([sys.executable, "-c", program, gemma_folder], capture_output=True, check=True)
    assert result.stdout.split() == []
