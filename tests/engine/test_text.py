"""Tokens, typed edges and presets."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dagformer import PRESETS

from .conftest import quick


def test_one_leading_token_for_gpt2_and_none_for_olmo(gpt2, model):
    assert gpt2.encode("Hello") == gpt2.encode("<|endoftext|>Hello") == [50256, 15496]
    assert gpt2.encode("Hello ") == [50256, 15496, 220]
    assert gpt2.prompt([15496]).ids.tolist() == [15496]
    assert len(model.encode("When")) == {"gpt2": 2, "olmo2": 1}[model.stock.config.model_type]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        (" \n\t", "empty"),
        ("a " * 1024, "1,026 tokens"),
        ("a" * 10**7, "far over"),
        ("\ud83d", "half"),
    ],
    ids=["empty", "blank", "long", "huge", "surrogate"],
)
def test_bad_prompts_are_refused(gpt2, text, cause):
    with pytest.raises(ValueError, match=cause):
        gpt2.prompt(text)


def test_tokens_are_taken_literally(gpt2):
    assert (gpt2.token_id(" Mary"), gpt2.token_id("Mary"), gpt2.token_id("\n")) == (5335, 24119, 198)
    assert gpt2.token_id(torch.tensor(7)) == 7
    with pytest.raises(ValueError, match='2 tokens, not one: " Mary" \\| " Jane"'):
        gpt2.token_id(" Mary Jane")
    for bad in ("", -1, 50257, 1.0, None):
        with pytest.raises(ValueError, match="token"):
            gpt2.token_id(bad)


def test_split_characters_show_as_bytes(gpt2):
    assert [gpt2.token_text(token) for token in gpt2.encode("你")] == ["<|endoftext|>", r"\xe4\xbd", r"\xa0"]
    assert not any("\ufffd" in gpt2.token_text(token) for token in range(50257))


def test_a_column_without_text_shows_its_id(model):
    assert model.token_text(511) == "<511>"


@given(st.text(st.characters(codec="utf-8", exclude_characters="\ufffd")))
@quick
def test_decoding_gives_back_the_text(gpt2, text):
    assert gpt2.decode(gpt2.encode(f"Zoë said 你好 🙂 {text}")[1:]) == f"Zoë said 你好 🙂 {text}"


def named(A):
    return [tuple(cell) for cell in A.nonzero().tolist()]


@pytest.mark.parametrize(
    "text",
    [
        "4.11 -> 5.5",
        "4.11→5.5",
        "L4H11 -> L5H5",
        "a4.h11 -> a5.h5",
        " l4 h11  - >  A5.H5 ,\n",
        "4.11-->5.5;4.11=>5.5",
    ],
)
def test_spellings_of_an_edge(gpt2, text):
    assert named(gpt2.edges(text)) == [(59, 65)]
    assert gpt2.edges(text).sum() == 1


def test_wildcards_name_only_edges(gpt2):
    assert named(gpt2.edges("4.* -> 5.5")) == [(source, 65) for source in range(48, 60)]
    assert named(gpt2.edges("*.* -> 5.5")) == [(source, 65) for source in range(60)]
    assert named(gpt2.edges("8.10 -> 9.1, 8.1 -> 9.10")) == [(97, 118), (106, 109)]
    assert torch.equal(gpt2.edges("* -> *"), gpt2.all_edges())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("5.5 -> 4.11", "backwards"),
        ("4.1 -> 4.2", "same layer"),
        ("99.0 -> 100.0", "no layer 99"),
        ("1.12 -> 2.0", "no head 12"),
        ("1.1 1 -> 2.0", "not a head"),
        ("4.11", "not an edge"),
        ("0.1 -> 1.1 -> 2.1", "not an edge"),
        (" , ", "Type an edge"),
        pytest.param("0.1->1.1," * 10**5, "over the limit", id="huge"),
    ],
)
def test_bad_edges_are_refused(gpt2, text, cause):
    with pytest.raises(ValueError, match=cause):
        gpt2.edges(text)


PIECES = [
    "0",
    "1",
    "5",
    "11",
    "99",
    ".",
    "*",
    "L",
    "h",
    "a",
    "->",
    "→",
    ",",
    " ",
    "\n",
    "٣",
    "²",
    "0.1",
    "7.*",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=12).map("".join))
@settings(quick, max_examples=500)
def test_any_text_gives_edges_or_a_value_error(gpt2, text):
    for candidate in (text, f"0.0 -> {text}"):
        try:
            A = gpt2.edges(candidate)
        except ValueError:
            continue
        assert A.any()
        assert torch.equal(A, A * gpt2.all_edges())


@pytest.mark.parametrize(
    ("name", "parameters", "count"),
    [
        ("all_on", {}, 9504),
        ("all_off", {}, 0),
        ("adjacent", {}, 1584),
        ("skips", {}, 7920),
        ("window", {"k": 2}, (11 + 10) * 144),
        ("every_kth", {"k": 5}, (11 + 6 + 1) * 144),
        ("lanes", {}, 66 * 12),
        ("blocks", {}, 3 * 6 * 144),
        ("cut_layer", {"layer": 3}, 9504 - 8 * 144),
        ("random", {"density": 0.25}, pytest.approx(9504 / 4, rel=0.05)),
    ],
)
def test_presets_keep_the_right_number_of_edges(gpt2, name, parameters, count):
    assert gpt2.preset(name, **parameters).sum().item() == count


def test_presets_fit_any_model_over_their_whole_range(model):
    for name, preset in PRESETS.items():
        for parameter, allowed in preset.parameters(model.n_layers).items():
            low, high = (model.preset(name, **{parameter: end}) for end in (allowed.minimum, allowed.maximum))
            assert not torch.equal(low, high)
            with pytest.raises(ValueError, match=f"{parameter} must be"):
                model.preset(name, **{parameter: allowed.maximum + 1})
    assert torch.equal(model.preset("random", seed=3), model.preset("random", seed=3.0))
    with pytest.raises(ValueError, match="takes k, not size"):
        model.preset("window", size=2)
    with pytest.raises(ValueError, match="no preset 'ring'"):
        model.preset("ring")
