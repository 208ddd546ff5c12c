import argparse
from pathlib import Path

from phototype.cli.options import DATA_HELP, define_command, read_settings
from phototype.cli.output import format_estimate, print_paths, print_table
from phototype.study.settings import RealismSettings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("variants", metavar="VARIANTS", help="the folder that stylize wrote")
    parser.add_argument("real", metavar="REAL", help=f"real dark skin: {DATA_HELP}")
    parser.add_argument("--out", type=Path, help="folder for a page that shows the variants beside the real ones")
    define_command(parser, run, RealismSettings)


def run(options: argparse.Namespace) -> int:
    settings = read_settings(options)
    from phototype.study import realism

    found = realism(options.variants, options.real, settings, options.out)
    rows = [
        [
            name.replace("_", " "),
            figure["n"],
            format_estimate(figure, digits=3),
            format_estimate(called) if called else "",
        ]
        for name, figure in found.items()
        for called in [figure.get("called_dark")]
    ]
    print_table(["", "images", "distance", "called dark"], rows, "Energy distance to real dark skin (lower is nearer)")
    rows = [
        [name, f"{own['median']:.1f}", f"{found['real']['statistics'][name]['median']:.1f}", f"{own['auroc']:.2f}"]
        for name, own in found["restyled"]["statistics"].items()
    ]
    print_table(["median", "restyled", "real", "AUROC"], rows, "What gives variants away (an AUROC over 0.8)")
    if options.out:
        print_paths(report=options.out / "report.html")
    return 0
