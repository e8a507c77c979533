"""Chat with a small model whose every answer comes with the confidence that it is right."""

from .chat import HybridChat, Step
from .head import HandoffProbe
from .probe_file import Evaluation, ProbeCard

__all__ = ["Evaluation", "HandoffProbe", "HybridChat", "ProbeCard", "Step"]
