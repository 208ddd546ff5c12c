"""The rendering: take a photograph apart, change its skin's melanin, and photograph it again.

It works on batches in linear light, in NumPy or torch. Stored variants, training's augmentation and
`predict --restyle` all come from `take_apart` and `render`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

from phototype.skin.finder import GRID, FoundSkin, find_skin, log_light
from phototype.skin.planes import (
    Planes,
    box_blur,
    channels,
    join,
    library,
    mix,
    resample,
    weighted_mean,
)

# Name → the constants of each image's modality (n × rows × columns): see `looks.constants`.
Constants: TypeAlias = Mapping[str, Planes]

# Detail finer than the first grid is the skin's grain; what the second holds is shading.
_FINE_GRID, _COARSE_GRID = (2 * GRID[0], 2 * GRID[1]), (GRID[0] // 3, GRID[1] // 3)
# Highlights roll off above this.
_KNEE = 0.6
_ROUNDS_OF_AIMING = 3
_REDDEST_HEALTHY = 0.8
# Skin is only this dark in a short exposure, which dims its gloss too.
_UNDEREXPOSED = 0.055


@dataclass(frozen=True)
class Layers:
    """Photographs taken apart. Nothing here depends on the tone that they will be given."""

    linear: Planes
    matte: Planes
    """How much of each pixel takes melanin. Backdrops, teeth, scale and glare don't."""
    response: Planes
    """What a unit more melanin does to log light, beside changing its mean."""
    surface: Planes
    """The gloss that stands out with a unit more melanin."""
    grain: Planes
    """The finest detail of log brightness."""
    headroom: Planes
    """How far the brightest channel is from white."""
    healthy: Planes
    """How much each pixel counts towards the colour of the healthy skin."""
    exposure: Planes
    """How much more light the camera lets in for a unit more melanin (n × 1 × 1 × 1)."""

    def thinned(self, side: int) -> "Layers":
        """An even sample of the pixels, about `side` along each side."""
        down, across = (max(1, length // side) for length in self.linear.shape[2:])
        return Layers(**{name: planes[..., ::down, ::across] for name, planes in vars(self).items()})

    def restrained(self, share: float, matte: Planes) -> "Layers":
        """With only a `share` of all that a uniform layer of pigment over `matte` would not do."""
        matte = matte + share * (self.matte - matte)
        return replace(self, matte=matte, response=share * self.response, surface=share * self.surface)

    def skin_colour(self) -> Planes:
        """The healthy skin's colour (n × 3 × 1 × 1)."""
        sample = self.thinned(48)
        return _mean_colour(sample.linear, sample.healthy)

    def contrast(self) -> Planes:
        """The strength of the healthy skin's grain (n × 1 × 1 × 1)."""
        return weighted_mean(abs(self.grain), self.healthy)


def locate_skin(linear: Planes, constants: Constants) -> FoundSkin:
    """The skin finder, with each image's modality's constants."""
    return find_skin(linear, constants["colour"], constants["layout"])


def take_apart(linear: Planes, found: FoundSkin, constants: Constants, healthy: Planes | None = None) -> Layers:
    """`healthy` marks the healthy skin, at any size, where more is known of it than the finder sees."""
    xp, shape, light = library(linear), linear.shape[2:], log_light(linear)
    healthy = found.healthy() if healthy is None else healthy
    skin = weighted_mean(found.colours, resample(healthy, GRID))
    matte, healthy = found.matte(light), resample(healthy, shape)
    red, green, blue = channels(light - skin)
    brightness, yellowness = 0.3 * red + 0.5 * green + 0.2 * blue, green - blue
    # Blood takes out green and blue alike, and melanin takes blue most.
    blood = xp.tanh(1.5 * (red - green) - yellowness)

    # Dark lesions count for little in their surroundings, or each would get a pale halo.
    weights = matte * (1 + 0.7 * brightness).clip(0.03, 1) + 1e-3
    sums = resample(join(weights, weights * brightness, weights * blue), tuple(map(min, shape, _FINE_GRID)))
    fine, coarse = box_blur(sums[:, :2]), box_blur(box_blur(resample(sums, _COARSE_GRID)))
    near = resample(fine[:, 1:] / fine[:, :1], shape)
    shading, blue_around = channels(resample(coarse[:, 1:] / coarse[:, :1], shape))
    # Strong edges are limited, so that only grain and relief grow.
    grain, relief = xp.tanh(6 * (brightness - near)) / 6, xp.tanh(3 * (near - shading)) / 3
    # The smoother and flatter a photograph is, the more it lacks of dark skin's contrast.
    smoothness = 0.05 / (0.025 + weighted_mean(abs(grain), healthy))
    level = xp.tanh(brightness)
    flatness = 0.2 / (0.1 + weighted_mean(abs(level), healthy))
    parts = (
        level,
        abs(level),
        level * flatness,
        relief,
        grain,
        grain * smoothness,
        blood,
        abs(blood),
        xp.tanh(yellowness),
    )
    response = mix(constants["response"], join(*parts))

    # What the surface reflects is white, so it shows most in blue, of which skin gives back least.
    glint, sheen = (blue - blue_around).clip(0, 0.6), (blue + 0.2).clip(0, 1)
    glint, sheen = glint * glint / (glint + 0.1), sheen * sheen
    surface = mix(constants["surface"], join(glint, sheen, xp.exp(brightness.clip(-6, 0))))

    # Scale, teeth and glare have lost the skin's colour, and stand out from their surroundings towards white.
    lit, own = channels(light), channels(skin)
    colourful = (abs(lit[0] - lit[2]) + abs(lit[0] - lit[1])) / (abs(2 * own[0] - own[1] - own[2]) + 0.1)
    whiter = (blue - 0.7 * blue_around.clip(0)) / (-own[2]).clip(0.4, 1)
    white = (1.3 - 2.2 * colourful).clip(0, 1) * (1.8 * whiter - 0.6).clip(0, 1)
    headroom = 1 - xp.amax(linear, axis=1, keepdims=True)
    exposure = constants["exposure"][..., None]
    return Layers(linear, matte * (1 - white * white), response, surface, grain, headroom, healthy, exposure)


def guess_melanin(layers: Layers) -> Planes:
    """The melanin of skin whose tone nobody recorded (n × 1 × 1 × 1)."""
    red, green, blue = channels(layers.skin_colour())
    lightness = 116 * (0.213 * red + 0.715 * green + 0.072 * blue + 1e-4) ** (1 / 3) - 16
    # Lightness says as much about the camera as about the skin, so skin counts as light unless it is plainly dark.
    return 1.05 * ((62 - lightness) / 30).clip(0, 1) ** 1.5


def flushed(colour: Planes, skin: Planes, melanin: Planes, constants: Constants) -> Planes:
    """The target `colour`, as red as it must stay where the `skin` that was taken for healthy is itself a rash.

    Colours are in linear light (n × 3 × 1 × 1), and `melanin` is that of the target.
    """
    red, green, blue = channels(log_light(skin))
    excess = (red - 1.6 * green + 0.6 * blue - _REDDEST_HEALTHY).clip(0, 1.5)
    kept = constants["flush"][..., None] * excess / (1 + 1.2 * melanin.clip(0))
    return colour * library(colour).exp(join(0.3 * kept, -0.4 * kept, -0.2 * kept))


def render(layers: Layers, colour: Planes, melanin: Planes, contrast: Planes | None = None) -> Planes:
    """The photographs in linear light, with `melanin` more (n × 1 × 1 × 1) and healthy skin of `colour`.

    One unit of melanin is the step from types I–II to V–VI. `contrast` scales the skin's grain further.
    """
    dimmed = (colour[:, 1:2] / _UNDEREXPOSED).clip(0, 1)
    sample, aim = layers.thinned(48), log_light(colour)
    shift = aim - log_light(layers.skin_colour())
    for _ in range(_ROUNDS_OF_AIMING):
        found = _mean_colour(_photograph(sample, shift, melanin, dimmed, contrast), sample.healthy)
        # Gloss does not follow the shift, so each round overshoots a little. White skin can't be moved at all.
        shift = shift + (1.15 * (aim - log_light(found))).clip(-0.7, 0.7)
    return _photograph(layers, shift, melanin, dimmed, contrast)


def _photograph(layers: Layers, shift: Planes, melanin: Planes, gloss: Planes, contrast: Planes | None) -> Planes:
    xp, added = library(shift), melanin.clip(0)
    # Taking melanin away divides what adding it multiplies.
    light = melanin / (1 - melanin.clip(None, 0)) * layers.response
    light += shift
    if contrast is not None:
        light += (contrast - 1) * (1 + added) * layers.grain
    skin = layers.linear * xp.exp(light)
    skin += added * gloss * layers.surface
    skin = skin.clip(0, 2 - _KNEE)
    skin -= (skin - _KNEE).clip(0) ** 2 * (1 / (4 - 4 * _KNEE))
    # All three channels of a backdrop gain alike, so it keeps its colour.
    gain = xp.exp(added * layers.exposure)
    photograph = layers.linear * ((1 - layers.matte) / (1 - (1 - 1 / gain) * layers.headroom))
    photograph += layers.matte * skin
    return photograph


def _mean_colour(linear: Planes, weights: Planes) -> Planes:
    """A mean of cube roots, as a mean of L*a*b* is."""
    xp = library(linear)
    return weighted_mean(xp.exp(xp.log(linear + 1e-4) / 3), weights) ** 3 - 1e-4
