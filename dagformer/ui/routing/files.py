"""Matrices in; matrices, the distribution and a Python snippet out. No file outlives its call."""

import base64
import csv
import io
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import dagformer
from dagformer.ui.lab import Lab
from dagformer.ui.models.worker import Worker
from dagformer.ui.routing.experiment import Experiment
from dagformer.ui.routing.snippet import snippet
from dagformer.ui.scene import RoutingScene, Scene, read_saved
from dagformer.ui.sharing import uploaded


def import_matrix(
    lab: Lab, scene: RoutingScene, name: str, content: str, listed: Literal["kept", "cut"] | None = None
) -> dict[str, Any]:
    """The scene with the file's matrix in it. One of our own exports brings its whole scene."""
    model = lab.routing.get(scene.model)
    with TemporaryDirectory() as folder:
        path = Path(folder, "upload").with_suffix(Path(name).suffix)
        path.write_bytes(uploaded(lab, content))
        try:
            file = model.stock.read_matrix_file(path, listed=listed, max_bytes=lab.settings.max_upload_bytes)
        except dagformer.AmbiguousEdges:
            return {"ambiguous": True}
        except ValueError as error:
            raise ValueError(str(error).replace(str(path), name).replace(path.name, name)) from error

    scene = scene.model_copy(update={"circuit": None})
    if "scene" in file.metadata:
        saved = read_saved(file.metadata["scene"].encode(), name)
        scene = saved.routing if isinstance(saved, Scene) and saved.routing else scene
        if scene.model != model.name:
            raise ValueError(f"{name} was made for {scene.model}, not {model.name}.")
    gates = model.pack(file.matrix.numpy())
    changes: dict[str, Any] = {"gates": gates, "imported": gates, "remembered": {}, "cut_under": 0}
    if file.heads is not None:
        changes["heads"] = {node: gate for node, gate in enumerate(file.heads.tolist()) if gate < 1}
    return {"state": model.prepare(scene.model_copy(update=changes)).model_dump(), "ignored": file.ignored}


def export(
    lab: Lab,
    scene: RoutingScene,
    name: Literal["matrix.safetensors", "matrix.npy", "matrix.csv", "distribution.csv", "reproduce.py"],
) -> dict[str, str]:
    model = lab.routing.get(scene.model)
    experiment = model.experiment(scene)
    if name == "reproduce.py":
        data = snippet(model, experiment, model.worker.now(experiment.outcome)).encode()
    elif name == "distribution.csv":
        data = _distribution(experiment, model.worker)
    else:
        whole: dict[str, Any] = {}
        if name.endswith(".safetensors"):
            rest = Scene(routing=scene.model_copy(update={"gates": None, "imported": None}))
            whole = {"heads": experiment.heads, "metadata": {"scene": rest.model_dump_json()}}
        with TemporaryDirectory() as folder:
            model.stock.write_matrix(Path(folder, name), experiment.gates, **whole)
            data = Path(folder, name).read_bytes()
    return {"content": base64.b64encode(data).decode()}


def _distribution(experiment: Experiment, worker: Worker) -> bytes:
    """Every token, likeliest first. Each stands in quotes of its own, so none can be read as a formula."""
    # Only the model runs on its thread. Spelling out a whole vocabulary there would hold up edits.
    _, routed = worker.now(lambda: (experiment.intact, experiment.routed))
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(["id", "token", "intact", "routed"])
    for row in experiment.rows(routed.argsort(descending=True).tolist()):
        text = row["text"].encode("unicode_escape").decode() if not row["text"].isprintable() else row["text"]
        writer.writerow([row["id"], f"“{text}”", f"{row['intact']:.9g}", f"{row['routed']:.9g}"])
    return table.getvalue().encode("utf-8-sig")
