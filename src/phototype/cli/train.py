import argparse
from typing import TYPE_CHECKING

from phototype.cli.audit import print_audit
from phototype.cli.options import DATA_HELP, add_out, define_command, read_settings
from phototype.cli.output import print_paths
from phototype.train.settings import TrainSettings

if TYPE_CHECKING:
    from phototype.workflows.runs import Run


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", nargs="+", help=DATA_HELP)
    add_out(parser, "folder for the model, its predictions and its audit", "checkpoints/run")
    define_command(parser, run, TrainSettings)


def run(options: argparse.Namespace) -> int:
    settings = read_settings(options)
    from phototype.workflows import train

    finished = train(options.data, options.out, settings)
    if finished:
        print_run(finished)
    # Unreadable images stop a run unless it was told to skip them, so they are no failure here.
    return 0


def print_run(finished: "Run") -> None:
    for label, part in finished.parts.items():
        print(f"\n{label} against the rest")
        print_run(part)
    if finished.report:
        print_audit(finished.report)
    files = {
        "model": "model",
        "model_card": "model-card.md",
        "predictions": "predictions.csv",
        "audit": "report.html",
    }
    print_paths(**{name: finished.out / file for name, file in files.items() if (finished.out / file).exists()})
