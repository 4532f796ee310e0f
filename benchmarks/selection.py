"""Scores the last model, EnsV's choice and the label-chosen best of the same runs."""

import itertools
import tempfile

import numpy as np

from benchmarks.harness import office31_parser, print_table
from hf_fairda.options import build_arguments, resolve_options
from hf_fairda.run import build_trainer

TASKS = [("dslr", "amazon"), ("webcam", "amazon"), ("amazon", "webcam"), ("dslr", "webcam")]


def main() -> None:
    parser = office31_parser(__doc__)
    parser.add_argument("--methods", nargs="+", default=["cdan+vill", "mcc"])
    args, rows = parser.parse_args(), list[list]()
    for method, ratio in itertools.product(args.methods, [None, 0.05]):
        scores = []
        for source, target in TASKS:
            with tempfile.TemporaryDirectory() as folder:
                flags = {"source": args.office31 / source, "target": args.office31 / target, "output_dir": folder}
                flags |= {"backbone": "timm/resnet50.tv_in1k", "method": method, "imbalance_ratio": ratio, "seed": 0}
                flags |= {"checkpoint_selection": "oracle", "disable_tqdm": True}
                trainer = build_trainer(*build_arguments(resolve_options(flags)), quiet=True)
                last, candidates = trainer.train().global_step, trainer.candidates
                steps = [last, candidates.choose("ensv", last), candidates.choose("oracle", last)]
                scores.append([100 * candidates.evidence(step)["oracle_score"].item() for step in steps])
        rows.append([method, f"{ratio or 1}", *np.mean(scores, axis=0)])
    rows.append(["Mean", "", *np.mean([row[2:] for row in rows], axis=0)])
    print_table(["Method", "Ratio", "Last", "EnsV", "Oracle"], rows, digits=2)


if __name__ == "__main__":
    main()
