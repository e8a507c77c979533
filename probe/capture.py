"""Read the rows that a probe scores out of a running model."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn
from transformers import PreTrainedModel


def decoder_layers(model: PreTrainedModel) -> nn.ModuleList:
    depth = model.config.get_text_config().num_hidden_layers
    for module in model.get_decoder().modules():
        if isinstance(module, nn.ModuleList) and len(module) == depth:
            return module
    raise ValueError(f"Cannot find the {depth} decoder layers of this {type(model).__name__}.")


@contextmanager
def last_rows(layer: nn.Module) -> Iterator[list[Tensor]]:
    """Collect the layer's output at the last position, [batch, width], for each pass made by this thread."""
    rows: list[Tensor] = []
    owner = threading.get_ident()

    def keep(_layer: nn.Module, _inputs: object, output: Tensor | tuple[Tensor, ...]) -> None:
        if threading.get_ident() == owner:  # another thread may be in another conversation
            hidden = output[0] if isinstance(output, tuple) else output  # [batch, seq, width]
            rows.append(hidden[:, -1].detach().clone())  # a view would keep every position alive

    with layer.register_forward_hook(keep):
        yield rows
