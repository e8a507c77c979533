"""Run the benchmarks, each in a process of its own: `python -m benchmarks [NAME ...]`."""

import subprocess
import sys

import torch

from benchmarks.measure import arithmetic_rate, bandwidth

ALL = ["routing", "searches", "chat", "training", "page"]

print(f"Memory bandwidth: {bandwidth() / 1e9:.0f} GB/s.")
for dtype in torch.float32, torch.bfloat16:
    print(f"Arithmetic in {dtype}: {arithmetic_rate(dtype) / 1e9:.0f} GFLOP/s.")
for name in sys.argv[1:] or ALL:
    print(f"\n## {name}\n\n| work | ours | beside | ratio | limit |\n|---|---|---|---|---|", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
