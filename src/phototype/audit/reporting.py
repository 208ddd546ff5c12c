"""`audit`: from a table of predictions to `report.json` and `report.html`."""

import math
from pathlib import Path
from typing import Any

import pandas as pd

from phototype import __version__
from phototype.audit import plots
from phototype.audit.cases import Cases, Predictions, read_cases
from phototype.audit.gaps import across_groups, compared_groups
from phototype.audit.metrics import GroupRates
from phototype.audit.robustness import robustness
from phototype.audit.settings import AuditSettings
from phototype.audit.verdict import decide
from phototype.files import PathLike, write_json
from phototype.images import thumbnail
from phototype.pages import refuse_other_report, write_page

FORMAT = 1


def audit(
    predictions: Predictions, out: PathLike | None = None, settings: AuditSettings | None = None
) -> dict[str, Any]:
    """Audit a table of predictions by group. The result is `report.json`, which `out` gets with its page."""
    settings = settings or AuditSettings()
    cases = read_cases(predictions, settings)
    sections = audit_sections(cases, settings.tolerance)
    photographs = cases.rows[cases.rows["evidence"] != "synthetic"]
    report = {
        "format": FORMAT,
        **decide(cases, sections, settings.tolerance),
        "by": list(cases.by),
        "tolerance": settings.tolerance,
        "classes": list(cases.classes),
        "positive": cases.positive or None,
        "notes": cases.notes,
        "evidence": sections[0]["evidence"] if sections else None,
        "modality": sections[0]["modality"] if sections else None,
        "groups": sections[0]["groups"] if sections else _rates(cases, cases.rows).figures(),
        "overall": {
            modality or "all": _as_one_group(cases, rows) for modality, rows in photographs.groupby("modality")
        },
        "sections": sections,
        "made_by": f"Phototype {__version__}",
    }
    if out is not None:
        refuse_other_report(Path(out))
        settings.save(Path(out), "audit-")
        write_json(Path(out, "report.json"), report)
        write_page(
            Path(out, "report.html"),
            "audit.html",
            report=report,
            plots=plots,
            picture=lambda path: thumbnail(cases.folder / path, 200),
        )
    return report


def _rates(cases: Cases, rows: pd.DataFrame) -> GroupRates:
    return GroupRates(rows, cases.group_names(rows), cases.classes, bool(cases.positive))


def _as_one_group(cases: Cases, rows: pd.DataFrame) -> dict[str, Any]:
    return _rates(cases, rows.assign(group="all")).figures()["all"]


def audit_sections(cases: Cases, tolerance: float) -> list[dict[str, Any]]:
    parts = [
        (evidence, modality, rows, _rates(cases, rows[~rows["control"]]))
        for evidence, modality, rows in cases.sections()
    ]
    sections = []
    for evidence, modality, rows, rates in parts:
        # The intervals hold at once over all pairs of this kind of evidence, in every modality (Bonferroni).
        pairs = sum(math.comb(len(compared_groups(part[3])), 2) for part in parts if part[0] == evidence)
        section: dict[str, Any] = {"evidence": evidence, "modality": modality, "groups": (groups := rates.figures())}
        section |= across_groups(rates, groups, 0.05 / max(1, pairs), tolerance) | {
            "has_dark_skin": bool(rows["dark"].any())
        }
        if evidence == "synthetic":
            section["control"] = _as_one_group(cases, rows[rows["control"]]) if rows["control"].any() else None
            section["robustness"] = robustness(cases, rows)
        sections.append(section)
    return sections
