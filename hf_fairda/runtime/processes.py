"""What crosses between processes. With one process, each of these does nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from hf_fairda.errors import FairDAError

# A download or an export outlasts any usual timeout. A process that dies is still noticed at once.
_PATIENCE = timedelta(days=7)


def process_count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def process_index() -> int:
    return dist.get_rank() if process_count() > 1 else 0


@cache
def _patient_group(world: Any) -> Any:
    return dist.new_group(backend="gloo", timeout=_PATIENCE)


def from_all[Result](value: Result) -> list[Result]:
    """Every process's `value`, however long the slowest takes to get here."""
    values = [value] * process_count()
    if len(values) > 1:
        dist.all_gather_object(values, value, _patient_group(dist.group.WORLD))
    return values


def wait_for_all() -> None:
    from_all(None)


def on_first[Result](work: Callable[[], Result]) -> Result:
    """Run `work` on the first process only. All get its result, or its refusal."""
    if process_count() == 1:
        return work()
    wait_for_all()
    outcome: Any = None
    try:
        outcome = work() if process_index() == 0 else None
    except FairDAError as error:
        outcome = error
    if isinstance(outcome := from_all(outcome)[0], FairDAError):
        raise outcome
    return outcome


@contextmanager
def taking_turns(goes_first: bool) -> Iterator[None]:
    """One process of each machine fills its caches, and the others then read them."""
    wait_for_all()
    if not goes_first:
        wait_for_all()
    yield
    if goes_first:
        wait_for_all()
    wait_for_all()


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


def share_rows(table: Tensor, rows: list[int], device: torch.device, chunk_rows: int = 8192) -> None:
    """Process p has filled `table` at `rows[p::count]`; afterwards every process has all of `rows`."""
    count = process_count()
    wait_for_all()
    for start in range(0, len(rows) if count > 1 else 0, chunk_rows * count):
        chunk = rows[start : start + chunk_rows * count]
        values = table[chunk].to(device)
        values[torch.arange(len(chunk), device=device) % count != process_index()] = 0
        dist.all_reduce(values)
        table[chunk] = values.cpu()


def copy_buffers_from_first(module: nn.Module) -> None:
    for buffer in module.buffers() if process_count() > 1 else ():
        dist.broadcast(buffer, 0)
