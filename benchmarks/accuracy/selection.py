"""Scores the last model, EnsV's choice and the label-chosen best of the same runs."""

import itertools
import tempfile

import numpy as np

from benchmarks.harness import office31_parser, print_table
from hf_fairda import FairDAArguments, FairDATrainer, load_domain, load_model, make_imbalanced
from hf_fairda.training.callbacks import hide_logs

TASKS = [("dslr", "amazon"), ("webcam", "amazon"), ("amazon", "webcam"), ("dslr", "webcam")]


def main() -> None:
    parser = office31_parser(__doc__)
    parser.add_argument("--methods", nargs="+", default=["cdan+vill", "mcc"])
    args, rows = parser.parse_args(), list[list]()
    for method, ratio in itertools.product(args.methods, [None, 0.05]):
        scores = []
        for source, target in TASKS:
            with tempfile.TemporaryDirectory() as folder:
                names = (labelled := load_domain(args.office31 / source)).features["label"].names
                domains = [labelled, scored := load_domain(args.office31 / target, labels=names)]
                cut = [make_imbalanced(domain, ratio, seed=0) if ratio else domain for domain in domains]
                trainer = FairDATrainer(
                    load_model("timm/resnet50.tv_in1k", names),
                    FairDAArguments(folder, seed=0, checkpoint_selection="oracle"),
                    train_dataset=cut[0],
                    target_dataset=cut[1],
                    eval_dataset=scored,
                    method=method,
                )
                hide_logs(trainer)
                last, candidates = trainer.train().global_step, trainer.candidates
                steps = [last, candidates.choose("ensv", last), candidates.choose("oracle", last)]
                scores.append([100 * candidates.evidence(step)["oracle_score"].item() for step in steps])
        rows.append([method, f"{ratio or 1}", *np.mean(scores, axis=0)])
    rows.append(["Mean", "", *np.mean([row[2:] for row in rows], axis=0)])
    print_table(["Method", "Ratio", "Last", "EnsV", "Oracle"], rows, digits=2)


if __name__ == "__main__":
    main()
