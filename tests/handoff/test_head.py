import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from probe import HandoffProbe
from probe.head import Meter
from tests.random_gemma import random_probe

from . import reference


def test_has_the_checkpoints_eleven_tensors():
    weights = HandoffProbe(1536).state_dict()
    layers = ["norm", "proj", "head.0", "head.2", "head.4"]
    assert set(weights) == {
        "attn_query",
        *(f"{name}.{kind}" for name in layers for kind in ("weight", "bias")),
    }
    assert sum(tensor.numel() for tensor in weights.values()) == 64_833


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(1, 40), st.integers(1, 50), st.sampled_from([1, 1000]))
def test_score_and_meter_follow_the_equations(seed, tokens, max_tokens, sharpness):
    torch.manual_seed(seed)
    probe, rows = random_probe(24), 50 * torch.randn(tokens, 24)
    probe.attn_query.data *= sharpness  # scores far past what exp() could take
    expected = [reference.p_wrong(probe.state_dict(), rows[: min(n + 1, max_tokens)]) for n in range(tokens)]
    meter = Meter(probe, max_tokens)
    assert [1 - meter.add(row) for row in rows] == pytest.approx(
        expected, abs=1e-3 if sharpness > 1 else 1e-5
    )
    assert probe.p_wrong(rows, max_tokens) == pytest.approx(1 - meter.confidence, abs=1e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_runs_in_float32_whatever_comes_in(dtype):
    probe, rows = random_probe(24).to(dtype), torch.randn(5, 24).to(dtype)
    expected = reference.p_wrong(probe.state_dict(), rows)
    with torch.autocast("cpu"):
        assert probe.p_wrong(rows) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("shape", [(0, 8), (8,), (1, 3, 8), (3, 9)])
def test_refuses_rows_of_another_shape(shape):
    with pytest.raises(ValueError, match=r"shaped \[tokens, 8\]"):
        HandoffProbe(8).p_wrong(torch.zeros(shape))
