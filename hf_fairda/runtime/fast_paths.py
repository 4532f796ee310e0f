"""Fast paths that rest on torch's private names are tried once, and give way to stock layers if that fails."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import torch


def switched_on() -> bool:
    return os.environ.get("FAIRDA_FAST_PATHS") != "0"


def usable(probe: Callable[..., bool], *arguments: Any) -> bool:
    """Tell whether `probe(*arguments)` passes, unless all fast paths are switched off."""
    return switched_on() and _passes(probe, *arguments)


@cache
def _passes(probe: Callable[..., bool], *arguments: Any) -> bool:
    try:
        with torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
            return bool(probe(*arguments))
    except Exception:  # A private name can go, or change its arguments, in any release.
        return False
