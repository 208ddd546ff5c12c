"""Scales of skin tone: how a column is known to be on one, and where its light and dark ends are."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from phototype.skin.phototypes import PHOTOTYPES, members, parse_phototype


@dataclass(frozen=True)
class ToneScale:
    """A scale whose `levels` are empty is one that only the user knows; with no ends either, nobody has named it."""

    name: str
    levels: tuple[str, ...] = ()
    light: tuple[str, ...] = ()
    dark: tuple[str, ...] = ()

    def parse(self, text: str) -> str | None:
        """The standard spelling of a level or a band, "" for unknown, or None if `text` is not on the scale."""
        if self is FITZPATRICK or parse_phototype(text) == "":
            return parse_phototype(text)
        if not self.levels:
            return text
        bare = re.sub(r"monk|mst|skin|tone|class|_|[.,]0+\b", "", text.lower()).strip()
        ends = [part.lstrip("0") or "0" for part in re.split(r"\s*(?:[-–—/]|to)\s*", bare) if part]
        if not ends or not set(ends) <= set(self.levels):
            return None
        return "-".join(dict.fromkeys((min(ends, key=int), max(ends, key=int))))

    def members(self, tone: str) -> tuple[str, ...]:
        """The levels that a tone or a band covers."""
        if not self.levels:
            return (tone.casefold(),)
        ends = tone.split("-")
        if not set(ends) <= set(self.levels):
            return ()
        return self.levels[self.levels.index(ends[0]) : self.levels.index(ends[-1]) + 1]

    def ends_among(self, tones: Iterable[str]) -> dict[str, bool]:
        """Whether some tone stands for the light end, and some for the dark. A band such as IV-VI is not dark."""
        covered = [set(self.members(tone)) for tone in tones]
        return {
            "light": any(band & set(self.light) and not band & set(self.dark) for band in covered),
            "dark": any(band and band <= set(self.dark) for band in covered),
        }


def _numbered(first: int, last: int) -> tuple[str, ...]:
    return tuple(map(str, range(first, last + 1)))


FITZPATRICK = ToneScale("Fitzpatrick", PHOTOTYPES, ("I", "II"), ("V", "VI"))
MONK = ToneScale("Monk", _numbered(1, 10), _numbered(1, 3), _numbered(7, 10))
MILK10K = ToneScale("MILK10k", _numbered(0, 5), _numbered(4, 5), _numbered(0, 1))
UNKNOWN_SCALE = ToneScale("unknown")
SCALES = {scale.name.lower(): scale for scale in (FITZPATRICK, MONK, MILK10K)}

_BY_NAME = {
    MONK: r"monk|\bmst",
    MILK10K: r"^skin tone class$|milk",
    FITZPATRICK: r"photo ?type(?! source)|fotot[iy]p|hauttyp|\bfitz|fitspatrick|\bfs[tp]|^skin ?type$",
}
_TONE_NAME = r"\b(skin ?)?(tone|colou?r|shade)s?\b|^skin$|\bita\b|complexion|melanin|pigmentation|luschan|^skin ?type"
_TONE_WORD = r"\b(light|dark|fair|pale)(er|est)?\b|^(type|fst|mst|monk) ?\w+$"


def scale_of(column: str, values: Sequence[str]) -> ToneScale | None:
    """The scale that a column's name and distinct values show, or None if it does not look like skin tone."""
    name = re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z\d])", " ", column)).strip().lower()
    stated = [value.lower().replace("_", " ") for value in values if parse_phototype(value) != ""]
    if any(re.match(_BY_NAME[MONK], value) for value in stated):
        return MONK
    for scale, pattern in _BY_NAME.items():
        if re.search(pattern, name):
            return scale
    # Bare digits could be on any scale. Roman numerals and DDI's 12, 34 and 56 are Fitzpatrick's.
    as_types = bool(stated) and all(
        members(parse_phototype(value) or "") and re.search(r"fst|fitz|\b[iv]+\b|^(12|34|56)\b", value)
        for value in stated
    )
    if re.search(_TONE_NAME, name):
        return FITZPATRICK if as_types else UNKNOWN_SCALE
    if as_types and not re.search(r"stage|grade|level|clark|age", name):
        return UNKNOWN_SCALE
    return UNKNOWN_SCALE if any(re.search(_TONE_WORD, value) for value in stated) else None
