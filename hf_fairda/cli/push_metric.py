"""Publish worst-N as a Space, for evaluate.load("user/worst_n")."""

import argparse

from hf_fairda.cli.flags import add_hub_options


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--hub_model_id", required=True, help="the Space, such as user/worst_n")
    add_hub_options(parser)


def run(args: argparse.Namespace) -> None:
    from hf_fairda.hub import connect, push_metric

    print(f"Pushed to {push_metric(connect(args.hub_token), args.hub_model_id, private=not args.public)}")
