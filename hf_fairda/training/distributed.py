"""What crosses between processes. With one process, each of these does nothing."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn


def process_count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def process_index() -> int:
    return dist.get_rank() if process_count() > 1 else 0


class _Gather(torch.autograd.Function):
    """Every process computes the whole batch's loss. Summing their gradients here undoes DDP's later average."""

    @staticmethod
    def forward(context: Any, tensor: Tensor) -> Tensor:
        gathered = tensor.new_empty(process_count(), *tensor.shape)
        dist.all_gather(list(gathered), tensor.contiguous())
        return gathered

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        gradient = gradient.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(gradient)
        return gradient[process_index()]


def gather(tensor: Tensor, dim: int = 0) -> Tensor:
    """Concatenate all processes' equally shaped tensors along `dim`, with gradient."""
    return tensor if process_count() == 1 else torch.cat(_Gather.apply(tensor).unbind(), dim)


def union(rows: list[int]) -> list[int]:
    """The rows that any process lists, in order."""
    if process_count() == 1:
        return rows
    listed: list[Any] = [None] * process_count()
    dist.all_gather_object(listed, rows)
    return sorted(set().union(*listed))


def share_rows(table: Tensor, rows: list[int], device: torch.device, chunk_rows: int = 8192) -> None:
    """Process p has filled `table` at `rows[p::count]`; afterwards every process has all of `rows`."""
    count = process_count()
    for start in range(0, len(rows) if count > 1 else 0, chunk_rows * count):
        chunk = rows[start : start + chunk_rows * count]
        values = table[chunk].to(device)
        values[torch.arange(len(chunk), device=device) % count != process_index()] = 0
        dist.all_reduce(values)
        table[chunk] = values.cpu()


def copy_buffers_from_first(module: nn.Module) -> None:
    for buffer in module.buffers() if process_count() > 1 else ():
        dist.broadcast(buffer, 0)
