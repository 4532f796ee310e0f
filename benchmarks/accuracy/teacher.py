"""Teaches a ResNet-50 with `auto` on Webcam to Amazon, with a fifth of Amazon held out of adaptation."""

import tempfile

from benchmarks.harness import office31_parser, print_table
from hf_fairda import FairDAArguments, FairDATrainer, add_pseudo_labels, load_domain, load_model


def main() -> None:
    parser = office31_parser(__doc__)
    parser.add_argument("--max_steps", type=int, default=-1)
    parser.add_argument("--fine_tune", action="store_true", help="also fine-tune the ResNet")
    args = parser.parse_args()
    source, target = load_domain(args.office31 / "webcam"), load_domain(args.office31 / "amazon")
    parts = target.train_test_split(test_size=0.2, seed=0)
    taught = add_pseudo_labels(source, parts["train"].remove_columns("label"), "auto")
    rows = []
    for frozen in (True, False) if args.fine_tune else (True,):
        with tempfile.TemporaryDirectory() as folder:
            model = load_model("timm/resnet50.tv_in1k", source.features["label"].names, freeze_backbone=frozen)
            settings = FairDAArguments(folder, seed=0, max_steps=-1 if frozen else args.max_steps)
            trainer = FairDATrainer(model, settings, train_dataset=source, target_dataset=taught)
            steps = trainer.train().global_step
            scores = [100 * trainer.evaluate(parts[part])["eval_accuracy"] for part in ("train", "test")]
        rows.append(["frozen" if frozen else f"fine-tuned, {steps} steps", *scores])
    agreeing = sum(a == b for a, b in zip(taught["pseudo_label"], parts["train"]["label"], strict=True))
    rows.append(["the teacher's pseudo-labels", 100 * agreeing / len(taught), ""])
    print_table(["ResNet-50", "Accuracy on the adapted images", "On the held-out fifth"], rows)


if __name__ == "__main__":
    main()
