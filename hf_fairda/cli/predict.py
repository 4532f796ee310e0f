"""Write an export's predictions for a set of images."""

import argparse
from pathlib import Path

from hf_fairda.cli.flags import add_prediction_options, check_output, start_prediction


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, help="an export: a folder or a Hub id")
    parser.add_argument("--data", required=True, help="the images, in any form that --target takes")
    parser.add_argument("--output", type=Path, default=Path("predictions.csv"), help="default: predictions.csv")
    add_prediction_options(parser)


def run(args: argparse.Namespace) -> None:
    check_output(args.output, args.overwrite)
    prediction = start_prediction(args)
    prediction.write(args.output)
    if prediction.unreadable:
        print(
            f"Unreadable images, with no prediction: {len(prediction.unreadable):,}", *prediction.unreadable, sep="\n"
        )
    print(f"Wrote {len(prediction.images):,} predictions to {args.output}")
