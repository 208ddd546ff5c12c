import argparse
from pathlib import Path

from phototype.cli.options import MODEL_HELP, add_out, define_command
from phototype.cli.output import print_paths


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help=MODEL_HELP)
    add_out(parser, "file for the ONNX model", "model.onnx")
    define_command(parser, run)


def run(options: argparse.Namespace) -> int:
    from phototype.workflows import export

    difference = export(options.model, options.out)
    print(f"On drawn images, onnxruntime's probabilities are within {difference:.1e} of the bundle's.")
    print_paths(model=options.out)
    return 0
