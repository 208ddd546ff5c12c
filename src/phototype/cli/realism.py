import argparse

from phototype.cli.options import DATA_HELP, define_command, read_settings
from phototype.cli.output import format_estimate, print_table
from phototype.study.settings import RealismSettings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("variants", metavar="VARIANTS", help="the folder that stylize wrote")
    parser.add_argument("real", metavar="REAL", help=f"real dark skin: {DATA_HELP}")
    define_command(parser, run, RealismSettings)


def run(options: argparse.Namespace) -> int:
    settings = read_settings(options)
    from phototype.study import realism

    distances = realism(options.variants, options.real, settings)
    rows = [
        [name.replace("_", " "), figure["n"], format_estimate(figure, digits=3)] for name, figure in distances.items()
    ]
    print_table(["", "images", "distance"], rows, "Energy distance to real dark skin (lower is nearer)")
    return 0
