import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from phototype.audit.settings import AuditSettings
from phototype.cli.options import add_out, define_command, read_settings
from phototype.cli.output import format_estimate, print_paths, print_table

if TYPE_CHECKING:
    from phototype.audit import AuditReport


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("predictions", type=Path, help="a table with labels, predictions or probabilities, and groups")
    add_out(parser, "folder for report.html and report.json", "audit")
    parser.add_argument("--gate", action="store_true", help="exit 3 unless the verdict is within_tolerance")
    define_command(parser, run, AuditSettings)


def run(options: argparse.Namespace) -> int:
    settings = read_settings(options)
    from phototype.audit import audit

    report = audit(options.predictions, options.out, settings)
    print_audit(report)
    print_paths(report=options.out / "report.html")
    return 3 if options.gate and not report.passed else 0


def print_audit(report: "AuditReport") -> None:
    measures = ["accuracy", "balanced_accuracy", *(["sensitivity", "specificity"] if report["positive"] else [])]
    tables = {"All photographs": report.overall} if report.overall else {}
    for section in report.sections:
        tables[section.title] = ({"control": section["control"]} if section.get("control") else {}) | section.groups
    print(report["reading"])
    for title, groups in tables.items():
        rows = [
            [name, group["n"], group["lesions"], *(format_estimate(group[key]) for key in measures)]
            for name, group in groups.items()
        ]
        print_table(["", "images", "lesions", *(key.replace("_", " ") for key in measures)], rows, title)
    print(f"Verdict: {report.verdict}. {report.summary}", *report.reasons, *report.notes, sep="\n  ")
