"""A study's figures and its page."""

from pathlib import Path
from typing import Any

from phototype.audit import AuditSettings, audit, compare, plots
from phototype.audit.report import FORMAT, Report
from phototype.data.manifest import stack
from phototype.files import write_json
from phototype.pages import write_page
from phototype.study.settings import StudySettings
from phototype.tables import read_table

_FIGURES = ("n", "lesions", "accuracy", "balanced_accuracy")


def write_results(predictions: dict[str, dict[str, list[Path]]], settings: StudySettings, out: Path) -> dict[str, Any]:
    tests = {}
    for name, test in settings.tests.items():
        reading = AuditSettings(by=test.by, include_seen=test.data is None and test.split == "val")
        tables = {arm: by_test[name] for arm, by_test in predictions.items()}
        scores: dict[str, dict[str, Any]] = {}
        differences: dict[str, dict[str, Any]] = {}
        for arm, paths in tables.items():
            # Stacked, the seeds' answers for one lesion count as one unit.
            pooled = audit(stack(map(read_table, paths)).assign(model_id=""), settings=reading)
            for group, figures in _by_group(pooled).items():
                scores.setdefault(group, {})[arm] = {key: figures[key] for key in _FIGURES} | {
                    "n": figures["n"] // len(paths)
                }
            control = settings.control and " at ".join([settings.control, *arm.split(" at ")[1:]])
            if control and control != arm:
                for group, figures in _by_group(compare([*tables[control]], [*paths], settings=reading)).items():
                    differences.setdefault(group, {})[arm] = figures
        tests[name] = {"notes": pooled["notes"], "scores": scores, "differences": differences}
    report = {"format": FORMAT, "control": settings.control, "seeds": list(settings.seeds), "tests": tests}
    write_json(out / "report.json", report)
    write_page(out / "report.html", "study.html", report=report, settings=settings, plots=plots)
    return report


def _by_group(report: Report) -> dict[str, Any]:
    """The figures of all photographs, then of each group that has any, under names that say what they are."""
    several = len({section.modality for section in report.sections} | set(report.overall)) > 1
    groups = {f"all {modality}" if several else "all": figures for modality, figures in report.overall.items()}
    for section in report.sections:
        suffix = f", {section.modality}" if several else ""
        groups |= {
            f"{section.kind} {name}{suffix}": figures for name, figures in section.groups.items() if figures["n"]
        }
    return groups
