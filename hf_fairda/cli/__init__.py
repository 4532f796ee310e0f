"""The `hf-fairda` command. Each command imports its work only when it runs, which keeps `--help` instant."""

import argparse
import atexit
import gc
import io
import os
import re
import signal
import sys
from collections.abc import Sequence

from hf_fairda import __version__
from hf_fairda.cli import benchmark, demo, evaluate, export, predict, push, push_metric, train
from hf_fairda.cli.flags import merge_repeats, parse_flags
from hf_fairda.errors import FairDAError, unknown_name

_STDERR = 2
COMMANDS = {
    "demo": demo,
    "train": train,
    "predict": predict,
    "evaluate": evaluate,
    "export": export,
    "benchmark": benchmark,
    "push": push,
    "push-metric": push_metric,
}


def main(argv: Sequence[str] | None = None) -> int:
    # Full collections of all that torch and transformers import would take a quarter of a short run.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(_skip_the_last_collection)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Windows redirects in a code page that lacks most characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _dispatch(list(sys.argv[1:] if argv is None else argv)) or 0
    except (FairDAError, OSError) as error:
        print(f"error: {FairDAError(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, FairDAError) else 1
    except KeyboardInterrupt:
        print("Stopped. A run continues with --resume_from_checkpoint true.", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)


def _skip_the_last_collection() -> None:
    """It takes seconds. Triton's extension then calls its objects leaked, straight to the stderr descriptor."""
    gc.freeze()
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), _STDERR)


def _dispatch(argv: list[str]) -> int | None:
    parser = argparse.ArgumentParser(prog="hf-fairda", description="Fair, imbalance-aware domain adaptation.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        summary = module.__doc__ or ""
        module.add_options(commands.add_parser(name, help=summary, description=summary, allow_abbrev=False))
    if argv and not argv[0].startswith("-") and argv[0] not in COMMANDS:
        raise unknown_name("command", argv[0], COMMANDS)
    takes_any = getattr(COMMANDS.get(argv[0]) if argv else None, "TAKES_TRAINING_OPTIONS", False)
    if argv and argv[0] in COMMANDS and not takes_any:
        known = re.findall(r"--[\w-]+", commands.choices[argv[0]].format_help())
        for flag in (word.partition("=")[0] for word in argv if word.startswith("--")):
            if flag not in known:
                raise unknown_name("option", flag, known)
    args, rest = parser.parse_known_args(merge_repeats(argv))
    args.training_options = parse_flags(rest)
    return COMMANDS[args.command].run(args)
