"""A loaded routing model, as the page uses it."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import dagformer
from dagformer.ui.models.catalog import Candidate
from dagformer.ui.models.worker import Worker
from dagformer.ui.packing import pack_matrix, unpack_matrix
from dagformer.ui.routing.examples import EXAMPLES
from dagformer.ui.routing.experiment import Experiment
from dagformer.ui.routing.opening import Opening
from dagformer.ui.scene import PresetChoice, RoutingScene
from dagformer.ui.settings import Settings

if TYPE_CHECKING:
    from dagformer import DAGFormer


class RoutingModel:
    def __init__(self, candidate: Candidate, folder: Path, device: str, settings: Settings) -> None:
        self.name, self.revision = candidate.name, candidate.revision
        self.worker = Worker()
        self.stock: DAGFormer = dagformer.DAGFormer.from_pretrained(
            folder,
            device=device,
            max_tokens=settings.max_prompt_tokens,
            max_new_tokens=settings.max_new_tokens,
        )
        self.is_edge = self.stock.all_edges().numpy() > 0  # [source, target]
        self.norms = {name: self.stock.with_norm(name) for name in dagformer.INPUT_NORMS}
        self.trained = self._load_norm_weights(settings.norm_weights) if settings.norm_weights else {}
        self._stock_logits = lru_cache(64)(
            lambda ids: self.stock.prompt(list(ids)).next_logits(self.stock.all_edges()).cpu()
        )
        self.examples = [self.worker.now(self._example_scene, index) for index in range(len(EXAMPLES))]
        self.about = self._describe(candidate.title)
        self.opening = Opening(self.experiment(self.examples[0]), self.worker)

    def experiment(self, scene: RoutingScene) -> Experiment:
        if scene.norm not in self.norms:
            raise ValueError(f"There is no input norm {scene.norm!r}. Choose from {', '.join(self.norms)}.")
        return Experiment(self.norms[scene.norm], scene, self.unpack(scene.gates), self._stock_logits)

    def prepare(self, scene: RoutingScene) -> RoutingScene:
        """Turn an example, a preset and typed cuts into a prompt and gates, and check the whole."""
        if scene.example >= len(self.examples):
            raise ValueError(f"There are {len(self.examples)} examples, counted from 0.")
        changes: dict[str, Any] = {"model": self.name, "example": 0, "preset": None, "cut": ""}
        if scene.prompt is None:
            example = self.examples[scene.example]
            changes |= {"prompt": example.prompt, "unseen": scene.unseen or example.unseen}
            if scene.target is None:
                changes |= {"target": example.target, "against": example.against}
        gates = self.preset(scene.preset) if scene.preset else self.unpack(scene.gates)
        if scene.cut:
            gates[self.named(scene.cut)] = 0
        prepared = scene.model_copy(update=changes | {"gates": self.pack(gates)})

        self.unpack(scene.imported)
        if scene.edge and (max(scene.edge) >= self.stock.n_nodes or not self.is_edge[scene.edge]):
            raise ValueError("The scene selects an edge that this model does not have.")
        self.experiment(prepared)
        return prepared

    def preset(self, choice: PresetChoice) -> np.ndarray:
        return self.stock.preset(choice.name, **choice.parameters).numpy()

    def named(self, edges: str) -> np.ndarray:
        return self.stock.edges(edges).numpy() > 0

    def pack(self, gates: np.ndarray) -> str:
        """Cells that are not edges travel as 1, so that a nearly intact matrix packs into a short link."""
        return pack_matrix(np.where(self.is_edge, gates, 1))

    def unpack(self, packed: str | None) -> np.ndarray:
        gates = np.where(self.is_edge, unpack_matrix(packed, self.stock.n_nodes) if packed else 1, 0)
        if not ((gates >= 0) & (gates <= 1)).all():
            raise ValueError("The scene has a gate that is not a number from 0 to 1.")
        return gates.astype(np.float32)

    def _load_norm_weights(self, file: Path) -> dict[str, Path]:
        """The file's keys tell which norm it belongs to."""
        for name in self.norms:
            with suppress(ValueError):
                self.norms[name] = self.stock.with_norm(name, norm_weights=file)
                return {name: file}
        raise ValueError(f"{file.name} does not hold the weights of any input norm for this model.")

    def _example_scene(self, index: int) -> RoutingScene:
        example = EXAMPLES[index]
        scene = RoutingScene(model=self.name, prompt=example.prompt, unseen="\n".join(example.unseen))
        with suppress(ValueError):  # an example may be over the operator's limit
            target, against = self.experiment(scene).rivals(example.contrast)
            return scene.model_copy(update={"target": target, "against": against})
        return scene

    def _describe(self, title: str) -> dict[str, Any]:
        layers = self.stock.n_layers
        presets = [
            {
                "name": name,
                "title": preset.title,
                "description": preset.description,
                "parameters": {key: value._asdict() for key, value in preset.parameters(layers).items()},
            }
            for name, preset in dagformer.PRESETS.items()
        ]
        examples = [
            {"title": example.title, "contrast": example.contrast}
            | scene.model_dump(include={"prompt", "target", "against", "unseen"})
            for example, scene in zip(EXAMPLES, self.examples, strict=True)
        ]
        return {
            "title": title,
            "layers": layers,
            "heads": self.stock.n_heads,
            "presets": presets,
            "norms": dict(dagformer.INPUT_NORMS),
            "trained_norms": list(self.trained),
            "examples": examples,
        }
