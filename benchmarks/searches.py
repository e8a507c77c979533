"""The flip and circuit searches on GPT-2: `python -m benchmarks.searches [times] [flips] [circuits]`.

`times` prints benchmark rows. The other two print the studies in docs/routing.md.
"""

import json
import statistics
import sys
from functools import partial

import torch
import torch.nn.functional as F

from dagformer import DAGFormer, Prompt

from .measure import limit_seconds, median_seconds, report, seconds
from .routing import GPT2, limit, time_uncached

# The rival is the runner-up, unless one is named.
FLIPS = [
    ("When Mary and John went to the store, John gave a drink to", " John"),
    ("While Laura and Peter were working at the office, Laura passed the keys to", " Laura"),
    ("The capital of Japan is the city of", None),
    ("The largest planet in the solar system is", None),
    ("Barack Obama was born in the state of", None),
    ("The keys to the cabinet", " is"),
    ("The girl said that she had hurt", " himself"),
    ("The nurse told the patient that", " he"),
    ("Monday, Tuesday, Wednesday,", None),
    ("2, 4, 6, 8,", None),
    ("A B C D E F", None),
    ("apple river stone cloud apple river stone", None),
    ("The war lasted from the year 1732 to the year 17", None),
    ("To be or not to be, that is the", None),
    ("Once upon a time, there was a little", None),
    ("I poured myself a cup of", None),
    ("The movie was awful, so I felt very", None),
    ("import numpy as", None),
    ("Je ne sais", None),
    ("Ladies and", None),
]

# {a} is the answer. {b} is named twice, and the contrast prompt names {a} twice instead.
SENTENCES = [
    "When {a} and {b} went to the store, {twice} gave a drink to",
    "When {b} and {a} got to the station, {twice} offered a ticket to",
    "While {a} and {b} were working at the school, {twice} gave a book to",
    "Friends {b} and {a} found a ring at the beach. {twice} gave it to",
    "After {a} and {b} left the garden, {twice} decided to give a flower to",
]
NAMES = [("Mary", "John"), ("James", "Alice"), ("Emily", "Robert"), ("Daniel", "Susan"), ("Rachel", "Eric")]

# Wang et al., "Interpretability in the Wild" (2022)
PUBLISHED = {
    "previous token": "2.2 4.11",
    "duplicate token": "0.1 0.10 3.0",
    "induction": "5.5 5.8 5.9 6.9",
    "subject inhibition": "7.3 7.9 8.6 8.10",
    "name movers": "9.6 9.9 10.0",
    "negative movers": "10.7 11.10",
}


def task(model: DAGFormer, sentence: int, names: int, contrast: bool) -> tuple[Prompt, str, str]:
    a, b = NAMES[names]
    text, other = (SENTENCES[sentence].format(a=a, b=b, twice=twice) for twice in (b, a))
    return model.prompt(text, other if contrast else None), f" {a}", f" {b}"


def times(model: DAGFormer) -> None:
    prompt, *tokens = task(model, 0, 0, contrast=False)
    full = model.all_edges()
    cuts = int((full - prompt.flip(*tokens)).sum())
    gradient = median_seconds(lambda: prompt.influence(full, *tokens))
    ours = time_uncached(model, lambda: prompt.flip(*tokens))
    from_layer = [limit(model, len(prompt.ids), model.n_layers - layer) for layer in range(model.n_layers)]
    least = cuts * 2 * from_layer[0]
    report(f"flip Mary to John in {cuts} cuts, GPT-2", ours, f"{cuts} gradients", cuts * gradient, least)
    for contrast, kind in [(True, "with"), (False, "without")]:
        steps: list[object] = []
        took = seconds(partial(steps.extend, task(model, 0, 0, contrast)[0].circuit_steps(*tokens)))
        work = f"circuit of 200 edges {kind} a contrast prompt, GPT-2, {len(steps)} steps"
        report(work, took, limit=len(steps) * from_layer[0])
    without = (torch.arange(144) != 117).float()
    for work, job, least in [
        ("knock out head 9.9", lambda: prompt.next_logits(full, without), from_layer[9]),
        ("attention of head 9.9", lambda: prompt.attention(full, 117), None),
        (
            "sweep 8.6 -> 9.9 in 11 steps",
            lambda: prompt.sweep(full, "8.6 -> 9.9", *tokens),
            10 * from_layer[9],
        ),
    ]:
        runs = []
        for _ in range(5):
            model.cache.clear()
            prompt.next_logits(full)
            runs.append(seconds(job))
        report(f"{work}, GPT-2, 15 tokens", statistics.median(runs), limit=least)
    passage = torch.randint(50_000, (1, 256))
    with torch.no_grad():
        ours = median_seconds(
            lambda: model.nll(passage, full - model.edges("8.6 -> 9.9"), reduction="none"), 3
        )
        theirs = median_seconds(lambda: model.stock(passage, labels=passage), 3)
    least = limit_seconds(0, 2 * 256 * model.stock.num_parameters())
    report("loss by token, GPT-2, 256 tokens", ours, "stock model, unrouted", theirs, least)


