"""Write an export's predictions for a set of images."""

import argparse
from pathlib import Path

from hf_fairda.cli.flags import add_prediction_options, check_output, predicting
from hf_fairda.errors import printable
from hf_fairda.runtime.files import explaining_a_full_disk


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, help="an export: a folder or a Hub id")
    parser.add_argument("--data", required=True, help="the images, in any form that --target takes")
    parser.add_argument("--output", type=Path, default=Path("predictions.csv"), help="default: predictions.csv")
    parser.add_argument("--top_k", type=int, default=1, help="also the next most likely classes, to this many in all")
    add_prediction_options(parser)


def run(args: argparse.Namespace) -> None:
    check_output(args.output, args.overwrite)
    with predicting(args) as prediction, explaining_a_full_disk(args.output.parent):
        prediction.write(args.output, args.top_k)
    if unreadable := prediction.unreadable:
        print(f"Unreadable images, with no prediction: {len(unreadable):,}", *map(printable, unreadable), sep="\n")
    print(f"Wrote {prediction.count:,} predictions to {args.output}")
