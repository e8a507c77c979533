"""A Python program that prints the numbers on the screen."""

from typing import Any

import numpy as np

from dagformer.ui.packing import pack_matrix
from dagformer.ui.routing.experiment import Experiment
from dagformer.ui.routing.model import RoutingModel

READABLE_EDGES = 300


def snippet(model: RoutingModel, experiment: Experiment, outcome: dict[str, Any]) -> str:
    scene = experiment.scene
    options = {
        "revision": model.revision,
        "input_norm": scene.norm if scene.norm != "none" else None,
        "norm_weights": model.trained[scene.norm].name if scene.norm in model.trained else None,
    }
    arguments = "".join(f", {key}={value!r}" for key, value in options.items() if value)
    contrast = f", contrast={scene.contrast!r}" if scene.contrast else ""
    imports, matrix = _matrix(model, experiment.gates)
    lines = [
        *imports,
        "import torch",
        "from dagformer import DAGFormer",
        "",
        f"model = DAGFormer.from_pretrained({model.name!r}{arguments})",
        f"prompt = model.prompt({scene.ids or scene.prompt!r}{contrast})",
        *matrix,
        "heads = torch.ones(model.n_nodes)",
        *(f"heads[{node}] = {gate!r}  # {_name(model, node)}" for node, gate in scene.heads.items()),
        "",
        "logits = prompt.next_logits(A, heads=heads)",
        f"for token in {[bar['id'] for bar in outcome['bars']]}:",
        '    print(token, ascii(model.token_text(token)), f"{logits.softmax(-1)[token]:.6f}")',
        f'print("metric", prompt.metric(logits, {outcome["target"]}, {outcome["against"]}))',
    ]
    return "\n".join(lines) + "\n"


def _matrix(model: RoutingModel, gates: np.ndarray) -> tuple[list[str], list[str]]:
    """Imports and lines that build `A`: by name where edges are few, otherwise packed."""
    cut, kept = model.is_edge & (gates < 1), gates > 0
    if min(cut.sum(), kept.sum()) > READABLE_EDGES:
        return ["import base64", "import zlib", ""], [
            f"packed = {pack_matrix(gates) + '==='!r}",
            "data = bytearray(zlib.decompress(base64.urlsafe_b64decode(packed)))",
            f"A = torch.frombuffer(data, dtype=torch.float32).view({len(gates)}, {len(gates)})",
        ]
    start, changed = (
        ("model.all_edges()", cut) if cut.sum() <= kept.sum() else ("0 * model.all_edges()", kept)
    )
    lines = [f"A = {start}"]
    for source, target in np.argwhere(changed).tolist():
        name = f"{_name(model, source)} -> {_name(model, target)}"
        lines.append(f"A[{source}, {target}] = {gates[source, target].item()!r}  # {name}")
    return [], lines


def _name(model: RoutingModel, node: int) -> str:
    return "{}.{}".format(*divmod(node, model.stock.n_heads))
