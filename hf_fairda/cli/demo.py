"""Adapt from rendered digits to handwritten ones, with no download."""

import argparse
from pathlib import Path


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output_dir", type=Path, help="default: a new temporary folder")
    parser.add_argument("--seed", type=int, default=0)


def run(args: argparse.Namespace) -> None:
    from hf_fairda.runs.demo import run_demo

    run_demo(args.output_dir, args.seed)
