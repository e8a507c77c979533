from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from transformers import GenerationConfig

from .reference import built_in_probe, forced_confidences, stock_prompt, user


def ids_of(chat, text="hi"):
    return torch.tensor([stock_prompt(chat.tokenizer, user(text))])


@pytest.mark.parametrize(
    "options",
    [
        {"max_new_tokens": 80, "do_sample": False},
        {"max_new_tokens": 1},
        {"max_new_tokens": 12, "temperature": 2.0},
        {"max_new_tokens": 12, "use_cache": False},
        {"max_new_tokens": 12, "prefill_chunk_size": 4},
        {"max_new_tokens": 12, "cache_implementation": "static"},
        {"max_new_tokens": 12, "return_dict_in_generate": True, "output_scores": True},
        {"generation_config": GenerationConfig(max_new_tokens=12)},
    ],
    ids=str,
)
def test_returns_what_generate_does_and_the_whole_answers_score(chat, stock, gemma_folder, options):
    ids = ids_of(chat)
    torch.manual_seed(0)
    expected = stock.generate(ids, **options)
    torch.manual_seed(0)
    output, confidence = chat.generate_with_confidence(ids, **options)
    assert type(output) is type(expected)
    sequences = getattr(output, "sequences", output)
    assert torch.equal(sequences, getattr(expected, "sequences", expected))
    prompt, answer = ids[0].tolist(), sequences[0, ids.shape[1] :].tolist()
    forced = forced_confidences(stock, built_in_probe(gemma_folder), prompt, answer, 2)
    assert confidence == pytest.approx(forced[-1], abs=1e-4)


@pytest.mark.parametrize(
    ("batch", "options"),
    [
        (2, {}),
        (1, {"num_beams": 2}),
        (1, {"num_return_sequences": 2}),
        (1, {"prompt_lookup_num_tokens": 3}),
        (1, {"generation_config": GenerationConfig(prompt_lookup_num_tokens=3)}),
        (1, {"assistant_model": "stock"}),
    ],
    ids=str,
)
def test_no_confidence_where_rows_and_tokens_do_not_pair(chat, stock, batch, options):
    options = {key: stock if key == "assistant_model" else value for key, value in options.items()}
    ids = ids_of(chat).repeat(batch, 1)
    output, confidence = chat.generate_with_confidence(ids, max_new_tokens=4, **options)
    assert output.shape[1] > ids.shape[1]
    assert confidence is None


def test_capture_ends_on_an_error(chat):
    with pytest.raises(ZeroDivisionError):
        chat.generate_with_confidence(
            ids_of(chat), max_new_tokens=4, logits_processor=[lambda ids, scores: 1 / 0]
        )
    assert not chat.model.model.layers[2]._forward_hooks


def test_threads_do_not_mix_rows(chat):
    def confidence(text):
        return chat.generate_with_confidence(ids_of(chat, text), max_new_tokens=30, do_sample=False)[1]

    alone = [confidence(text) for text in ("hi", "x", "why")]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(confidence, ("hi", "x", "why"))) == alone
    assert None not in alone
