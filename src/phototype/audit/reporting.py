"""`audit`: from a table of predictions to `report.json` and `report.html`."""

import itertools
import json
import math
from pathlib import Path
from typing import Any

import pandas as pd

from phototype import __version__
from phototype.audit.cases import Cases, Predictions, read_cases
from phototype.audit.endpoints import choose_endpoints
from phototype.audit.gaps import across_groups, compared_groups
from phototype.audit.grouping import UNKNOWN
from phototype.audit.metrics import GroupRates
from phototype.audit.report import AuditReport, Report, Section
from phototype.audit.robustness import robustness
from phototype.audit.settings import AuditSettings, CompareSettings
from phototype.audit.verdict import decide
from phototype.files import PathLike
from phototype.outputs import AUDIT, Output, claim_folder
from phototype.progress import log


def audit(predictions: Predictions, out: PathLike | None = None, settings: AuditSettings | None = None) -> AuditReport:
    """Audit a table of predictions by group. The result is `report.json`, which `out` gets with its page."""
    settings = settings or AuditSettings()
    report = audit_cases(read_cases(predictions, settings), settings.tolerance)
    report["tables"] = [] if isinstance(predictions, pd.DataFrame) else [str(predictions)]
    if out is not None:
        save_report(report, out, AUDIT, settings, "audit-")
    return report


def audit_cases(cases: Cases, tolerance: float) -> AuditReport:
    """The report on cases that have been read."""
    sections, scale = _sections(cases, tolerance), cases.grouping.scale
    photographs = cases.rows[cases.rows["evidence"] != "synthetic"]
    content = {
        **decide(cases, sections, tolerance),
        "by": list(cases.grouping.by),
        "scale": scale and scale.name,
        "tolerance": tolerance,
        "classes": list(cases.classes),
        "positive": cases.positive or None,
        "threshold": cases.threshold,
        "reading": cases.reading,
        "notes": cases.notes,
        "evidence": sections[0].evidence if sections else None,
        "modality": sections[0].modality if sections else None,
        "groups": sections[0].groups if sections else _figures(cases, cases.rows),
        "overall": {
            modality or "all": _as_one_group(cases, rows) for modality, rows in photographs.groupby("modality")
        },
        "sections": sections,
        "made_by": f"Phototype {__version__}",
    }
    return AuditReport(content, cases.folder)


def save_report(report: Report, out: PathLike, kind: Output, settings: CompareSettings, prefix: str) -> None:
    """Write a report into a folder of its own. An earlier one on other tables is kept beside it, with a number."""
    with claim_folder(out, kind) as folder:
        saved = folder / "report.json"
        if saved.exists() and _tables_of(saved) != report["tables"]:
            kept = next(path for number in itertools.count(1) if not (path := folder / f"earlier-{number}").exists())
            kept.mkdir()
            for path in filter(Path.exists, (folder / name for name in kind.writes)):
                path.rename(kept / path.name)
            log.info(f"The report that was in {folder} may be of other tables, so it is kept in {kept}.")
        settings.save(folder, prefix)
        report.write(folder)


def _tables_of(saved: Path) -> list[str] | None:
    try:
        return json.loads(saved.read_bytes())["tables"]
    except (ValueError, KeyError, TypeError):
        return None


def _figures(cases: Cases, rows: pd.DataFrame) -> dict[str, Any]:
    return GroupRates(cases, rows, cases.group_names(rows)).figures(choose_endpoints(cases, rows))


def _as_one_group(cases: Cases, rows: pd.DataFrame) -> dict[str, Any]:
    return _figures(cases, rows.assign(group="all"))["all"]


def _sections(cases: Cases, tolerance: float) -> list[Section]:
    parts = []
    # The intervals hold at once over all endpoints and pairs of one kind of evidence, in every modality (Bonferroni).
    intervals = dict.fromkeys(cases.rows["evidence"].unique(), 0)
    for evidence, modality, rows in cases.sections():
        tested = rows[~rows["control"]]
        names, endpoints = cases.group_names(tested), choose_endpoints(cases, tested[tested["group"] != UNKNOWN])
        readings = [GroupRates(cases, tested, names)]
        if not tested["answered"].all():
            readings.append(GroupRates(cases, tested[tested["answered"]], names))
        intervals[evidence] += math.comb(len(compared_groups(readings[0])), 2) * len(endpoints) * len(readings)
        parts.append((evidence, modality, rows, endpoints, readings))

    sections, scale = [], cases.grouping.scale
    for evidence, modality, rows, endpoints, readings in parts:
        groups = readings[0].figures(endpoints)
        section = Section(evidence=evidence, modality=modality, by=list(cases.grouping.by), groups=groups)
        section |= across_groups(readings, endpoints, groups, 0.05 / max(1, intervals[evidence]), tolerance)
        section["has_dark_skin"] = bool(scale and scale.ends_among(rows["tone"].unique())["dark"])
        if evidence == "synthetic":
            section["control"] = _as_one_group(cases, rows[rows["control"]]) if rows["control"].any() else None
            section["robustness"] = robustness(cases, rows)
        sections.append(section)
    return sections
