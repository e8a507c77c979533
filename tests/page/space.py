"""Runs app.py as a Space does: `python -m tests.page.space`.

It sets a Space's environment variables and a container's memory limit. With SPACES_ZERO_GPU it also
stands in for the `spaces` package: a GPU function runs in a fork, everything crosses by pickle, no
state survives, and the quota is two calls.
"""

import inspect
import multiprocessing
import os
import pickle
import runpy
import sys
import tempfile
import threading
import types
from pathlib import Path

import gradio as gr

from dagformer.ui.models import machine

MEMORY_LIMIT = 16 * 10**9
QUOTA = 2
functions, calls = [], []


def gpu(function, duration):
    assert threading.current_thread() is threading.main_thread(), "ZeroGPU emulates CUDA on one thread only."
    assert inspect.isgeneratorfunction(function)
    functions.append(function)

    def in_fork(arguments, pipe):
        for item in function(*pickle.loads(arguments)):
            pipe.send(item)

    def borrowed(*arguments):
        calls.append(duration)
        print(f"GPU call {len(calls)}")
        if len(calls) > QUOTA:
            raise gr.Error("You have exceeded your GPU quota.", title="ZeroGPU quota exceeded")
        receiving, sending = multiprocessing.Pipe(duplex=False)
        worker = multiprocessing.get_context("fork").Process(
            target=in_fork, args=(pickle.dumps(arguments), sending)
        )
        worker.start()
        sending.close()
        try:
            while True:
                yield receiving.recv()
        except EOFError:
            return
        finally:
            worker.kill()

    return borrowed


def launch(*args, real=gr.Blocks.launch, **kwargs):
    assert functions, "No @spaces.GPU function was defined before launch."
    return real(*args, **kwargs)


if __name__ == "__main__":
    os.environ.update(
        SYSTEM="spaces", SPACE_ID="lab/dagformer", SPACE_AUTHOR_NAME="lab", SPACE_REPO_NAME="dagformer"
    )
    if os.getenv("SPACES_ZERO_GPU"):
        sys.modules["spaces"] = types.SimpleNamespace(GPU=gpu)
        gr.Blocks.launch = launch
    with tempfile.NamedTemporaryFile("w") as limit:
        print(os.getenv("MEMORY_LIMIT", MEMORY_LIMIT), file=limit, flush=True)
        machine.CONTAINER_LIMITS = [Path(limit.name)]
        runpy.run_path("app.py", run_name="__main__")
