import pytest
import torch
import torch.nn.functional as F

from probe import HybridChat
from probe.bfloat16 import StreamedLinear

from .reference import user


@pytest.mark.parametrize("seed", range(10))
@torch.no_grad()
def test_a_token_gives_the_exact_product_rounded_once(seed):
    torch.manual_seed(seed)
    inputs, outputs = (int(torch.randint(1, top, ())) for top in (400, 14))
    layer = StreamedLinear(inputs, outputs, bias=seed % 2, dtype=torch.bfloat16)
    x = torch.randn(1, 1, inputs).bfloat16()
    exact = F.linear(x.double(), *(weight.double() for weight in layer.parameters()))
    assert layer(x).dtype == torch.bfloat16
    torch.testing.assert_close(layer(x).double(), exact, rtol=2**-8, atol=1e-6)


def test_is_the_default_and_an_explicit_dtype_is_stock(gemma_folder):
    ours, stock = (
        HybridChat.from_pretrained(gemma_folder, device="cpu", dtype=d) for d in (None, "bfloat16")
    )
    assert (type(ours.model.lm_head), type(stock.model.lm_head)) == (StreamedLinear, torch.nn.Linear)
    answers = [list(chat.stream(user("hi"), 8)) for chat in (ours, stock)]
    assert [step.token_id for step in answers[0]] == [step.token_id for step in answers[1]]
    assert answers[0][-1].confidence == pytest.approx(answers[1][-1].confidence, abs=0.01)
