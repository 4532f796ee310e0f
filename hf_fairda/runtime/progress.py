"""Progress bars, which show only where someone can watch them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm.auto import tqdm


def is_watched() -> bool:
    """Tell a terminal or a notebook from a log, in which every update of a bar would stay."""
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


def image_bar(total: int, doing: str, quiet: bool = False) -> tqdm:
    return tqdm(total=total, desc=doing, unit="image", delay=1, leave=False, disable=quiet or not is_watched())


@contextmanager
def without_bars(switch: Any) -> Iterator[None]:
    """Turn off the bars of a library. `switch` is `datasets` or transformers' `logging`."""
    from huggingface_hub import utils as hub

    shown, hub_shown = switch.is_progress_bar_enabled(), not hub.are_progress_bars_disabled()
    if shown:
        switch.disable_progress_bar()
    try:
        yield
    finally:
        if shown:
            switch.enable_progress_bar()
        if hub_shown == hub.are_progress_bars_disabled():  # transformers' switch moves the Hub client's too.
            (hub.enable_progress_bars if hub_shown else hub.disable_progress_bars)()
