"""This machine's device and memory."""

from pathlib import Path

import psutil

from dagformer.ui.settings import on_zero_gpu

GB = 10**9
CONTAINER_LIMITS = [Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")]


def device(asked: str | None) -> str:
    import torch

    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    kinds = [kind for kind, there in present.items() if there]
    if asked and asked.partition(":")[0] not in kinds:
        raise ValueError(f"--device {asked} is not on this machine, which has {' and '.join(kinds)}.")
    return asked or kinds[0]


def free_memory(device: str) -> int:
    """In a container, the host's free memory is not ours: the container's limit binds too."""
    limits = [file.read_text().strip() for file in CONTAINER_LIMITS if file.exists()]
    free = [psutil.virtual_memory().available, *(int(limit) for limit in limits if limit.isdigit())]
    if device.startswith("cuda") and not on_zero_gpu():
        import torch

        free.append(torch.cuda.mem_get_info(device)[0])
    return min(free)


def check_room(size: int, device: str) -> None:
    """Past a container's limit the process is killed, not told, so refuse what cannot fit."""
    if size > (free := free_memory(device)):
        raise ValueError(f"it needs {size / GB:.1f} GB of memory, and {free / GB:.1f} GB is free.")


def out_of_memory(error: BaseException) -> bool:
    """Torch reports it as a RuntimeError, in other words for each device."""
    words = str(error).lower()
    return isinstance(error, MemoryError) or "out of memory" in words or "allocate memory" in words
