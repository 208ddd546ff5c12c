import argparse

from phototype.classical.settings import ProtocolSettings, PsoriasisSettings
from phototype.cli.options import DATA_HELP, add_action, add_out, define_command, read_settings
from phototype.cli.output import exit_status, print_paths, print_table
from phototype.cli.train import print_run


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    fitting = add_action(actions, "fit", "Fit the classifier of diseased against healthy skin, and audit it.")
    fitting.add_argument("data", metavar="DATA", nargs="+", help=DATA_HELP)
    add_out(fitting, "folder for the model, its predictions and its audit", "checkpoints/psoriasis")
    define_command(fitting, run_fit, PsoriasisSettings)

    evaluating = add_action(actions, "evaluate", "Run the paper's two protocols: kernel by cut-off, and 11 data sizes.")
    evaluating.add_argument("data", metavar="DATA", nargs="+", help=DATA_HELP)
    add_out(evaluating, "folder for report.html and report.json", "checkpoints/psoriasis-protocols")
    define_command(evaluating, run_evaluate, ProtocolSettings)


def run_fit(options: argparse.Namespace) -> int:
    settings = read_settings(options)
    from phototype.workflows import fit_psoriasis

    print_run(run := fit_psoriasis(options.data, options.out, settings))
    return exit_status(run.errors)


def run_evaluate(options: argparse.Namespace) -> int:
    settings = read_settings(options)
    from phototype.classical import evaluate_psoriasis

    report = evaluate_psoriasis(options.data, options.out, settings)
    measures = ("accuracy", "sensitivity", "specificity", "auroc")
    rows = [
        [
            name,
            *(f"{results['sizes'][-1][key]:.3f}" for key in measures),
            f"{results['reliability']:.1f}",
            "yes" if results["stable"] else "no",
            f"{results['retaining_power']:.1f}",
        ]
        for name, results in report["splits"].items()
    ]
    print_table(
        ["split by", *measures, "reliability", "stable", "retaining power"],
        rows,
        f"{settings.kernel} kernel, cut-off {settings.cutoff}",
    )
    print_paths(report=options.out / "report.html")
    return exit_status(report["errors"])
