"""Rewire a language model: gate every edge from one attention head to a later one.

Names load on first use, so that a program can start before torch and transformers have.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .circuit import Circuit, CircuitStep
    from .flip import FlipStep
    from .matrix_files import MatrixFile
    from .model import DAGFormer
    from .norms import INPUT_NORMS
    from .presets import PRESETS, Parameter, Preset
    from .prompt import Prompt
    from .tables import AmbiguousEdges

__all__ = [
    "INPUT_NORMS",
    "PRESETS",
    "AmbiguousEdges",
    "Circuit",
    "CircuitStep",
    "DAGFormer",
    "FlipStep",
    "MatrixFile",
    "Parameter",
    "Preset",
    "Prompt",
]

_MODULES = {
    "INPUT_NORMS": "norms",
    "PRESETS": "presets",
    "AmbiguousEdges": "tables",
    "Circuit": "circuit",
    "CircuitStep": "circuit",
    "DAGFormer": "model",
    "FlipStep": "flip",
    "MatrixFile": "matrix_files",
    "Parameter": "presets",
    "Preset": "presets",
    "Prompt": "prompt",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
