import pytest
import torch
from hypothesis import HealthCheck, settings
from transformers import GPT2Config, GPT2LMHeadModel

from dagformer import DAGFormer
from tests.random_olmo import byte_level_tokenizer, save_random_olmo
from tests.reference import direct

quick = settings(deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """A tiny checkpoint of each family."""
    root = tmp_path_factory.mktemp("checkpoints")
    torch.manual_seed(0)
    shape = {"n_embd": 48, "n_layer": 4, "n_head": 6, "n_positions": 128, "vocab_size": 512}
    gpt2 = GPT2LMHeadModel(GPT2Config(**shape, bos_token_id=498, eos_token_id=498))
    with torch.no_grad():
        for weight in gpt2.parameters():  # biases and norms too, which start at 0 and 1
            weight += 0.15 * torch.randn_like(weight)
    gpt2.save_pretrained(root / "gpt2")
    byte_level_tokenizer(500).save_pretrained(root / "gpt2")
    return {"gpt2": root / "gpt2", "olmo2": save_random_olmo(root / "olmo2")}


@pytest.fixture(params=["gpt2", "olmo2"])
def folder(request, folders):
    return folders[request.param]


@pytest.fixture
def model(folder):
    return DAGFormer.from_pretrained(folder)


@pytest.fixture(scope="session")
def gpt2():
    return DAGFormer.from_pretrained("openai-community/gpt2")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["whole", "in chunks"])
def chunking(request, monkeypatch):
    """Tiny models never fill a chunk, so shrink chunks to their minimum of 16 tokens."""
    if request.param == "in chunks":
        monkeypatch.setattr("dagformer.forward.CHUNK_BYTES", {"cpu": 0})


def random_ids(*shape):
    return torch.randint(498, shape)


def random_gates(model, *batch):
    return torch.rand(*batch, model.n_nodes, model.n_nodes) * model.all_edges()


def with_trained_norm(model, name):
    model = model.with_norm(name)
    with torch.no_grad():
        for parameter in model.input_norm.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    return model


def expected(model, ids, A, **controls):
    """The direct method's result."""
    parameters = dict(model.input_norm.named_parameters())
    return direct(model.stock, ids, A, model.input_norm_name, parameters, **controls)


def expected_next(prompt, A, heads=None):
    contrast = prompt.contrast and prompt.contrast.ids[None]
    return expected(prompt.model, prompt.ids[None], A, heads=heads, contrast=contrast).logits[0, -1]


def assert_close(actual, wanted, tolerance=1e-4):
    torch.testing.assert_close(actual, wanted, atol=tolerance, rtol=tolerance)
