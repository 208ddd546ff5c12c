import argparse
from pathlib import Path

from phototype.classical.settings import KnnSettings
from phototype.cli.options import DATA_HELP, MODEL_HELP, add_action, add_out, define_command, read_settings
from phototype.cli.output import exit_status
from phototype.cli.train import print_run
from phototype.data.settings import SelectionSettings


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    fitting = add_action(actions, "fit", "Fit the KNN lesion classifier, and audit it.")
    fitting.add_argument("data", metavar="DATA", nargs="+", help=DATA_HELP)
    add_out(fitting, "folder for the model, its predictions and its audit", "checkpoints/knn")
    define_command(fitting, run_fit, KnnSettings)

    adding = add_action(actions, "add", "Add labelled images to a KNN model, without refitting.")
    adding.add_argument("model", metavar="MODEL", type=Path, help=MODEL_HELP)
    adding.add_argument("data", metavar="DATA", nargs="+", help=DATA_HELP)
    define_command(adding, run_add, SelectionSettings)


def run_fit(options: argparse.Namespace) -> int:
    settings = read_settings(options)
    from phototype.workflows import fit_knn

    print_run(run := fit_knn(options.data, options.out, settings))
    return exit_status(run.errors)


def run_add(options: argparse.Namespace) -> int:
    settings = read_settings(options)
    from phototype.workflows import add_to_knn

    added, errors = add_to_knn(options.model, options.data, settings)
    print(f"Added {added:,} cases to {options.model}.")
    return exit_status(errors)
