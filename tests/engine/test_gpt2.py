"""Known values on the real GPT-2."""

from itertools import product

import pytest
import torch
import torch.nn.functional as F

from .conftest import assert_close, expected_next

TEXT = "When Mary and John went to the store, John gave a drink to"
CONTRAST = "When Mary and John went to the store, Mary gave a drink to"
TWELVE = ",".join(map("->".join, product(["7.3", "7.9", "8.6", "8.10"], ["9.6", "9.9", "10.0"])))


def test_all_on_is_the_stock_model(gpt2):
    prompt, A = gpt2.prompt(TEXT), gpt2.all_edges()
    stock = gpt2.stock(prompt.ids[None], labels=prompt.ids[None])
    assert_close(gpt2(prompt.ids[None], A), stock.logits)
    assert_close(gpt2.nll(prompt.ids[None], A), stock.loss)
    assert prompt.next_logits(A).softmax(0)[5335] == pytest.approx(0.677, abs=1e-3)
    assert (gpt2.n_nodes, A.sum(), gpt2.preset("adjacent").sum()) == (144, 9504, 1584)


@pytest.mark.parametrize(
    ("cut", "contrast", "metric"),
    [
        ("8.6 -> 9.9", None, 3.1312),
        (TWELVE, None, 2.3980),
        (TWELVE, CONTRAST, 2.048),
        ("*.* -> *.*", CONTRAST, -2.111),
    ],
)
def test_known_metrics(gpt2, cut, contrast, metric):
    prompt, A = gpt2.prompt(TEXT, contrast), gpt2.all_edges()
    assert prompt.measure(A, " Mary", " John") == pytest.approx(3.3616, abs=5e-4)
    assert prompt.measure(A - gpt2.edges(cut), " Mary", " John") == pytest.approx(metric, abs=5e-4)
    assert_close(prompt.next_logits(A - gpt2.edges(cut)), expected_next(prompt, A - gpt2.edges(cut)))


@pytest.mark.parametrize(("preset", "divergence"), [("adjacent", 5.7), ("skips", 0.5), ("cut_layer", 0.4)])
def test_known_divergence_of_presets(gpt2, preset, divergence):
    intact, routed = (
        gpt2.prompt(TEXT).next_logits(gpt2.preset(p)).log_softmax(0) for p in ("all_on", preset)
    )
    assert F.kl_div(routed, intact, log_target=True, reduction="sum") == pytest.approx(divergence, abs=0.06)


def test_influence_predicts_the_exact_effects(gpt2):
    prompt, A = gpt2.prompt(TEXT), gpt2.all_edges()
    influence = prompt.influence(A, " Mary", " John").flatten()
    strongest = influence.abs().topk(40).indices.tolist()
    names = [" -> ".join(map(gpt2.graph.name, divmod(cell, 144))) for cell in strongest]
    effects = torch.tensor([prompt.effect(A, name, " Mary", " John") for name in names])
    assert torch.stack([-influence[strongest], effects]).corrcoef()[0, 1] > 0.8


def test_the_intact_continuation_is_stock_generate(gpt2):
    prompt = gpt2.prompt(TEXT)
    stock = gpt2.stock.generate(prompt.ids[None], attention_mask=torch.ones(1, 15), max_new_tokens=12)
    assert list(prompt.generate(gpt2.all_edges(), 12)) == stock[0, 15:].tolist()


def test_john_passes_mary_within_six_cuts(gpt2):
    prompt = gpt2.prompt(TEXT)
    A = prompt.flip(" Mary", " John")
    logits = expected_next(prompt, A)
    assert (gpt2.all_edges() - A).sum() <= 6
    assert logits[1757] > logits[5335]


def test_a_circuit_of_200_edges_keeps_the_metric(gpt2):
    prompt = gpt2.prompt(TEXT, CONTRAST)
    A = prompt.circuit(" Mary", " John")
    metric = prompt.metric(expected_next(prompt, A), " Mary", " John")
    assert A.sum() <= 200
    assert 0.8 <= (metric + 2.111) / (3.3616 + 2.111) <= 1.2
