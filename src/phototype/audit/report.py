"""The results of `audit` and `compare`: `report.json` as a dictionary, with typed names, data frames and a page."""

import html
from pathlib import Path
from typing import Any, ClassVar, Literal

import pandas as pd

from phototype.audit import plots
from phototype.files import write_file, write_json
from phototype.images import thumbnail
from phototype.pages import templates

FORMAT = 1

Verdict = Literal["gap", "within_tolerance", "inconclusive"]
Figures = dict[str, Any]
"""One group's counts and estimates."""


class Section(dict[str, Any]):
    """The groups of one kind of evidence and one modality, which are never pooled with another's."""

    @property
    def evidence(self) -> str:
        """recorded, estimated or synthetic."""
        return self["evidence"]

    @property
    def modality(self) -> str:
        """dermoscopic, clinical, or "" where the table does not say."""
        return self["modality"]

    @property
    def groups(self) -> dict[str, Figures]:
        """Each group's figures."""
        return self["groups"]

    @property
    def kind(self) -> str:
        """What to put before a group's name, as in "phototype VI" or "restyled to VI"."""
        return {"recorded": ", ".join(self["by"]), "estimated": "estimated", "synthetic": "restyled to"}[self.evidence]

    @property
    def title(self) -> str:
        """The section's heading."""
        titles = {"recorded": f"Recorded {self.kind}", "estimated": "Estimated tones", "synthetic": "Restyled images"}
        return ", ".join(filter(None, (titles[self.evidence], self.modality)))


class Report(dict[str, Any]):
    """What an audit and a comparison share. A notebook shows it as its page."""

    template: ClassVar[str]

    def __init__(self, content: dict[str, Any], images: Path = Path()) -> None:
        """`images` is the folder that the table's paths start at."""
        super().__init__({"format": FORMAT, **content})
        self._images = images

    @property
    def sections(self) -> list[Section]:
        """The strongest evidence first."""
        return self["sections"]

    @property
    def groups(self) -> dict[str, Figures]:
        """Each group's figures, in the first section."""
        return self["groups"]

    @property
    def overall(self) -> dict[str, Figures]:
        """The figures of all real photographs, for each modality."""
        return self["overall"]

    @property
    def notes(self) -> list[str]:
        """What was left out or assumed."""
        return self["notes"]

    def by_group(self) -> pd.DataFrame:
        """A row for each section, group and measure: evidence, modality, group, n, measure, value, low and high."""
        rows = [
            (section.evidence, section.modality, name, group["n"], measure, *map(figure.get, ("value", "low", "high")))
            for section in self.sections
            for name, group in section.groups.items()
            for measure, figure in (group | group["endpoints"]).items()
            if isinstance(figure, dict) and measure not in ("recall", "endpoints") and "value" in figure
        ]
        return pd.DataFrame(rows, columns=["evidence", "modality", "group", "n", "measure", "value", "low", "high"])

    def page(self) -> str:
        """`report.html`."""
        return templates.get_template(self.template).render(
            report=self, plots=plots, picture=lambda path: thumbnail(self._images / path, 200)
        )

    def write(self, folder: Path) -> None:
        """Write `report.json` and `report.html` into a folder that the caller has claimed."""
        write_json(folder / "report.json", self)
        write_file(folder / "report.html", self.page())

    def _repr_html_(self) -> str:
        # In a frame of its own, so that its style does not reach the notebook.
        return f'<iframe sandbox srcdoc="{html.escape(self.page())}" style="width:100%;height:720px;border:0"></iframe>'


class AuditReport(Report):
    """The result of `audit`. `report.verdict` and `report["verdict"]` are the same."""

    template = "audit.html"

    @property
    def verdict(self) -> Verdict:
        """What the recorded groups show."""
        return self["verdict"]

    @property
    def passed(self) -> bool:
        """Whether `--gate` would let the model through."""
        return self.verdict == "within_tolerance"

    @property
    def summary(self) -> str:
        """The verdict in a sentence or two."""
        return self["summary"]

    @property
    def reasons(self) -> list[str]:
        """Further gaps, or what stands in the way of a verdict."""
        return self["reasons"]

    def gaps(self) -> pd.DataFrame:
        """A row for each section, pair and endpoint: the first group minus the second, its interval and its finding."""
        keys = ("value", "low", "high", "finding")
        rows = [
            (section.evidence, section.modality, *pair["groups"], name, *map(figure.get, keys))
            for section in self.sections
            for pair in section["pairs"]
            for name, figure in pair["endpoints"].items()
        ]
        return pd.DataFrame(rows, columns=["evidence", "modality", "first", "second", "endpoint", *keys])


class Comparison(Report):
    """The result of `compare`. Each figure is the second model's minus the first's."""

    template = "compare.html"
