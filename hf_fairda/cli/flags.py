"""Options that several commands share."""

import argparse
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_fairda.config.values import convert, parse_pairs
from hf_fairda.errors import FairDAError

if TYPE_CHECKING:
    from hf_fairda.runs.prediction import Prediction

_ADD_UP = {
    "source",
    "target_labels",
    "teacher",
    "worst_n",
    "report_to",
    "methods",
    "tasks",
    "ratios",
    "seeds",
    "metrics",
}
_INPUTS = {"target", "eval_data", "data", "predictions", "recipe", "class_prompts"}


def merge_repeats(words: Sequence[str]) -> list[str]:
    """Join the values of a repeated list, and refuse a second input. Of any other option, the last one counts."""
    start, groups = list[str](), dict[str, list[str]]()
    current = start
    for word in words:
        if not word.startswith("--"):
            current.append(word)
            continue
        flag, has_value, value = word.partition("=")
        name = flag[2:].replace("-", "_").lower()
        if name in groups and name in _INPUTS:
            raise FairDAError(f"{flag} is given twice, and takes one value. To join two, list both in one file.")
        if name in groups and (name in _ADD_UP or name == "method_args"):
            current = groups[name]
            current[:1] = current[0].split("=", 1)
            current += [value] if has_value else []
        else:
            current = groups[name] = [word]
    if len(settings := groups.get("method_args", [])) > 2:
        settings[1:] = [json.dumps({key: value for pairs in settings[1:] for key, value in parse_pairs(pairs).items()})]
    return [*start, *(word for group in groups.values() for word in group)]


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
    parser.add_argument("--use_cpu", nargs="?", const=True, default=False, help="leave any GPU alone")
    parser.add_argument("--cpu_threads", type=int, help="default: all cores")
    parser.add_argument("--overwrite", action="store_true", help="replace the output file")


def check_output(path: Path | None, overwrite: bool) -> None:
    if path and path.is_dir():
        raise FairDAError(f"--output {path} is a folder. Name a file.")
    if path and path.exists() and not overwrite:
        raise FairDAError(f"{path} exists. Use another --output, or --overwrite.")


@contextmanager
def predicting(args: argparse.Namespace) -> Iterator["Prediction"]:
    from hf_fairda.data.load import locate
    from hf_fairda.models.classifier import load_model
    from hf_fairda.runs.ownership import taught_beside
    from hf_fairda.runs.prediction import Prediction
    from hf_fairda.runtime.devices import Runtime
    from hf_fairda.runtime.threads import cpu_threads

    for name in ("batch_size", "cpu_threads"):
        if getattr(args, name) is not None and getattr(args, name) < 1:
            raise FairDAError(f"--{name} must be 1 or more.")
    locate(args.data, args.data_root)  # A mistyped path fails before the model is downloaded.
    bf16, use_cpu = convert(args.bf16, bool | None, "--bf16"), convert(args.use_cpu, bool, "--use_cpu")
    with cpu_threads(args.cpu_threads):
        runtime = Runtime.best(bf16, args.batch_size, use_cpu)
        yield Prediction(load_model(args.model), args.data, args.data_root, runtime, taught_beside(args.model))


def add_hub_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--public", action="store_true", help="make a new repository public")
    parser.add_argument("--hub_token", help="default: the token of `hf auth login`")
