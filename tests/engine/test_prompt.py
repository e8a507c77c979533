"""Edits, influence, attention and generation on one prompt."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from dagformer import INPUT_NORMS, PRESETS, DAGFormer

from .conftest import assert_close, expected, expected_next, random_gates, random_ids, with_trained_norm


def edits(model, count):
    """A random walk through cuts, fractions, rows, columns, presets and knock-outs."""
    A, heads = model.all_edges(), torch.ones(model.n_nodes)
    cells = A.nonzero()
    for _ in range(count):
        A, heads = A.clone(), heads.clone()
        source, target = cells[torch.randint(len(cells), ())]
        match int(torch.randint(9, ())):
            case 0:
                A = model.preset(list(PRESETS)[torch.randint(len(PRESETS), ())])
            case 1:
                A[source] = 0
            case 2:
                A[:, target] = 0
            case 3:
                heads[source] = torch.rand(()).round(decimals=0) / 2
            case 4:
                A[source, target] = torch.rand(())
            case _:
                A[source, target] = 1 - A[source, target]
        yield A, heads


@pytest.mark.usefixtures("chunking")
@pytest.mark.parametrize("setting", [*INPUT_NORMS, "contrast"])
def test_a_run_of_edits_equals_fresh_runs(model, setting):
    contrast = random_ids(20) if setting == "contrast" else None
    model = with_trained_norm(model, "none" if setting == "contrast" else setting)
    prompt = model.prompt(random_ids(20), contrast)
    results = [(A, heads, prompt.next_logits(A, heads)) for A, heads in edits(model, 25)]
    for A, heads, logits in results:
        model.cache.clear()
        assert torch.equal(logits, prompt.next_logits(A, heads))
        assert_close(logits, expected_next(prompt, A, heads))


def test_an_edit_resumes_at_its_layer_and_a_repeat_costs_nothing(model, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # the counter does not know oneDNN's steps

    def operations(A):
        with FlopCounterMode(display=False) as counter:
            model.prompt(ids).next_logits(A)
        return counter.get_total_flops()

    ids, A = random_ids(30), model.all_edges()
    whole = operations(A)
    assert 0 < operations(A - model.edges("0.0 -> 3.1")) < whole / 5
    assert operations(A) == 0


def test_results_and_inputs_can_be_changed_without_touching_the_cache(model):
    ids, A = random_ids(6), model.all_edges()
    prompt = model.prompt(ids)
    first = prompt.next_logits(A).clone()
    prompt.next_logits(A).zero_()
    ids.zero_()
    assert torch.equal(prompt.next_logits(A), first)


@pytest.mark.parametrize("part", ["stock", "input_norm"])
@pytest.mark.parametrize("how", ["optimizer", "fused optimizer", "through .data"])
def test_training_in_place_never_leaves_a_stale_answer(model, part, how):
    model, ids = model.with_norm("ln_post"), random_ids(6)
    prompt, A = model.prompt(ids), random_gates(model)
    model.nll(ids[None], A).backward()
    before = prompt.next_logits(A)
    trained = list(getattr(model, part).parameters())
    if how == "through .data":
        for weight in trained:
            weight.data -= 0.05 * weight.grad.sign()
    else:
        torch.optim.Adam(trained, lr=0.05, fused=how == "fused optimizer").step()
    assert not torch.allclose(prompt.next_logits(A), before, atol=1e-3)
    assert_close(prompt.next_logits(A), expected_next(prompt, A))


def test_settings_that_share_a_cache_keep_their_own_answers(model):
    ids, A = random_ids(6), random_gates(model)
    models = [with_trained_norm(model, name) for name in (*INPUT_NORMS, "rms_post")]
    prompts = [other.prompt(ids) for other in models] + [model.prompt(ids, random_ids(6)) for _ in range(2)]
    assert all(other.cache is model.cache for other in models)
    for prompt in prompts:
        assert_close(prompt.next_logits(A), expected_next(prompt, A))


def test_threads_share_a_small_cache_within_its_cap(folder):
    model = DAGFormer.from_pretrained(folder, cache_bytes=60_000)
    prompts = [model.prompt(random_ids(8)) for _ in range(3)]
    jobs = [(prompt, A, heads) for A, heads in edits(model, 15) for prompt in prompts]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda job: job[0].next_logits(*job[1:]), jobs))
    assert 0 < model.cache.bytes <= 60_000
    for job, logits in zip(jobs, results, strict=True):
        assert_close(logits, expected_next(*job))


def test_a_copy_of_a_model_stands_alone(model):
    ids, A = random_ids(5), random_gates(model)
    before, twin = model.prompt(ids).next_logits(A), copy.deepcopy(model)
    model.stock.get_input_embeddings().weight.data.zero_()
    assert_close(twin.prompt(ids).next_logits(A), before)


@pytest.mark.usefixtures("chunking")
@pytest.mark.parametrize("setting", [*INPUT_NORMS, "contrast"])
@pytest.mark.parametrize("few_cuts", [False, True])
def test_influence_is_the_gradient_of_the_metric(model, setting, few_cuts):
    contrast = random_ids(36) if setting == "contrast" else None
    model = with_trained_norm(model, "none" if setting == "contrast" else setting)
    prompt, A, heads = model.prompt(random_ids(36), contrast), random_gates(model), torch.rand(model.n_nodes)
    if few_cuts:
        A = model.all_edges() - model.edges("0.1 -> 2.2, 1.* -> 3.0")
    logits = expected_next(prompt, A.requires_grad_(), heads)
    for against, metric in [(7, logits[5] - logits[7]), (None, logits.log_softmax(0)[5])]:
        (wanted,) = torch.autograd.grad(metric, A, retain_graph=True)
        with torch.inference_mode():
            assert_close(prompt.influence(A, 5, against, heads), wanted, 3e-4)
        assert prompt.metric(logits, 5, against) == pytest.approx(metric.item())
    assert all(weight.grad is None for weight in model.parameters())


@pytest.mark.parametrize("norm", INPUT_NORMS)
def test_influence_is_blank_where_a_norm_makes_it_meaningless(model, norm):
    inputs = model.edges("*.* -> 2.1")
    influence = model.with_norm(norm).prompt(random_ids(6)).influence(model.all_edges() - inputs, 5)
    blank = norm in ("gate_mean", "rms_post", "ln_post")
    assert torch.equal(influence != 0, (model.all_edges() - blank * inputs).bool())


def test_effect_and_sweep_are_exact(model):
    prompt, A, edge = model.prompt(random_ids(6)), model.all_edges(), "0.1 -> 2.3"
    wanted = [
        prompt.metric(expected_next(prompt, A - (1 - g) * model.edges(edge)), 5, 7) for g in (0, 0.5, 1)
    ]
    gates, metrics = zip(*prompt.sweep(A, edge, 5, 7, steps=3), strict=True)
    assert gates == (0, 0.5, 1)
    assert metrics == pytest.approx(wanted, abs=1e-4)
    assert prompt.effect(A, edge, 5, 7) == pytest.approx(wanted[0] - wanted[2], abs=1e-4)


@pytest.mark.usefixtures("chunking")
@pytest.mark.parametrize("contrasted", [False, True])
def test_attention_of_any_head(model, contrasted):
    ids, A, heads = random_ids(1, 36), random_gates(model), torch.rand(model.n_nodes)
    contrast = random_ids(1, 36) if contrasted else None
    wanted = torch.cat(expected(model, ids, A, heads=heads, contrast=contrast).patterns, 1)[0]
    prompt = model.prompt(ids[0], contrast[0] if contrasted else None)
    for head in (0, model.n_heads + 1, model.n_nodes - 1):
        assert_close(prompt.attention(A, head, heads), wanted[head])


@pytest.mark.usefixtures("chunking")
@pytest.mark.parametrize("norm", ["none", "rms_pre"])
def test_cached_generation_equals_uncached(model, norm):
    model, ids = with_trained_norm(model, norm), random_ids(20)
    model.stock.generation_config.eos_token_id = None
    for A, heads in [(random_gates(model), torch.rand(model.n_nodes)), *edits(model, 2)]:
        new = torch.tensor(list(model.prompt(ids).generate(A, 24, heads)))
        uncached = expected(model, torch.cat([ids, new])[None], A, heads=heads).logits[0, 19:-1]
        assert len(new) == 24
        assert torch.equal(new, uncached.argmax(-1))


def test_generation_stops_after_the_end_of_text(model):
    prompt, A = model.prompt(random_ids(5)), model.all_edges()
    tokens = list(prompt.generate(A, 8))
    model.stock.generation_config.eos_token_id = tokens[3]
    assert list(prompt.generate(A, 8)) == tokens[: tokens.index(tokens[3]) + 1]


def test_sampling_follows_its_seed(model):
    prompt, A = model.prompt(random_ids(5)), model.all_edges()
    first, again, other = (list(prompt.generate(A, temperature=2, seed=seed)) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("job", ["generate", "flip", "circuit"])
def test_a_generator_can_resume_on_any_thread_and_leaves_the_grad_mode_alone(model, job):
    prompt = model.prompt(random_ids(6), random_ids(6) if job == "circuit" else None)
    target, against = prompt.next_logits(model.all_edges()).topk(2).indices.tolist()
    start = {
        "generate": lambda: prompt.generate(model.all_edges(), 5),
        "flip": lambda: (step.metric for step in prompt.flip_steps(target, against)),
        "circuit": lambda: (step.done for step in prompt.circuit_steps(target, against, 20)),
    }[job]
    with torch.no_grad():
        wanted = list(start())
    steps = start()
    for value in wanted:
        with ThreadPoolExecutor(1) as thread:
            assert thread.submit(lambda: (next(steps), torch.is_grad_enabled())).result() == (value, True)


def test_bad_requests_are_refused_before_any_work(model):
    prompt, A = model.prompt("When Mary"), model.all_edges()
    for call, cause in [
        (lambda: model.prompt("a", "a cat"), r'has \d tokens and .* has \d.*"a"\. Contrast: .*"a" \| " cat"'),
        (lambda: model.with_norm("rms_pre").prompt("a", "b"), "needs the input norm none"),
        (lambda: model.prompt("a", "b").generate(A), "contrast"),
        (lambda: prompt.generate(A, 1025), "limit"),
        (lambda: prompt.generate(A.T), "transposed"),
        (lambda: prompt.influence(A, 5, 5), "same token"),
        (lambda: prompt.influence(A, 512), "no token id 512"),
        (lambda: prompt.attention(A, -1), "no head -1"),
        (lambda: prompt.flip_steps(5, None), "rival"),
        (lambda: prompt.circuit_steps(5, 6, -1), "0 or more"),
        (lambda: model.prompt([]), "empty"),
        (lambda: model.with_norm("batch"), "no input norm 'batch'"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
    assert model.cache.bytes == 0
