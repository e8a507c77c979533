"""Whole wirings that fit any model. To add one, write a decorated function here."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from .graph import Graph


class Parameter(NamedTuple):
    default: float
    minimum: float
    maximum: float
    step: float  # 1 means whole numbers only


class Cells(NamedTuple):
    """The layer and head at each end of every cell, all [N, N]."""

    source_layer: Tensor
    source_head: Tensor
    target_layer: Tensor
    target_head: Tensor

    @property
    def distance(self) -> Tensor:
        return self.target_layer - self.source_layer


Rule = Callable[..., Tensor]  # (cells, **parameters) -> [N, N] bool, the cells that stay on


@dataclass(frozen=True)
class Preset:
    title: str
    description: str
    rule: Rule
    ranges: dict[str, Callable[[int], Parameter]]

    def parameters(self, n_layers: int) -> dict[str, Parameter]:
        return {name: allowed(n_layers) for name, allowed in self.ranges.items()}

    def matrix(self, graph: Graph, **chosen: float) -> Tensor:
        parameters = self.parameters(graph.n_layers)
        if unknown := chosen.keys() - parameters.keys():
            raise ValueError(f"{self.title} takes {', '.join(parameters) or 'nothing'}, not {min(unknown)}.")
        values = {}
        for name, (default, minimum, maximum, step) in parameters.items():
            values[name] = value = chosen.get(name, default)
            if not minimum <= value <= maximum or (step == 1 and value != int(value)):
                kind = "a whole number" if step == 1 else "a number"
                raise ValueError(f"{name} must be {kind} from {minimum} to {maximum}, not {value}.")
        nodes = torch.arange(graph.n_nodes)
        source, target = torch.meshgrid(nodes, nodes, indexing="ij")
        heads = graph.n_heads
        cells = Cells(source // heads, source % heads, target // heads, target % heads)
        return (self.rule(cells, **values) & torch.from_numpy(graph.is_edge)).float()


PRESETS: dict[str, Preset] = {}


def preset(title: str, description: str, **ranges: Callable[[int], Parameter]) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        PRESETS[rule.__name__] = Preset(title, description, rule, ranges)
        return rule

    return register


def layer_count(default: int) -> Callable[[int], Parameter]:
    return lambda n_layers: Parameter(min(default, n_layers), 1, n_layers, 1)


@preset("All on", "Every head hears every earlier head.")
def all_on(cells: Cells) -> Tensor:
    return cells.distance > 0


@preset("All off", "No head hears another head, though the MLPs and the output still hear them all.")
def all_off(cells: Cells) -> Tensor:
    return torch.zeros_like(cells.distance, dtype=torch.bool)


@preset("Adjacent layers only", "Each head hears only the heads of the layer just before its own.")
def adjacent(cells: Cells) -> Tensor:
    return cells.distance == 1


@preset("Skips only", "Each head hears every earlier head except those of the layer just before its own.")
def skips(cells: Cells) -> Tensor:
    return cells.distance > 1


@preset("Window of k layers", "Each head hears the heads of the k layers before its own.", k=layer_count(4))
def window(cells: Cells, k: int) -> Tensor:
    return cells.distance <= k


@preset(
    "Every k-th layer",
    "Each head hears the layer just before its own and every k-th layer back from there, after DenseFormer.",
    k=layer_count(2),
)
def every_kth(cells: Cells, k: int) -> Tensor:
    return (cells.distance - 1) % k == 0


@preset("Lanes", "Each head hears only earlier heads with its own number, after hyper-connections.")
def lanes(cells: Cells) -> Tensor:
    return cells.source_head == cells.target_head


@preset("Blocks of layers", "Heads hear each other only within a block of layers.", size=layer_count(4))
def blocks(cells: Cells, size: int) -> Tensor:
    return cells.source_layer // size == cells.target_layer // size


@preset(
    "Cut one layer's outputs",
    "No head hears the heads of the chosen layer.",
    layer=lambda n_layers: Parameter(0, 0, max(n_layers - 2, 0), 1),
)
def cut_layer(cells: Cells, layer: int) -> Tensor:
    return cells.source_layer != layer


@preset(
    "Random",
    "Each edge stays on with the chosen probability.",
    density=lambda _: Parameter(0.5, 0, 1, 0.01),
    seed=lambda _: Parameter(0, 0, 2**31 - 1, 1),
)
def random(cells: Cells, density: float, seed: int) -> Tensor:
    return (
        torch.rand(
            cells.distance.shape, dtype=torch.float32, generator=torch.Generator().manual_seed(int(seed))
        )
        < density
    )
