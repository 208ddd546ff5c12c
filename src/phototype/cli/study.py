import argparse
from pathlib import Path

from phototype.cli.options import add_out, define_command
from phototype.cli.output import format_estimate, print_paths, print_table
from phototype.study.settings import StudySettings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "config", metavar="CONFIG", help=f"a YAML file, or a preset ({', '.join(StudySettings.presets())})"
    )
    add_out(parser, "folder for the runs and the report", "checkpoints/study")
    parser.add_argument(
        "--data", type=Path, help="where its paths start (default: the file's folder; data/ for a preset)"
    )
    parser.add_argument("--seeds", "--seed", type=int, nargs="+", help="seeds to use in place of the file's")
    parser.add_argument(
        "--read-at", type=int, nargs="+", metavar="EPOCHS", help="readings to use in place of the file's"
    )
    define_command(parser, run)


def run(options: argparse.Namespace) -> int:
    overrides = {name: getattr(options, name) for name in ("seeds", "read_at") if getattr(options, name)}
    settings, config = StudySettings.load(options.config, **overrides), Path(options.config)
    from phototype.study import study

    report = study(settings, options.out, options.data or (config.parent if config.is_file() else "data"))
    for name, test in report["tests"].items():
        group, arms = next(iter(test["scores"].items()))
        changes = test["differences"].get(group, {})
        measures = ("accuracy", "balanced_accuracy", "auroc")
        print_table(
            [
                "arm",
                "accuracy",
                "balanced accuracy",
                *(["accuracy gain", "balanced gain", "AUROC gain"] if changes else []),
            ],
            [
                [arm, *(format_estimate(figures[key]) for key in measures[:2])]
                + [format_estimate(changes[arm][key], "+", 3) for key in measures if arm in changes]
                for arm, figures in arms.items()
            ],
            f"{name} ({group})" + (f"; gains are against {report['control']}" if changes else ""),
        )
    print_paths(report=options.out / "report.html")
    return 0
