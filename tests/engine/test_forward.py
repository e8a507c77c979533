"""model(ids, A) and model.nll, against the stock model and the direct method."""

import pytest
import torch
import torch.nn.functional as F
from transformers import AutoModelForCausalLM

from dagformer import INPUT_NORMS, PRESETS, DAGFormer

from .conftest import assert_close, expected, random_gates, random_ids, with_trained_norm


@pytest.mark.usefixtures("chunking")
def test_all_on_is_the_stock_model(model, folder):
    ids = random_ids(2, 40)
    stock = AutoModelForCausalLM.from_pretrained(folder)(ids, labels=ids)
    for A in (model.all_edges(), torch.ones(model.n_nodes, model.n_nodes, requires_grad=True)):
        assert_close(model(ids, A), stock.logits)
        assert_close(model.nll(ids, A), stock.loss)


def test_a_wrapped_model_shares_its_weights_and_takes_ids(folder):
    stock = AutoModelForCausalLM.from_pretrained(folder)
    layout = [(weight.data_ptr(), weight.stride()) for weight in stock.parameters()]
    model, ids = DAGFormer(stock), random_ids(1, 9)
    A = random_gates(model)
    assert [(weight.data_ptr(), weight.stride()) for weight in model.parameters()] == layout
    assert_close(model.prompt(ids[0]).next_logits(A), expected(model, ids, A).logits[0, -1])
    with pytest.raises(ValueError, match="no tokenizer"):
        model.prompt("text")


@pytest.mark.parametrize("norm", INPUT_NORMS)
def test_every_norm_and_preset_equals_the_direct_method(model, norm):
    model, ids = with_trained_norm(model, norm), random_ids(2, 7)
    one_cut, one_edge = model.all_edges() - model.edges("1.2 -> 3.0"), 0.01 * model.edges("1.2 -> 3.0")
    for A in (random_gates(model), random_gates(model, 2), one_cut, one_edge, *map(model.preset, PRESETS)):
        assert_close(model(ids, A), expected(model, ids, A).logits)


@pytest.mark.usefixtures("chunking")
@pytest.mark.parametrize("norm", INPUT_NORMS)
@pytest.mark.parametrize("gates", ["shared", "one for each row", "fixed"])
def test_gradients_reach_the_gates_the_norm_and_the_weights(model, norm, gates):
    model, ids = with_trained_norm(model, norm), random_ids(2, 36)
    A = random_gates(model, *([2] if gates == "one for each row" else []))
    heads = torch.rand(model.n_nodes)
    leaves = list(model.parameters())
    if gates == "fixed":  # the shortcuts of a sparse edit are differentiable too
        A = model.all_edges() - model.edges("0.1 -> 2.2")
    else:
        leaves += [A.requires_grad_(), heads.requires_grad_()]
    logits = expected(model, ids, A, heads=heads).logits
    direct_loss = F.cross_entropy(logits[:, :-1].flatten(0, 1), ids[:, 1:].flatten())
    wanted = torch.autograd.grad(direct_loss, leaves, materialize_grads=True)
    assert_close(torch.autograd.grad(model.nll(ids, A, heads=heads), leaves, materialize_grads=True), wanted)


@pytest.mark.usefixtures("chunking")
def test_padding_changes_nothing(model):
    A, rows = random_gates(model, 3), [random_ids(40), random_ids(21), random_ids(9)]
    spans = [slice(0, 40), slice(0, 21), slice(31, 40)]  # none, right, left
    ids, mask = random_ids(3, 40), torch.zeros(3, 40, dtype=torch.long)
    for index, (row, span) in enumerate(zip(rows, spans, strict=True)):
        ids[index, span], mask[index, span] = row, 1
    logits, losses = model(ids, A, attention_mask=mask), model.nll(ids, A, mask, reduction="none")
    for index, (row, span) in enumerate(zip(rows, spans, strict=True)):
        alone = expected(model, row[None], A[index]).logits[0]
        assert_close(logits[index, span], alone)
        assert_close(
            losses[index, span.start : span.stop - 1], F.cross_entropy(alone[:-1], row[1:], reduction="none")
        )
    assert losses.count_nonzero() == 39 + 20 + 8
    assert_close(model.nll(ids, A, mask, reduction="sum"), losses.sum())
    assert_close(model.nll(ids, A, mask), losses.sum() / 67)


