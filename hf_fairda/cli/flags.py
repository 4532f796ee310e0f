"""Options that several commands share."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_fairda.errors import FairDAError
from hf_fairda.values import convert

if TYPE_CHECKING:
    from hf_fairda.prediction import Prediction


def parse_flags(words: Sequence[str]) -> dict[str, Any]:
    """`--name`, `--name value ...` and `--name=value`, untyped. A name alone is true."""
    flags: dict[str, list[str]] = {}
    values: list[str] | None = None
    for word in words:
        if word.startswith("--"):
            name, has_value, value = word[2:].partition("=")
            values = flags[name.replace("-", "_")] = [value] if has_value else []
        elif values is None:
            raise FairDAError(f"'{word}' does not follow an option. Put quotes around a value with spaces.")
        else:
            values.append(word)
    return {name: given[0] if len(given) == 1 else given or True for name, given in flags.items()}


def given(args: argparse.Namespace) -> dict[str, Any]:
    """The options typed on the command line, for a parser whose own options default to `argparse.SUPPRESS`."""
    named = {name: value for name, value in vars(args).items() if name not in ("command", "training_options")}
    return named | args.training_options


def add_prediction_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data_root", help="where a benchmark's or a list's files are")
    parser.add_argument("--batch_size", type=int, help="images a batch (default: the fastest for the device)")
    parser.add_argument("--bf16", help="true or false (default: true where the hardware has it)")
    parser.add_argument("--overwrite", action="store_true", help="replace the output file")


def check_output(path: Path | None, overwrite: bool) -> None:
    if path and path.is_dir():
        raise FairDAError(f"--output {path} is a folder. Name a file.")
    if path and path.exists() and not overwrite:
        raise FairDAError(f"{path} exists. Use another --output, or --overwrite.")


def start_prediction(args: argparse.Namespace) -> "Prediction":
    from hf_fairda.data.load import locate
    from hf_fairda.hardware import Runtime
    from hf_fairda.models.classifier import load_model
    from hf_fairda.prediction import Prediction

    if args.batch_size is not None and args.batch_size < 1:
        raise FairDAError("--batch_size must be 1 or more.")
    locate(args.data, args.data_root)  # A mistyped path fails before the model is downloaded.
    runtime = Runtime.best(convert(args.bf16, bool | None, "--bf16"), args.batch_size)
    return Prediction(load_model(args.model), args.data, args.data_root, runtime)


def add_hub_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--public", action="store_true", help="make a new repository public")
    parser.add_argument("--hub_token", help="default: the token of `hf auth login`")
