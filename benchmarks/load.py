"""Fifty visitors edit and chat on loopback while one more searches without a pause.

`python -m benchmarks.load [SECONDS]`. Every reply is checked against what one visitor gets alone.
"""

import random
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil

from dagformer import DAGFormer
from dagformer.ui.packing import pack_matrix
from dagformer.ui.routing.examples import EXAMPLES
from tests.page.harness import GPT2, App, Caller

VISITORS = 50
PAUSE = 10  # mean seconds between one visitor's actions
CHATS = 0.1  # of the actions; the others are edits
COLOURED = 0.3  # of the edits are followed by a pause long enough for the colours
QUESTIONS = [
    f"What is the capital of {land}?" for land in ("Peru", "Kenya", "Norway", "Nepal", "Canada", "Fiji")
]


def chat_scene(question: str) -> dict:
    return {"turns": [{"question": question}]}


def main(duration: float) -> None:
    model = DAGFormer.from_pretrained(GPT2)
    edges = model.all_edges().nonzero().tolist()
    waits, edits = defaultdict(list), []

    def timed(kind: str, updates) -> list[dict]:
        start = time.perf_counter()
        replies = [next(updates)]
        waits[kind].append(time.perf_counter() - start)
        replies += updates
        assert not any("error" in reply for reply in replies), replies[-1]
        return replies

    def gates_without(cuts: list) -> np.ndarray:
        gates = np.ones((model.n_nodes, model.n_nodes), np.float32)
        gates[tuple(zip(*cuts, strict=True))] = 0
        return gates

    def visitor(seed: int) -> None:
        chance, caller, cuts = random.Random(seed), Caller(app.url), []
        prompt = f"{seed}. {chance.choice(EXAMPLES).prompt}"
        while (pause := chance.expovariate(1 / PAUSE)) < end - time.monotonic():
            time.sleep(pause)
            if chance.random() < CHATS:
                question = chance.choice(QUESTIONS)
                steps = timed("first token of an answer", caller.stream("answer", scene=chat_scene(question)))
                assert [step["token"] for step in steps] == alone[question], question
                continue
            cuts = [*cuts, chance.choice(edges)]
            scene = {"prompt": prompt, "gates": pack_matrix(gates_without(cuts))}
            edits.append((prompt, cuts, timed("edit", caller.stream("outcome", scene=scene))[0]["bars"]))
            if chance.random() < COLOURED:
                timed("colours", caller.stream("influence", scene=scene))

    def searcher() -> None:
        scene = {"prompt": EXAMPLES[0].prompt, "contrast": EXAMPLES[0].contrast}
        while time.monotonic() < end:
            start = time.perf_counter()
            assert Caller(app.url).call("circuit", scene=scene)["circuit"]["edges"] <= 200
            waits["a whole circuit search"].append(time.perf_counter() - start)

    with App("--small") as app, ThreadPoolExecutor(VISITORS + 1) as pool:
        app.settle()
        alone = {
            each: [step["token"] for step in app.stream("answer", scene=chat_scene(each))]
            for each in QUESTIONS
        }
        server, end, memory = psutil.Process(app.process.pid), time.monotonic() + duration, []
        jobs = [pool.submit(searcher), *(pool.submit(visitor, seed) for seed in range(VISITORS))]
        for _ in range(10):
            time.sleep(duration / 10)
            memory.append(server.memory_info().rss / 1e9)
        for job in jobs:
            job.result()

    for prompt, cuts, bars in sorted(edits, key=lambda edit: edit[0]):
        wanted = model.prompt(prompt).next_logits(gates_without(cuts)).softmax(-1)
        np.testing.assert_allclose(
            [bar["routed"] for bar in bars], wanted[[bar["id"] for bar in bars]], rtol=1e-3
        )

    print("| wait for | replies | median | 95th percentile |\n|---|---|---|---|")
    for kind, times in waits.items():
        print(f"| {kind} | {len(times):,} | {np.median(times):.2f} s | {np.percentile(times, 95):.2f} s |")
    print(
        "No reply was wrong or lost. Server memory at each tenth of the run, GB:",
        *(f"{each:.2f}" for each in memory),
    )


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 300)
