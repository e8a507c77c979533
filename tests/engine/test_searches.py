"""Each search's result, applied and measured with the direct method."""

import pytest
import torch

from .conftest import expected_next, random_gates, random_ids


def top_two(prompt, A, heads=None):
    return prompt.next_logits(A, heads).topk(2).indices.tolist()


@pytest.mark.parametrize("start", ["all on", "edited", "contrast"])
def test_a_flip_flips_and_needs_each_of_its_cuts(model, start):
    prompt = model.prompt(random_ids(10), random_ids(10) if start == "contrast" else None)
    A, heads = model.all_edges(), None
    if start == "edited":
        A, heads = random_gates(model), torch.rand(model.n_nodes).clamp_min(0.5)
    target, *_, against = prompt.next_logits(A, heads).topk(4).indices.tolist()
    *_, result = prompt.flip_steps(target, against, A, heads=heads)
    flipped = prompt.flip(target, against, A, heads=heads)

    assert result.flipped
    assert sorted(result.cuts) == [tuple(cell) for cell in (flipped != A).nonzero().tolist()]
    assert prompt.metric(expected_next(prompt, flipped, heads), target, against) == pytest.approx(
        result.metric, abs=1e-4
    )
    assert result.metric < 0
    for cut in result.cuts:
        restored = flipped.clone()
        restored[cut] = A[cut]
        assert prompt.metric(expected_next(prompt, restored, heads), target, against) >= 0


def test_an_outright_flip_puts_the_rival_first(model):
    prompt = model.prompt(random_ids(8))
    target, _, rival = prompt.next_logits(model.all_edges()).topk(3).indices.tolist()
    assert expected_next(prompt, prompt.flip(target, rival, outright=True)).argmax() == rival


def test_no_flip_changes_nothing(model):
    prompt, A = model.prompt(random_ids(10)), model.all_edges()
    logits = prompt.next_logits(A)
    best, worst = int(logits.argmax()), int(logits.argmin())
    assert prompt.flip(best, worst, A, max_cuts=2) is None
    assert prompt.flip(*top_two(prompt, 0 * A), 0 * A) is None
    assert torch.equal(A, model.all_edges())
    assert torch.equal(prompt.flip(worst, best, A), A)  # already flipped


@pytest.mark.parametrize("setting", ["contrast", "none", "rms_post"])
def test_a_circuit_keeps_what_it_claims(model, setting):
    model = model.with_norm("none" if setting == "contrast" else setting)
    prompt, full = (
        model.prompt(random_ids(10), random_ids(10) if setting == "contrast" else None),
        model.all_edges(),
    )
    target = int((prompt.next_logits(full) - prompt.next_logits(0 * full)).argmax())
    budget = int(full.sum()) // 2
    steps = list(prompt.circuit_steps(target, None, budget))
    circuit = steps[-1].circuit

    kept, none, whole = (
        prompt.metric(expected_next(prompt, A), target) for A in (circuit.matrix, 0 * full, full)
    )
    gap = whole - none if setting == "contrast" else max(whole - none, 2)
    assert circuit.score == pytest.approx(1 + (kept - whole) / gap, abs=1e-3)
    assert (
        circuit.score
        == prompt.kept(circuit.matrix, target)
        == dict(circuit.curve)[circuit.matrix.sum().item()]
    )
    assert abs(kept - whole) < 0.2 * abs(none - whole)
    assert torch.equal(circuit.matrix, (circuit.matrix * full).round())
    assert 0 < circuit.matrix.sum() <= budget
    assert circuit.curve[0] == (0, pytest.approx(1 + (none - whole) / gap, abs=1e-3))
    assert circuit.curve[-1] == (full.sum(), 1)
    progress = [step.done for step in steps]
    assert progress == sorted(progress)
    assert progress[-1] == 1
    assert all(step.circuit is None for step in steps[:-1])


def test_a_chance_agreement_with_no_edges_does_not_blow_up_the_score(model):
    prompt, full, half = model.prompt(random_ids(6)), model.all_edges(), model.preset("random")
    gaps = prompt.next_logits(full).log_softmax(0) - prompt.next_logits(0 * full).log_softmax(0)
    target = int(gaps.abs().argmin())
    miss = prompt.measure(half, target) - prompt.measure(full, target)
    assert abs(prompt.kept(half, target) - 1) == pytest.approx(abs(miss) / 2)


def test_budgets_of_nothing_and_of_everything(model):
    prompt = model.prompt(random_ids(6), random_ids(6))
    assert prompt.circuit(5, 6, edges=0).sum() == 0
    assert torch.equal(prompt.circuit(5, 6, edges=10**6), model.all_edges())


def test_a_contrast_that_changes_nothing_has_no_circuit(model):
    with pytest.raises(ValueError, match="nothing for a circuit to keep"):
        model.prompt("When Mary", "When Mary").circuit(5, 6)
