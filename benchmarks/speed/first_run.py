"""Times whole runs that start with no features cached. The models must already be downloaded."""

import argparse
import os
import tempfile

from benchmarks.harness import print_table
from benchmarks.speed.commands import seconds


def first_run(source: str, target: str, backbone: str) -> float:
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as folder:
        os.environ["FAIRDA_CACHE"] = cache
        words = ["--source", source, "--target", target, "--backbone", backbone, "--output_dir", folder]
        return seconds("-m", "hf_fairda", "train", *words)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("target")
    args, backbones = parser.parse_args(), ("auto", "facebook/dinov2-base", "facebook/dinov2-small")
    print_table(["Backbone", "Seconds"], ([name, first_run(args.source, args.target, name)] for name in backbones), 0)


if __name__ == "__main__":
    main()
