"""Upload an export's weights, configs and card to the Hub."""

import argparse
from pathlib import Path

from hf_fairda.cli.flags import add_hub_options


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", type=Path, required=True, help="an export's folder, such as OUT/model")
    parser.add_argument("--hub_model_id", help="user/name (default: a new repository named after the run's folder)")
    parser.add_argument("--hub_revision", help="the branch to push to")
    add_hub_options(parser)


def run(args: argparse.Namespace) -> None:
    from hf_fairda.hub import connect, push_model, repository_name

    folder = args.model.resolve()
    name = repository_name(folder.parent if folder.name == "model" else folder)
    options = {"default_name": name, "private": not args.public, "revision": args.hub_revision}
    print(f"Pushed to {push_model(connect(args.hub_token), args.model, args.hub_model_id, **options)}")
