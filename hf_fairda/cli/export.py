"""Write an export as one ONNX file."""

import argparse
from pathlib import Path

from hf_fairda.cli.flags import check_output
from hf_fairda.errors import counted
from hf_fairda.runtime.files import explaining_a_full_disk


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, help="an export: a folder or a Hub id")
    parser.add_argument("--output", type=Path, default=Path("model.onnx"), help="default: model.onnx")
    parser.add_argument("--data", help="images to check it on (default: those of the export's run)")
    parser.add_argument("--data_root", help="where a benchmark's or a list's files are")
    parser.add_argument("--overwrite", action="store_true", help="replace the output file")


def run(args: argparse.Namespace) -> None:
    check_output(args.output, args.overwrite)
    from hf_fairda.runs.onnx import export_onnx, usage

    with explaining_a_full_disk(args.output.parent):
        checked = export_onnx(args.model, args.output, args.data, args.data_root)
    print(f"Wrote {args.output}, which agrees with the model on {counted(checked, 'image')}. To use it:\n")
    print(usage(args.output))
