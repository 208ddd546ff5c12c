import argparse
from typing import TYPE_CHECKING

from phototype.cli.options import DATA_HELP, add_out, define_command, read_settings
from phototype.cli.output import exit_status, print_paths, print_table
from phototype.stylize.settings import StylizeSettings

if TYPE_CHECKING:
    import pandas as pd


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", nargs="+", help=DATA_HELP)
    add_out(parser, "folder for the variants, their manifest and the report", "data/variants")
    define_command(parser, run, StylizeSettings)


def run(options: argparse.Namespace) -> int:
    settings = read_settings(options)
    from phototype.stylize import stylize

    result = stylize(options.data, options.out, settings)
    print(f"Made {result.made:,} variants.")
    if result.manifest is not None:
        print_scores(result.manifest)
        print_paths(manifest=result.out / "manifest.csv", report=result.out / "report.html")
    return exit_status(result.errors)


def print_scores(manifest: "pd.DataFrame") -> None:
    from phototype.pages import format_number
    from phototype.stylize.report import scored_variants, summarise

    digits = {"variants": 0, "failed": 0, "delta_e": 2, "lesion_correlation": 3, "ssim": 2, "kl": 2}
    print_table(
        ["phototype", *digits],
        [
            [row["name"], *(format_number(row[key], digits[key]) for key in digits)]
            for row in summarise(scored_variants(manifest))
        ],
        "Synthetic variants (median scores)",
    )
