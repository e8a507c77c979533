"""Edits, gradients, generation and files, beside their peers: `python -m benchmarks.routing [SECTION...]`.

OLMo-2-1B's shape is timed on random weights, made in a temporary folder unless --olmo names one.
"""

import argparse
import importlib.util
import multiprocessing
import statistics
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from dagformer import DAGFormer, Prompt
from tests.random_olmo import save_random_olmo
from tests.reference import direct

from .measure import limit_seconds, median_seconds, medians_in_turn, report, seconds

GPT2 = "openai-community/gpt2"
OLMO = "OLMo-2-1B's shape"


def random_prompt(model: DAGFormer, length: int) -> Prompt:
    return model.prompt(torch.randint(50_000, (length,)))


def random_edges(model: DAGFormer, count: int) -> list[tuple[int, int]]:
    """One from each of `count` equal shares of the edges, ordered by target: a steady mean from few edits."""
    edges = model.all_edges().T.nonzero().flip(1)
    picks = (torch.arange(count) + torch.rand(count)) * len(edges) / count
    return [tuple(edge) for edge in edges[picks.long()[torch.randperm(count)]].tolist()]


def cut(model: DAGFormer, edge: tuple[int, int]) -> Tensor:
    A = model.all_edges()
    A[edge] = 0
    return A


def limit(model: DAGFormer, tokens: int, layers: float) -> float:
    """That many layers for every token, the last mostly for one, and the output layer for one."""
    output = model.stock.get_output_embeddings().weight.numel()
    layer = sum(weight.numel() for name, weight in model.stock.named_parameters() if ".0." in name)
    keys_values = 2 * model.stock.config.hidden_size**2
    return (
        (layers - 1) * limit_seconds(4 * layer, 2 * layer * tokens)
        + limit_seconds(4 * layer, 2 * keys_values * tokens)
        + limit_seconds(4 * output)
    )


