"""`accelerate launch scripts/train.py ...` is `hf-fairda train ...` on every process that Accelerate starts."""

import sys

from hf_fairda.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["train", *sys.argv[1:]]))
