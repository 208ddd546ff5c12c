"""The six Fitzpatrick phototypes: their names, the ways people write them, and their colours."""

import re
from collections.abc import Sequence

from phototype.errors import PhototypeError, nearest_name

Lab = tuple[float, float, float]

# CIE L*a*b* (D65): colorimeter readings from the MSKCC skin-tone study, averaged within each ITA class.
COLORIMETER: dict[str, Lab] = {
    "I": (68.2, 5.6, 9.8),
    "II": (65.6, 6.3, 14.5),
    "III": (60.9, 9.6, 16.5),
    "IV": (56.2, 9.8, 18.8),
    "V": (46.7, 10.3, 20.4),
    "VI": (35.5, 8.5, 14.4),
}
PHOTOTYPES = tuple(COLORIMETER)
ITA_CUTS = (55, 41, 28, 10, -30)

_NUMERALS = {name.lower(): name for name in PHOTOTYPES} | {str(n): name for n, name in enumerate(PHOTOTYPES, 1)}
_DDI_BANDS = {"12": "1-2", "34": "3-4", "56": "5-6"}
_UNKNOWN = {"", "-1", "-", "?", "na", "n/a", "#n/a", "<na>", "nan", "none", "null", "unknown", "noneidentified"}


def parse_phototype(text: str) -> str | None:
    """ "I" to "VI", a band such as "V-VI", "" for unknown, or None if `text` is no phototype."""
    bare = re.sub(r"fitzpatrick|phototypes?|types?|skin|fst|fp|_|[.,]0+\b", "", text.lower()).strip()
    if bare in _UNKNOWN:
        return ""
    parts = re.split(r"\s*(?:[-–—/&+]|to|and|or)\s*", _DDI_BANDS.get(bare, bare))
    if not all(part in _NUMERALS for part in parts):
        return None
    ends = sorted({_NUMERALS[part] for part in parts}, key=PHOTOTYPES.index)
    return ends[0] if len(ends) == 1 else f"{ends[0]}-{ends[-1]}"


def members(phototype: str) -> tuple[str, ...]:
    """The phototypes that a name or band covers. It is empty for any other name."""
    ends = phototype.split("-")
    if not set(ends) <= set(PHOTOTYPES):
        return ()
    return PHOTOTYPES[PHOTOTYPES.index(ends[0]) : PHOTOTYPES.index(ends[-1]) + 1]


def choose_tones(typed: Sequence[str], known: Sequence[str]) -> tuple[str, ...]:
    """The tones among `known` that a user named, in any spelling; all of them if none."""
    chosen: list[str] = []
    for text in typed:
        names = (text,) if text in known else members(parse_phototype(text) or "")
        if not names or not set(names) <= set(known):
            raise PhototypeError(f"'{text}' is not a phototype. {nearest_name(text, known)}")
        chosen += names
    return tuple(name for name in known if name in chosen or not chosen)


def tone_order(name: str) -> tuple[object, ...]:
    """A sort key: phototypes and bands from light to dark, then other names with numbers in order."""
    covered = [PHOTOTYPES.index(member) for member in members(name)]
    natural = [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", name.casefold())]
    return (name in ("", "unknown"), not covered, covered, natural)