def flips(model: DAGFormer) -> None:
    print("| prompt | answer | rival | lead in logits | cuts |\n|---|---|---|---|---|")
    for text, rival in FLIPS:
        prompt = model.prompt(text)
        logits = prompt.next_logits(model.all_edges())
        target, runner_up = logits.topk(2).indices.tolist()
        against = model.token_id(rival or runner_up)
        *_, result = prompt.flip_steps(target, against)
        cells = [text, *(f"`{json.dumps(model.token_text(token))}`" for token in (target, against))]
        cells += [
            f"{prompt.metric(logits, target, against):.2f}",
            len(result.cuts) if result.flipped else "none",
        ]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def circuits(model: DAGFormer) -> None:
    print("| contrast | prompt | kept | KL | other names | other sentences |\n|---|---|---|---|---|---|")
    for contrast in (True, False):
        for index in range(len(SENTENCES)):
            prompt, *tokens = task(model, index, index, contrast)
            *_, last = prompt.circuit_steps(*tokens)
            A, others = last.circuit.matrix, [other for other in range(len(SENTENCES)) if other != index]
            routed, intact = (prompt.next_logits(gates).log_softmax(0) for gates in (A, model.all_edges()))
            cells = ["yes" if contrast else "no", model.decode(prompt.ids[1:]), f"{last.circuit.score:.0%}"]
            cells.append(f"{F.kl_div(routed, intact, reduction='sum', log_target=True):.2f}")
            for unseen in ([(index, other) for other in others], [(other, other) for other in others]):
                tasks = (task(model, sentence, names, contrast) for sentence, names in unseen)
                scores = [other.kept(A, *answers) for other, *answers in tasks]
                cells.append(f"{statistics.median(scores):.0%} ({min(scores):.0%} to {max(scores):.0%})")
            print("|", " | ".join(cells), "|", flush=True)
            if index == 0:
                compare_with_paper(model, A)
                print(
                    ", ".join(f"{size}: {score:.0%}" for size, score in last.circuit.curve), file=sys.stderr
                )


def compare_with_paper(model: DAGFormer, A: torch.Tensor) -> None:
    degree = {model.graph.name(node): int(count) for node, count in enumerate(A.sum(0) + A.sum(1))}
    for role, heads in PUBLISHED.items():
        print(f"{role}:", ", ".join(f"{head} ({degree[head]})" for head in heads.split()), file=sys.stderr)
    busiest = sorted(degree, key=degree.get, reverse=True)[:18]
    named = sum(head in " ".join(PUBLISHED.values()).split() for head in busiest)
    print(f"{named} of the 18 busiest heads are named:", *busiest, file=sys.stderr)


def main(sections: tuple[str, ...] = ("times",)) -> None:
    model = DAGFormer.from_pretrained(GPT2)
    for section in sections:
        {"times": times, "flips": flips, "circuits": circuits}[section](model)


if __name__ == "__main__":
    main(tuple(sys.argv[1:]) or ("times",))
