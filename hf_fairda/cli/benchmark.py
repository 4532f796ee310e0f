"""Run methods x tasks x ratios x seeds, and write the tables and plots."""

import argparse

from hf_fairda.cli.flags import given

TAKES_TRAINING_OPTIONS = True


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.argument_default = argparse.SUPPRESS
    parser.epilog = "Any option of `hf-fairda train` applies to every run. Run it again to finish what is left."
    parser.add_argument("--output_dir", required=True, help="where the runs, tables and plots go")
    parser.add_argument("--recipe", help="a recipe; its benchmark section gives the defaults of the options below")
    parser.add_argument("--data", help="office31, office-home, domainnet, domainnet40, digits or a folder of domains")
    parser.add_argument("--tasks", nargs="+", help="source:target pairs, such as A:W (default: every pair)")
    parser.add_argument(
        "--methods", nargs="+", help="names or module.Class, with settings after a colon: cdan+vill:alpha=2"
    )
    parser.add_argument("--ratios", nargs="+", help="imbalance ratios; 1 is the data as it is")
    parser.add_argument("--seeds", nargs="+", help="default: 0 1 2")
    parser.add_argument("--metrics", nargs="+", help="default: mean_class_accuracy worst_5 accuracy")
    parser.add_argument("--workers", help="runs at a time (default: one for each GPU, or one)")


def run(args: argparse.Namespace) -> int:
    from hf_fairda.runs.sweeps.runner import run_benchmark

    return run_benchmark(given(args))