def time_edits(prompt: Prompt, edges: list[tuple[int, int]]) -> tuple[float, float]:
    """The mean time of cutting each edge from the intact model, and its physical limit."""
    model, times = prompt.model, []
    prompt.next_logits(cut(model, (0, model.n_heads)))
    for edge in edges:
        prompt.next_logits(model.all_edges())
        A = cut(model, edge)
        times.append(seconds(lambda A=A: prompt.next_logits(A).cpu()))
    layers = statistics.mean(model.n_layers - target // model.n_heads for _, target in edges)
    return statistics.mean(times), limit(model, len(prompt.ids), layers)


@torch.no_grad()
def time_direct(prompt: Prompt, repeats: int = 3) -> float:
    model, ids = prompt.model, prompt.ids[None].to(prompt.model.device)
    return median_seconds(lambda: direct(model.stock, ids, model.all_edges()).logits[0, -1].cpu(), repeats)


def time_uncached(model: DAGFormer, work: Callable[[], object], repeats: int = 3) -> float:
    return median_seconds(lambda: (model.cache.clear(), work()), repeats)


def edits(model: DAGFormer, name: str, tokens: int, count: int) -> None:
    """A new prompt, an edit and the gradient, each beside the direct forward pass."""
    prompt, full, label = random_prompt(model, tokens), model.all_edges(), f"{name}, {tokens} tokens"
    repeats = 3 if tokens <= 16 else 1
    beside = {"beside": "direct pass", "theirs": time_direct(prompt, repeats)}
    whole = limit(model, tokens, model.n_layers)
    ours, least = time_edits(prompt, random_edges(model, count))
    report(f"mean one-edge edit, {label}", ours, **beside, limit=least)
    ours = time_uncached(model, lambda: prompt.next_logits(full), repeats)
    report(f"new prompt, {label}", ours, **beside, limit=whole)
    if tokens <= 16:
        for preset in ("window", "random"):
            ours = time_uncached(model, partial(prompt.next_logits, model.preset(preset)))
            report(f"preset {preset}, nothing cached, {label}", ours, **beside, limit=whole)
    ours = median_seconds(lambda: prompt.influence(full, 1, 2), repeats)
    report(f"influence of all edges, {label}", ours, **beside, limit=2 * whole)


def generation(model: DAGFormer, name: str, count: int) -> None:
    """The time of a token after the first."""
    prompt = random_prompt(model, 16)
    model.stock.generation_config.eos_token_id = None

    def per_token(generate: Callable[[int], object]) -> float:
        return (
            median_seconds(lambda: generate(count + 1), 2) - median_seconds(lambda: generate(1), 2)
        ) / count

    stock = type(model.stock).from_pretrained(model.stock.name_or_path)  # with the weights as they come
    theirs = per_token(lambda n: stock.generate(prompt.ids[None], max_new_tokens=n, min_new_tokens=n))
    six_cuts = torch.stack([cut(model, edge) for edge in random_edges(model, 6)]).amin(0)
    for wiring, A in {"six cuts": six_cuts, "half the edges cut": model.preset("random")}.items():
        ours = per_token(lambda n, A=A: list(prompt.generate(A, n)))
        report(
            f"a generated token, {wiring}, {name}",
            ours,
            "stock generate",
            theirs,
            limit(model, 1, model.n_layers),
        )


def files(model: DAGFormer, name: str) -> None:
    A = torch.rand(model.n_nodes, model.n_nodes) * model.all_edges()
    with tempfile.TemporaryDirectory() as folder:
        for suffix in ("safetensors", "csv"):
            path = Path(folder, f"A.{suffix}")
            model.write_matrix(path, A)
            report(
                f"import every edge from .{suffix}, {name}", median_seconds(partial(model.read_matrix, path))
            )


def transformer_lens(model: DAGFormer, tokens: int, count: int) -> None:
    """The same edits and the same influence through TransformerLens's hooks, checked to agree."""
    if not importlib.util.find_spec("transformer_lens"):
        print("Skipped TransformerLens: it is not installed.", file=sys.stderr)
        return
    from transformer_lens.model_bridge import TransformerBridge

    peer = TransformerBridge.boot_transformers(GPT2, device="cpu").requires_grad_(False)
    peer.set_use_attn_in(True)
    prompt, full, layers = random_prompt(model, tokens), model.all_edges(), range(model.n_layers)
    ids, output_weights = prompt.ids[None], peer.W_O  # [layer, head, dim, width]

    def head_outputs(zs: list[Tensor]) -> Tensor:
        return torch.einsum("lthd,lhdw->lhtw", torch.cat(zs), output_weights).flatten(0, 1)

    _, cache = peer.run_with_cache(ids, names_filter=lambda name: name.endswith("hook_z"))
    outs = head_outputs([cache[f"blocks.{layer}.attn.hook_z"] for layer in layers])

    @torch.no_grad()
    def edit(source: int, target: int) -> Tensor:
        """Given the intact outputs, as we are. Its start_at_layer still runs the earlier blocks."""
        layer, head = divmod(target, model.n_heads)

        def subtract(x: Tensor, hook: object) -> Tensor:
            x = x.clone()
            x[0, :, head] -= outs[source]
            return x

        hooks = [(f"blocks.{layer}.hook_attn_in", subtract)]
        return peer.run_with_hooks(ids, fwd_hooks=hooks, logits_to_keep=1)[0, -1]

    def influence() -> Tensor:
        zs, inputs = [], []
        hooks = [("hook_embed", lambda x, hook: x.requires_grad_())]
        for layer in layers:
            hooks.append((f"blocks.{layer}.attn.hook_z", lambda z, hook: zs.append(z.detach())))
            hooks.append((f"blocks.{layer}.hook_attn_in", lambda x, hook: inputs.append(x)))
        logits = peer.run_with_hooks(ids, fwd_hooks=hooks, logits_to_keep=1)[0, -1]
        slopes = torch.cat(torch.autograd.grad(logits[1] - logits[2], inputs)).transpose(1, 2).flatten(0, 1)
        return head_outputs(zs).flatten(1) @ slopes.flatten(1).T * full

    edges = random_edges(model, count)
    torch.testing.assert_close(edit(*edges[0]), prompt.next_logits(cut(model, edges[0])), atol=1e-3, rtol=0)
    torch.testing.assert_close(influence(), prompt.influence(full, 1, 2), atol=1e-3, rtol=0)
    ours, least = time_edits(prompt, edges)
    theirs = statistics.mean(seconds(partial(edit, *edge)) for edge in edges)
    report(f"mean one-edge edit, GPT-2, {tokens} tokens", ours, "TransformerLens", theirs, least)
    our_influence = partial(prompt.influence, full, 1, 2)
    ours, theirs = medians_in_turn(partial(seconds, our_influence), partial(seconds, influence), count)
    least = 2 * limit(model, tokens, model.n_layers)
    report(f"influence of all edges, GPT-2, {tokens} tokens", ours, "TransformerLens", theirs, least)


def growth(folder: Path, tokens: int) -> None:
    """Time and peak memory for one prompt. Runs in a process of its own, so that the peak is its own."""
    model = DAGFormer.from_pretrained(folder)
    prompt, full = random_prompt(model, tokens), model.all_edges()
    random_prompt(model, 4).next_logits(full)  # pages the weights in

    def edit() -> None:
        prompt.next_logits(cut(model, (0, 10 * model.n_heads)))

    jobs = {
        "new prompt": lambda: prompt.next_logits(full),
        "an edit in layer 10": edit,
        "loss by token": torch.no_grad()(lambda: model.nll(prompt.ids[None], full, reduction="none")),
        "influence of all edges": lambda: prompt.influence(full, 1, 2),
    }
    layers = {"an edit in layer 10": model.n_layers - 10, "influence of all edges": 2 * model.n_layers}
    rows = []
    for work, job in jobs.items():
        if work.startswith("influence"):
            model.cache.put("full", torch.ones(model.cache.max_bytes // 4), model.cache.max_bytes)
        elapsed = seconds(job)
        # Not ru_maxrss, which a process inherits from its parent.
        peak = 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
        rows.append((work, elapsed, peak))
    for work, elapsed, peak in rows:  # afterwards, because measuring a limit takes memory too
        least = limit(model, tokens, layers.get(work, model.n_layers))
        label = f"{work}, first call, {OLMO}, {tokens:,} tokens; process peak {peak / 1e9:.1f} GB"
        report(label, elapsed, limit=least)


def cuda(folder: Path) -> None:
    if not torch.cuda.is_available():
        print("Skipped CUDA: there is no device.", file=sys.stderr)
        return
    model = DAGFormer.from_pretrained(folder, device="cuda")
    prompt = random_prompt(model, 16)
    ours, _ = time_edits(prompt, random_edges(model, 100))
    report(
        f"mean one-edge edit, {OLMO}, 16 tokens, {torch.cuda.get_device_name()}",
        ours,
        "direct pass",
        time_direct(prompt),
    )


def run(section: str, olmo: Path) -> None:
    torch.manual_seed(2)
    if section == "gpt2":
        model = DAGFormer.from_pretrained(GPT2)
        edits(model, "GPT-2", 16, 100)
        edits(model, "GPT-2", 160, 30)
        generation(model, "GPT-2", 32)
    elif section == "peers":
        for tokens, count in (16, 40), (160, 12):
            transformer_lens(DAGFormer.from_pretrained(GPT2), tokens, count)
    elif section == "olmo":
        model = DAGFormer.from_pretrained(olmo)
        edits(model, OLMO, 16, 30)
        files(model, OLMO)
    elif section == "olmo-long":
        edits(DAGFormer.from_pretrained(olmo), OLMO, 128, 20)
    elif section == "olmo-generation":
        generation(DAGFormer.from_pretrained(olmo), OLMO, 8)
    elif section == "olmo-growth" and sys.platform == "linux":
        for tokens in (128, 1024):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                process.submit(growth, olmo, tokens).result()
    elif section == "olmo-cuda":
        cuda(olmo)


SECTIONS = ["gpt2", "peers", "olmo", "olmo-long", "olmo-generation", "olmo-growth", "olmo-cuda"]


def main(sections: list[str] = SECTIONS, olmo: Path | None = None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for section in sections:
            if section.startswith("olmo"):
                olmo = olmo or save_random_olmo(folder, full_size=True)
            run(section, olmo)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=SECTIONS, help=f"any of {', '.join(SECTIONS)}")
    parser.add_argument("--olmo", type=Path, help="a folder with OLMo-2-1B, or random weights of its shape")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)}")
    main(**vars(arguments))
