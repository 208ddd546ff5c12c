"""The looks that a job's variants get: the built-in ones, exact colours, or those of the user's own photographs."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from phototype.errors import PhototypeError, some_of
from phototype.images import read_image, shrink_to
from phototype.progress import log, map_ahead
from phototype.skin.looks import LOOKS, Look, exact_looks, typical_contrast
from phototype.skin.photograph import MAX_DOUBT, Photograph
from phototype.skin.phototypes import PHOTOTYPES
from phototype.skin.regions import REGION_SIDE
from phototype.skin.restyler import Looks
from phototype.stylize.references import owners_of
from phototype.stylize.settings import StylizeSettings

# With fewer photographs, their spread says little.
_FEWEST_FOR_A_RANGE = 6
# Beyond these, grain turns flat or harsh, and lesions change.
_CONTRAST_LIMITS = (0.7, 1.25)
_LEAST_STEP = 4


def read_reference(path: Path, modality: str) -> Photograph:
    """A reference, whole or a cut patch, with its healthy skin found."""
    return Photograph(shrink_to(read_image(path, at_least=REGION_SIDE), REGION_SIDE), modality)


def choose_looks(settings: StylizeSettings, references: dict[str, list[Path]], modalities: set[str]) -> Looks:
    """Every tone's look in each of these modalities. Exact `targets` win over the references' colours."""
    if targets := settings.exact_targets():
        return dict.fromkeys(sorted(modalities), exact_looks(targets))
    if not settings.references:
        return {modality: LOOKS[modality] for modality in sorted(modalities)}
    looks = {}
    for modality in sorted(modalities):
        shown = {}
        for paths in dict.fromkeys(map(tuple, references.values())):
            measured = _measure(paths, modality)
            owners = owners_of(paths[0], settings.references, PHOTOTYPES) or _nearest_tone(modality, measured)
            shown[paths] = measured, owners
        own = _in_order({tone: _fitted(modality, tone, *shown[tuple(references[tone])]) for tone in PHOTOTYPES})
        colours = (f"{tone} {', '.join(f'{value:.0f}' for value in own[tone].colour)}" for tone in settings.tones())
        log.info(f"Fitted to the references, {modality} skin has the L*a*b* of {'; '.join(colours)}.")
        looks[modality] = own
    return looks


def _nearest_tone(modality: str, measured: np.ndarray) -> tuple[str]:
    lightness = np.median(measured[:, 0])
    tone = min(PHOTOTYPES, key=lambda name: abs(LOOKS[modality][name].colour[0] - lightness))
    log.warning(
        f"The references in no phototype's subfolder are taken for type {tone}, going by their lightness (L* "
        f"{lightness:.0f}). If they show another, put them in a subfolder named for it, such as VI or V-VI."
    )
    return (tone,)


def _in_order(looks: dict[str, Look]) -> dict[str, Look]:
    """With each tone made lighter, if need be, until it is plainly lighter than the next in all of its range."""
    for darker, tone in pairwise(reversed(PHOTOTYPES)):
        look, next_look = looks[tone], looks[darker]
        least = next_look.colour[0] + _LEAST_STEP + abs(look.spread[0] - next_look.spread[0])
        looks[tone] = replace(look, colour=(round(min(max(look.colour[0], least), 95), 2), *look.colour[1:]))
    return looks


def _measure(paths: tuple[Path, ...], modality: str) -> np.ndarray:
    """A row for each usable photograph: its healthy skin's L*a*b* and contrast."""

    def measure(path: Path) -> list[float] | None:
        photograph = read_reference(path, modality)
        usable = photograph.doubt <= MAX_DOUBT and photograph.regions.has_skin
        return [*photograph.skin_colour(), photograph.contrast()] if usable else None

    rows = dict(zip(paths, map_ahead(measure, paths), strict=True))
    unusable = [path.name for path, row in rows.items() if row is None]
    if len(unusable) == len(paths):
        raise PhototypeError(f"No healthy skin was found in the references ({some_of(unusable, 3)}). Give others.")
    if unusable:
        log.warning(
            f"No healthy skin was surely found in these references, so they set no colour: {some_of(unusable)}."
        )
    return np.array(list(filter(None, rows.values())))


def _fitted(modality: str, tone: str, measured: np.ndarray, owners: tuple[str, ...]) -> Look:
    """The tone's look, moved as far as the photographs lie from the built-in look of the tones that they show."""
    built_in, middle = LOOKS[modality], np.median(measured, axis=0)
    look, names = built_in[tone], list(built_in)
    # Photographs tell less about a tone the further it is from theirs.
    steps = min(abs(names.index(tone) - names.index(owner)) for owner in owners)
    say = (1, 0.8, 0.5, 0.25, 0.1, 0)[steps]

    colour = look.colour + say * (middle[:3] - np.mean([built_in[owner].colour for owner in owners], axis=0))
    spread = np.multiply(look.spread, min(1, colour[0] / look.colour[0]))
    if len(measured) >= _FEWEST_FOR_A_RANGE:
        # Draws then have the photographs' own interquartile range.
        own = np.subtract(*np.percentile(measured[:, :3], (75, 25), axis=0)) / (2 - 2**0.5)
        spread += say * (own.clip(None, 1.6 * spread) - spread)
    expected = np.mean([typical_contrast(modality, built_in[owner].melanin) for owner in owners])
    contrast = 1 + say * (np.clip(middle[3] / expected, *_CONTRAST_LIMITS) - 1)
    colour[0] = np.clip(colour[0], spread[0] + 8, 92 - spread[0])
    colours, spreads = (tuple(values.round(2).tolist()) for values in (colour, spread))
    return replace(look, colour=colours, spread=spreads, contrast=round(float(contrast), 2))
