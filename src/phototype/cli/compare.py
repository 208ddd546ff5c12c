import argparse
from pathlib import Path

from phototype.audit.settings import CompareSettings
from phototype.cli.options import add_out, define_command, read_settings
from phototype.cli.output import format_estimate, print_paths, print_table


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="A.csv", type=Path, help="one model's predictions")
    parser.add_argument("second", metavar="B.csv", type=Path, help="another's, for the same images")
    add_out(parser, "folder for report.html and report.json", "comparison")
    define_command(parser, run, CompareSettings)


def run(options: argparse.Namespace) -> int:
    settings = read_settings(options)
    from phototype.audit import compare

    report = compare(options.first, options.second, options.out, settings)
    measures = ("accuracy", "balanced_accuracy", "auroc")
    tables = {"All photographs": report.overall} | {section.title: section.groups for section in report.sections}
    print(report["reading"])
    for title, groups in tables.items():
        rows = [
            [name, group["n"], *(format_estimate(group[key], "+") for key in measures)]
            for name, group in groups.items()
        ]
        print_table(["", "images", *(key.replace("_", " ") for key in measures)], rows, f"{title}: B minus A")
    for note in report.notes:
        print(note)
    print_paths(report=options.out / "report.html")
    return 0
