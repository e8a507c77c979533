"""Opening checkpoints and norm weights, on every device and real model that this machine has."""

import json
import shutil
import socket
import subprocess
import sys

import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from safetensors.torch import load_file, save_file

from dagformer import INPUT_NORMS, DAGFormer
from dagformer.loading import REVISIONS

from .conftest import assert_close, expected_next, random_gates, random_ids, with_trained_norm

OLMO = "allenai/OLMo-2-0425-1B"
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
needs_mps = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no MPS device")


def test_importing_the_package_loads_no_torch():
    code = "import sys, dagformer; print(sorted({'torch', 'transformers'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.usefixtures("gpt2")
def test_a_cached_model_opens_without_the_network(monkeypatch):
    attempts = []
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: attempts.append(address))
    monkeypatch.setattr(socket.socket, "send", lambda _, data: attempts.append(data))
    assert DAGFormer.from_pretrained("openai-community/gpt2", max_tokens=4096).max_tokens == 1024
    assert attempts == []


def configure(**changes):
    def change(folder):
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | changes))

    return change


def shard(folder):
    return min(folder.glob("*.safetensors"))


def drop_a_weight(folder):
    tensors = {name: tensor.clone() for name, tensor in load_file(shard(folder)).items()}
    tensors.popitem()
    save_file(tensors, shard(folder), {"format": "pt"})


def pickles_only(folder):
    torch.save({}, folder / "pytorch_model.bin")
    for file in folder.glob("*.safetensors*"):
        file.unlink()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (configure(model_type="llama"), "'llama' cannot be routed"),
        (configure(num_key_value_heads=2), "grouped keys"),
        (configure(attention_bias=True), "biases"),
        (configure(intermediate_size=96), "mlp.*shape"),
        (configure(num_hidden_layers=3), "layers.3"),
        (configure(hidden_size="wide"), "hidden_size"),
        (drop_a_weight, "missing"),
        (pickles_only, "safetensors"),
        (lambda folder: shard(folder).unlink(), "model-00001"),
        (lambda folder: shard(folder).write_bytes(shard(folder).read_bytes()[:9000]), "cannot be opened"),
        (lambda folder: (folder / "config.json").write_text("{"), "config.json"),
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (lambda folder: (folder / "tokenizer.json").write_text("{}"), "cannot be opened"),
    ],
)
def test_a_damaged_or_unsupported_checkpoint_is_refused(folders, tmp_path, damage, cause):
    folder = shutil.copytree(folders["olmo2"], tmp_path / "model")
    damage(folder)
    with pytest.raises(ValueError, match=cause):
        DAGFormer.from_pretrained(folder)


def test_a_folder_that_is_not_there(tmp_path):
    with pytest.raises(ValueError, match="not a folder"):
        DAGFormer.from_pretrained(tmp_path / "absent")


def test_a_loaded_model_can_be_saved_and_opened_again(model, tmp_path):
    ids, A = random_ids(5), random_gates(model)
    model.stock.save_pretrained(tmp_path)
    assert_close(
        DAGFormer.from_pretrained(tmp_path).prompt(ids).next_logits(A), model.prompt(ids).next_logits(A)
    )


@pytest.mark.parametrize("norm", ["rms_post", "ln_post", "rms_pre"])
def test_trained_norm_weights_come_back(model, folder, tmp_path, norm):
    trained, ids, A = with_trained_norm(model, norm), random_ids(5), random_gates(model)
    own = {f"module.{name}": value for name, value in trained.input_norm.state_dict().items()}
    save_file(own, tmp_path / "norm.safetensors")
    torch.save(trained.state_dict(), tmp_path / "whole.pt")
    for weights in (own, tmp_path / "norm.safetensors", str(tmp_path / "whole.pt")):
        loaded = DAGFormer.from_pretrained(folder, input_norm=norm, norm_weights=weights)
        assert_close(loaded.prompt(ids).next_logits(A), expected_next(trained.prompt(ids), A))


@pytest.mark.parametrize(
    ("norm", "keys", "cause"),
    [
        ("none", ["norm.weight"], "no weights to load"),
        ("ln_post", ["norm.weight"], "ends in norm.bias, but there are 0"),
        ("rms_post", ["norm.weight", "norm.bias"], "for ln_post"),
        ("rms_post", ["a.norm.weight", "b.norm.weight"], "there are 2"),
        ("rms_post", ["norm.weight"], r"shape is \[3\]"),
    ],
)
def test_wrong_norm_weights_are_refused(model, norm, keys, cause):
    width = 3 if "shape" in cause else model.stock.config.hidden_size
    with pytest.raises(ValueError, match=cause):
        model.with_norm(norm, {key: torch.ones(width) for key in keys})


@pytest.mark.parametrize(
    "device", [pytest.param("cuda", marks=needs_cuda), pytest.param("mps", marks=needs_mps)]
)
@pytest.mark.parametrize("norm", INPUT_NORMS)
def test_an_accelerator_agrees_with_the_cpu(folder, device, norm):
    ids = random_ids(12)
    here, there = (DAGFormer.from_pretrained(folder, device=d, input_norm=norm) for d in ("cpu", device))
    heads = torch.rand(here.n_nodes)
    for A in (random_gates(here), here.all_edges() - here.edges("0.1 -> 2.2")):
        assert_close(
            there.prompt(ids).next_logits(A, heads).cpu(), here.prompt(ids).next_logits(A, heads), 1e-3
        )
        assert_close(there.prompt(ids).influence(A, 5, 7), here.prompt(ids).influence(A, 5, 7), 1e-3)
        assert_close(there.nll(ids[None], A).cpu(), here.nll(ids[None], A), 1e-3)
        assert list(there.prompt(ids).generate(A, 5)) == list(here.prompt(ids).generate(A, 5))


def test_the_layer_loop_never_reads_a_value_back_from_the_device(model):
    """Meta tensors have no values, so any step that would wait for a GPU fails on them."""
    matrices = [
        random_gates(model),
        model.all_edges() - model.edges("0.1 -> 2.2"),
        model.preset("window", k=1),
    ]
    heads, ids = torch.rand(model.n_nodes), random_ids(1, 6).to("meta")
    for norm in INPUT_NORMS:
        for A in matrices:
            states = model.to("meta").with_norm(norm).start_pass(A, heads).feed(ids)
            assert [state.trunk.is_meta for state in states] == [True] * 4


@pytest.mark.skipif(
    not isinstance(
        try_to_load_from_cache(OLMO, "model.safetensors.index.json", revision=REVISIONS[OLMO]), str
    ),
    reason=f"{OLMO} has not been downloaded",
)
@torch.no_grad()
def test_the_real_olmo():
    model = DAGFormer.from_pretrained(OLMO)
    prompt, A = model.prompt("The capital of France is"), model.all_edges()
    assert (model.n_nodes, A.sum(), model.token_text(100_351)) == (256, 30_720, "<100351>")
    assert_close(prompt.next_logits(A), model.stock(prompt.ids[None]).logits[0, -1])
    assert model.token_text(prompt.next_logits(A).argmax()) == " Paris"
    for edited in (A - model.edges("3.4 -> 9.2"), random_gates(model)):
        assert_close(prompt.next_logits(edited), expected_next(prompt, edited))
