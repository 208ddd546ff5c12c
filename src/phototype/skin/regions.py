"""Which pixels are lesion, which are healthy skin, and which are neither (corners, ink, transparency)."""

from dataclasses import dataclass

import cv2
import numpy as np

from phototype.images import resize, shrink_to
from phototype.skin.colour import to_lab

# Regions are worked out with the longer side at most this long.
REGION_SIDE = 512
# The band round a lesion that counts as neither lesion nor skin, as a share of the longer side.
RIM = 12 / 512
MIN_SKIN_SHARE = 0.02

_FINDER_SIDE = 128


@dataclass(frozen=True)
class Regions:
    """Masks over an image shrunk to `REGION_SIDE`."""

    lesion: np.ndarray
    skin: np.ndarray
    """The surrounding skin, clear of the lesion's rim, dark corners and ink."""
    field: np.ndarray
    """What the camera saw: everything but dark corners and transparent pixels."""

    @property
    def has_skin(self) -> bool:
        return bool(self.skin.mean() >= MIN_SKIN_SHARE)


def find_regions(pixels: np.ndarray, lesion: np.ndarray | None = None) -> Regions:
    """Divide an image into regions, finding the lesion unless its mask is given."""
    pixels = shrink_to(pixels, REGION_SIDE)
    lab = to_lab(pixels)
    lesion = resize(find_lesion(pixels) if lesion is None else lesion, pixels.shape)
    field = field_of_view(lab)
    skin = ~grow(lesion | ~field, RIM * max(lesion.shape))
    if skin.any():
        lightness, a, b = np.median(sample(lab, skin, 2000), axis=0)
        # Ink is far bluer than any skin round it, or far darker than a shadow.
        ink = (lab[..., 0] < 0.5 * lightness) | (np.hypot(lab[..., 1] - a, np.minimum(lab[..., 2] - b, 0)) > 22)
        skin &= ~ink
    return Regions(lesion, skin, field)


def sample(values: np.ndarray, mask: np.ndarray, most: int) -> np.ndarray:
    """Up to about `most` of the pixels under `mask`, evenly spread."""
    places = np.flatnonzero(mask)
    return values.reshape(mask.size, -1)[places[:: max(1, len(places) // most) | 1]]


def grow(mask: np.ndarray, radius: float) -> np.ndarray:
    return distance_from(mask) <= radius


def distance_from(mask: np.ndarray) -> np.ndarray:
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 5)


def disc(diameter: int) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter, diameter))


def field_of_view(lab: np.ndarray) -> np.ndarray:
    """All but the near-black areas that touch a corner of the frame, and pure black anywhere."""
    lightness = lab[..., 0]
    # Relative to the image, so that dark skin is not taken for a dark corner.
    dark = lightness < 0.42 * np.percentile(lightness[::4, ::4], 90)
    count, parts = cv2.connectedComponents(dark.view(np.uint8))
    outside = np.zeros(count, bool)
    outside[parts[[0, 0, -1, -1], [0, -1, 0, -1]]] = True
    outside[0] = False
    return ~outside[parts] & (lightness > 0.5)


def find_lesion(pixels: np.ndarray, strictness: float = 1) -> np.ndarray:
    """A mask of the main lesion, at the image's size. It is empty where nothing stands out from the skin.

    Colours are compared as ratios to the skin at the edge of the frame, which a darker skin leaves nearly
    unchanged. A `strictness` under 1 takes in the faint parts too, at the cost of some healthy skin.
    """
    small = shrink_to(pixels, _FINDER_SIDE)
    side = max(small.shape)
    field = ~grow(~field_of_view(to_lab(small)), side / 40)
    nothing = np.zeros(pixels.shape[:2], bool)
    if field.mean() < 0.05:
        return nothing
    hairless = cv2.medianBlur(cv2.morphologyEx(small, cv2.MORPH_CLOSE, disc(3)), 3)
    density = -np.log(hairless.astype(np.float32) + 4)

    inset = distance_from(np.pad(~field, 1, constant_values=True))[1:-1, 1:-1]
    excess = density - _skin_surface(density, field & (inset < 0.12 * side))
    darkness = excess.mean(axis=2)
    tint = np.linalg.norm(excess - darkness[..., None], axis=2)
    # A change of hue marks a lesion more surely than darkness, which shadows share, or paleness, which glare does.
    unlike_skin = np.hypot(np.maximum(darkness, -0.3 * darkness), 4.5 * tint)
    unlike_skin = cv2.GaussianBlur(unlike_skin, (0, 0), side / 160)

    # Lesions are photographed near the centre, and vignettes darken the edge.
    radius2 = np.square(_places(small.shape)).sum(axis=0)
    evidence = np.sqrt(unlike_skin * np.exp(-0.5 * radius2)) * field
    if np.percentile(unlike_skin[field], 99.5) < 0.06:
        return nothing
    levels = cv2.normalize(evidence, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    threshold, _ = cv2.threshold(levels[field], 0, 255, cv2.THRESH_OTSU)
    blobs = cv2.morphologyEx((levels > threshold * strictness).view(np.uint8), cv2.MORPH_OPEN, disc(3))
    lesion = main_blob(blobs)
    if not lesion.any():
        return nothing
    hull = cv2.fillConvexPoly(np.zeros_like(blobs), cv2.convexHull(cv2.findNonZero(lesion.view(np.uint8))), 1)
    return resize(grow(hull.view(bool), side / 100) & field, pixels.shape)


def _places(shape: tuple[int, ...]) -> np.ndarray:
    """Each pixel's row and column (2 × h × w), from −1 to 1."""
    return np.array(np.meshgrid(*(np.linspace(-1, 1, side, dtype=np.float32) for side in shape[:2]), indexing="ij"))


def main_blob(blobs: np.ndarray) -> np.ndarray:
    """The connected area with the most pixels near the centre, and any with nearly a third as much."""
    _, parts = cv2.connectedComponents(blobs)
    totals = np.bincount(parts.ravel(), np.exp(-3 * np.square(_places(blobs.shape)).sum(axis=0)).ravel())
    totals[0] = 0
    return (totals > 0.3 * totals.max())[parts]


def _skin_surface(density: np.ndarray, edge: np.ndarray) -> np.ndarray:
    """The skin's colour across the frame: a plane fitted to the edge, leaving out its darker outliers."""
    rows, columns = _places(edge.shape)
    basis = np.stack([np.ones_like(rows), rows, columns], axis=2)
    places, colours = sample(basis, edge, 600), sample(density, edge, 600)
    plane = np.zeros((3, 3), np.float32)
    plane[0] = np.percentile(colours, 15, axis=0)
    for _ in range(2):
        error = np.linalg.norm(colours - places @ plane, axis=1)
        typical = error <= np.percentile(error, 60)
        near = places[typical]
        # A small ridge keeps the plane level where the typical pixels lie along one side.
        ridge = np.diag([0, 0.01, 0.01]) * len(near)
        plane = np.linalg.solve(near.T @ near + ridge, near.T @ colours[typical]).astype(np.float32)
    return basis @ plane
