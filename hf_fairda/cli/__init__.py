"""The `hf-fairda` command. Each command imports its work only when it runs, which keeps `--help` instant."""

import argparse
import atexit
import gc
import signal
import sys
from collections.abc import Sequence

from hf_fairda import __version__
from hf_fairda.cli import benchmark, demo, evaluate, predict, push, push_metric, train
from hf_fairda.cli.flags import parse_flags
from hf_fairda.errors import FairDAError, unknown_name

COMMANDS = {
    "demo": demo,
    "train": train,
    "predict": predict,
    "evaluate": evaluate,
    "benchmark": benchmark,
    "push": push,
    "push-metric": push_metric,
}


def main(argv: Sequence[str] | None = None) -> int:
    # Full collections of all that torch and transformers import would take a quarter of a short run.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _dispatch(list(sys.argv[1:] if argv is None else argv)) or 0
    except (FairDAError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, FairDAError) else 1
    except KeyboardInterrupt:
        print("Stopped. A run continues with --resume_from_checkpoint true.", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)


def _dispatch(argv: list[str]) -> int | None:
    parser = argparse.ArgumentParser(prog="hf-fairda", description="Fair, imbalance-aware domain adaptation.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        summary = module.__doc__ or ""
        module.add_options(commands.add_parser(name, help=summary, description=summary, allow_abbrev=False))
    if argv and argv[0] in COMMANDS and not getattr(COMMANDS[argv[0]], "TAKES_TRAINING_OPTIONS", False):
        known = commands.choices[argv[0]]._option_string_actions
        for flag in (word.partition("=")[0] for word in argv if word.startswith("--")):
            if flag not in known:
                raise unknown_name("option", flag, known)
    if argv and not argv[0].startswith("-") and argv[0] not in COMMANDS:
        raise unknown_name("command", argv[0], COMMANDS)
    args, rest = parser.parse_known_args(argv)
    args.training_options = parse_flags(rest)
    return COMMANDS[args.command].run(args)
