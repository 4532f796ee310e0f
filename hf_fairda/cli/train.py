"""Adapt a classifier from a labelled source to an unlabelled target."""

import argparse

from hf_fairda.cli.flags import given

TAKES_TRAINING_OPTIONS = True
_MAIN_OPTIONS = {
    "target": "images to adapt to, in the same forms; any labels are used only for scoring",
    "output_dir": "where the model, predictions, results and report go",
    "eval_data": "images to predict and score (default: the whole target)",
    "review_size": "rows of review.csv (default: 3 for each class, from 30 to 300)",
    "data_root": "where a benchmark's or a list's files are",
    "method": "fairem (default), source_only, dan, dann, cdan, bsp, mdd, atdoc, pda, titok, mcc, sentry or centroida, "
    "or your own as module.Class; each also with +vill",
    "method_args": "the method's and VILL's settings, such as alpha=5,beta=0.05",
    "backbone": "auto (default), or a timm, transformers or CLIP model: a Hub id or a folder",
    "class_prompts": "a table or YAML file of sentences that describe the classes",
    "image_size": "default: the backbone's",
    "imbalance_ratio": "cut both domains to a long tail with this ratio of smallest to largest class",
    "tail": "natural (default) or reversed",
    "recipe": "a shipped recipe's name or a YAML file; flags override it",
}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.argument_default = argparse.SUPPRESS
    parser.epilog = (
        "Every field of transformers' TrainingArguments is an option too, such as --max_steps, --seed, --push_to_hub "
        "and --report_to. docs/options.md has the full list."
    )
    parser.add_argument(
        "--source",
        nargs="+",
        help="labelled images: folders, archives, lists, CSVs, Hub datasets or benchmark:domain; leave it out to adapt "
        "the export in --backbone again",
    )
    for name, description in _MAIN_OPTIONS.items():
        parser.add_argument(f"--{name}", help=description)
    parser.add_argument(
        "--target_labels", nargs="+", help="labels that teach: a filled review.csv, or path,label tables"
    )
    parser.add_argument("--open_set", nargs="?", const=True, help="true adds the class unknown, for images of no other")
    parser.add_argument("--freeze_backbone", nargs="?", const=True, help="false to fine-tune it (default: true)")
    parser.add_argument("--teacher", nargs="+", help="frozen encoders whose pseudo-labels train the backbone, or auto")
    parser.add_argument("--worst_n", nargs="+", help="default: 1 5 10")
    parser.add_argument("--resume_from_checkpoint", nargs="?", const=True, help="a checkpoint, or true for the latest")
    parser.add_argument("--overwrite_output_dir", nargs="?", const=True, help="replace an earlier run")


def run(args: argparse.Namespace) -> None:
    from hf_fairda.runs.adapt import train
    from hf_fairda.runs.settings import resolve_options
    from hf_fairda.runtime.processes import process_index

    def show(text: object) -> None:
        if process_index() == 0:
            print(f"\n{text}")

    if url := train(resolve_options(given(args)), show=show).url:
        show(f"Pushed to {url}")