def test_a_knock_out_is_the_stock_model_with_that_slice_zeroed(model):
    ids, heads = random_ids(1, 9), torch.ones(model.n_nodes)
    heads[model.n_heads + 2] = 0
    routed = model(ids, model.all_edges(), heads=heads)
    edited = model.prompt(ids[0]).next_logits(model.all_edges(), heads=heads.numpy())

    def zero_head_2(_, inputs):
        z = inputs[0].unflatten(-1, (model.n_heads, -1)).clone()
        z[:, :, 2] = 0
        return z.flatten(2)

    modules = dict(model.stock.named_modules())
    output = modules.get("model.layers.1.self_attn.o_proj") or modules["transformer.h.1.attn.c_proj"]
    assert not torch.allclose(routed, model.stock(ids).logits, atol=1e-2)
    with output.register_forward_pre_hook(zero_head_2):
        assert_close(routed, model.stock(ids).logits)
        assert_close(edited, model.stock(ids).logits[0, -1])


def test_cells_that_are_not_edges_are_never_read(model):
    ids, A = random_ids(1, 5), random_gates(model)
    littered = A.where(model.all_edges().bool(), torch.nan)
    assert torch.equal(model(ids, littered), model(ids, A))
    model.nll(ids, littered.requires_grad_()).backward()
    assert torch.equal(littered.grad != 0, model.all_edges().bool())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("norm", INPUT_NORMS)
def test_half_precision_stays_near_float32_even_with_no_inputs(folder, dtype, norm):
    half, full = (DAGFormer.from_pretrained(folder, dtype=d, input_norm=norm) for d in (dtype, torch.float32))
    ids, A = random_ids(8), full.all_edges() - full.edges("*.* -> 2.1")
    assert_close(
        half.prompt(ids).next_logits(A), full.prompt(ids).next_logits(A), 40 * torch.finfo(dtype).eps
    )
    assert half.prompt(ids).influence(A, 5).isfinite().all()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda A: A.T, "transposed"),
        (lambda A: A[1:, 1:], r"needs \d+ × \d+"),
        (lambda A: A.expand(3, -1, -1), "one for each row"),
        (lambda A: A * 1.5, r"0\.0 -> 1\.0 is 1\.5"),
        (lambda A: -A, "from 0 to 1"),
        (lambda A: A * torch.nan, "NaN"),
        (lambda A: A.cfloat(), "real numbers"),
        (lambda A: None, "real numbers"),
    ],
)
def test_bad_matrices_are_refused(model, spoil, cause):
    with pytest.raises(ValueError, match=cause):
        model(random_ids(2, 4), spoil(model.all_edges()))


def test_bad_batches_are_refused(model):
    A, ids = model.all_edges(), random_ids(2, 4)
    for call, cause in [
        (lambda: model(ids[0], A), r"\[batch, seq\]"),
        (lambda: model(ids.float(), A), "whole numbers"),
        (lambda: model(ids + 512, A), "no token id"),
        (lambda: model(random_ids(1, 1025), A), "over the limit"),
        (lambda: model(ids, A, torch.ones(2, 3)), "attention_mask"),
        (lambda: model(ids, A, heads=torch.ones(3)), "one gate for each"),
        (lambda: model(ids, A, heads=torch.full((model.n_nodes,), 2)), "from 0 to 1"),
        (lambda: model.nll(ids[:, :1], A), "two tokens"),
        (lambda: model.nll(ids, A, reduction="max"), "reduction"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
