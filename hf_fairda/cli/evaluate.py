"""Score an export, or a predictions file from any tool."""

import argparse
from pathlib import Path

from hf_fairda.cli.flags import add_prediction_options, check_output, predicting
from hf_fairda.config.values import convert
from hf_fairda.errors import FairDAError
from hf_fairda.runtime.files import explaining_a_full_disk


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
    from hf_fairda.data.load import load_domain
    from hf_fairda.data.readability import ReadabilityCheck, digests_of
    from hf_fairda.data.storage import take_rows
    from hf_fairda.evaluation.prediction_scores import score_predictions_file
    from hf_fairda.evaluation.results import write_results
    from hf_fairda.reporting.terminal import format_summary
    from hf_fairda.runs.ownership import taught_beside

    if args.model:
        with predicting(args) as prediction:
            results = prediction.score(worst_n)
    else:
        data, unreadable = None, list[str]()
        if args.data:
            data, unreadable = ReadabilityCheck().split(load_domain(args.data, args.data_root, split="test"))
            if taught := taught_beside(args.predictions):
                data = take_rows(data, [row for row, digest in enumerate(digests_of(data)) if digest not in taught])
        results = score_predictions_file(args.predictions, worst_n, data)
        results["unreadable"] = {"evaluation": unreadable} if unreadable else {}
    print(format_summary(results))
    if args.output:
        with explaining_a_full_disk(args.output.parent):
            write_results(args.output, results)
