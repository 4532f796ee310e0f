"""Score an export, or a predictions file from any tool."""

import argparse
import json
from pathlib import Path

from hf_fairda.cli.flags import add_prediction_options, check_output, start_prediction
from hf_fairda.errors import FairDAError
from hf_fairda.files import FORMAT_VERSION, write_text
from hf_fairda.values import convert


def add_options(parser: argparse.ArgumentParser) -> None:
    scored = parser.add_mutually_exclusive_group(required=True)
    scored.add_argument("--model", help="an export: a folder or a Hub id")
    scored.add_argument("--predictions", help="a CSV with the columns prediction and label, or path and prediction")
    parser.add_argument("--data", help="labelled images, in any form that --target takes")
    parser.add_argument("--output", type=Path, help="also write the scores as JSON")
    parser.add_argument("--worst_n", nargs="+", help="default: 1 5 10")
    add_prediction_options(parser)


def run(args: argparse.Namespace) -> None:
    check_output(args.output, args.overwrite)
    worst_n = convert(args.worst_n, list[int] | None, "--worst_n")
    if args.model and not args.data:
        raise FairDAError("--model needs labelled images: add --data.")
    from hf_fairda.data.domains import drop_unreadable
    from hf_fairda.data.load import load_domain
    from hf_fairda.reporting.predictions import score_predictions_file
    from hf_fairda.reporting.terminal import format_summary

    if args.model:
        scores = start_prediction(args).score(worst_n)
    else:
        data, unreadable = None, list[str]()
        if args.data:
            data, unreadable = drop_unreadable(load_domain(args.data, args.data_root, split="test"))
        scores = score_predictions_file(args.predictions, worst_n, data)
        scores["unreadable"] = {"evaluation": unreadable} if unreadable else {}
    results = {"format_version": FORMAT_VERSION} | scores
    if args.output:
        write_text(args.output, json.dumps(results, indent=2, ensure_ascii=False) + "\n")
    print(format_summary(results))
