"""The skin finder: how much of each pixel is skin, healthy or not, on any tone.

Colour alone mistakes pale skin for a sheet and a blue lesion for a drape. So a first logistic regression weighs each
pixel's colour against this photograph's own skin, and a second adds what lies between it and sure skin or backdrop.
"""

from dataclasses import dataclass

from phototype.skin.planes import (
    Planes,
    box_blur,
    channels,
    join,
    library,
    mix,
    resample,
    running_minimum,
    sigmoid,
    weighted_mean,
)

GRID = (56, 56)
# Keeps the noise of near-black pixels from counting as colour.
_BLACK = 0.006
_FAR = 1e3
# The layout feature that falls from 1 to 0 as more skin parts a pixel from the frame.
_ENCLOSURE = slice(6, 7)
# The colour feature that is positive where a pixel is lighter than the skin.
_LIGHTER = slice(3, 4)


@dataclass(frozen=True)
class FoundSkin:
    """The finder's answer, on `GRID`."""

    skin: Planes
    """From 0 to 1."""
    colours: Planes
    """Log linear RGB."""
    logits: Planes

    def healthy(self) -> Planes:
        """How likely each pixel is to be skin of the commonest colour: no rash, lesion or deep shadow."""
        red, green, blue = channels(self.colours)
        axes = join(5 * (red - green), 4 * (green - blue), 0.45 * (red + green + blue))
        sure = box_blur(self.skin) ** 8 + 1e-4
        # Disease is mostly redder or darker than the skin round it.
        away = axes - weighted_mean(axes, sure)
        weights = sure * sigmoid(2 * (away[:, 2:] - away[:, :1]))
        for _ in range(2):
            distance = ((axes - weighted_mean(axes, weights)) ** 2).sum(1, keepdims=True)
            weights = sure / (1 + distance * distance)
        return weights

    def doubt(self) -> Planes:
        """The area that might or might not be skin, over the skin's own (n × 1 × 1 × 1). Near black, none shows."""
        shows = sigmoid(2.5 * (self.colours.mean(1, keepdims=True) + 3))
        unsure = shows * library(shows).exp(-0.5 * self.logits**2)
        # A picture with hardly any skin is in doubt too.
        return (unsure.sum((2, 3), keepdims=True) + 10) / (self.skin.sum((2, 3), keepdims=True) + 1e-6)

    def matte(self, log_image: Planes) -> Planes:
        """`skin` at the size of `log_image`, with its edges where the photograph has them.

        Near an edge, a pixel is skin as far as its colour lies from that of the backdrop there towards the skin's.
        """
        skin, shape = self.skin, log_image.shape[2:]
        sure = join(skin**4, (1 - skin) ** 4)
        sums = box_blur(box_blur(join(sure, sure[:, :1] * self.colours, sure[:, 1:] * self.colours)))
        inside, outside = sums[:, 2:5] / (sums[:, :1] + 1e-6), sums[:, 5:] / (sums[:, 1:2] + 1e-6)
        step = inside - outside
        length = (step * step).sum(1, keepdims=True)
        # Where there is no edge, or no colour to tell its sides by, the coarse answer stands.
        trust = (40 * sums[:, :1] * sums[:, 1:2]).clip(0, 1) * length / (length + 0.02)
        slope = trust * step / (length + 1e-6)
        offset = (1 - trust) * skin - (slope * outside).sum(1, keepdims=True)
        line = resample(join(slope, offset), shape)
        return (1.5 * ((line[:, :3] * log_image).sum(1, keepdims=True) + line[:, 3:]) - 0.25).clip(0, 1)


def log_light(linear: Planes) -> Planes:
    """The logarithm of linear light, in which pigments add up."""
    return library(linear).log(linear + _BLACK)


def find_skin(linear: Planes, colour_weights: Planes, layout_weights: Planes) -> FoundSkin:
    """The skin of a batch in linear light. The weights (n × 1 × features) are those of each image's modality."""
    colours = log_light(resample(linear, GRID))
    features, steps, border = colour_features(colours)
    first = mix(colour_weights, features)
    layout = layout_features(first, steps, border)
    last = mix(layout_weights, layout)
    # What lies deep inside skin and is darker is a lesion, however little it looks like skin.
    last = last + 6 * (1 - 6 * layout[:, _ENCLOSURE]).clip(0) * (-3 * features[:, _LIGHTER]).clip(0, 1)
    return FoundSkin(sigmoid(2 * last), colours, last)


def colour_features(colours: Planes) -> tuple[Planes, list[Planes], Planes]:
    """Each pixel's features; its change of colour from the pixel above and to its left; and the frame's edge."""
    xp = library(colours)
    red, green, blue = channels(colours)
    axes = join(red - green, green - blue, (red + green + blue) / 3)
    redness, yellowness, lightness = channels(axes)
    ones = xp.ones_like(red)
    down, across = (abs(2 * (ones.cumsum(axis) - 0.5) / side - 1) for axis, side in zip((2, 3), GRID, strict=True))
    radius, edge = down * down + across * across, xp.maximum(down, across)

    # The photograph's own skin is the commonest warm colour near its centre.
    warm = sigmoid(14 * (redness - 0.12)) * sigmoid(8 * (redness + yellowness - 0.15))
    likely = (warm + 0.01) * sigmoid(3 * (lightness + 3.6)) * xp.exp(-1.5 * radius)
    away = axes - weighted_mean(axes, likely)
    spread = (away[:, :2] ** 2).sum(1, keepdims=True) / 0.1 + away[:, 2:] ** 2
    away = axes - weighted_mean(axes, likely / (1 + spread) ** 2)

    steps = []
    for axis in (2, 3):
        change = abs(axes - xp.roll(axes, 1, axis))
        steps.append((change[:, :1] + change[:, 1:2] + 0.6 * change[:, 2:]) * (ones.cumsum(axis) > 1))
    busy = box_blur(steps[0] + steps[1])
    # A letterbox or border has no change along a whole row or column.
    bar = xp.exp(-150 * xp.minimum(steps[0].mean(2, keepdims=True), steps[1].mean(3, keepdims=True)))
    grey = xp.exp(-25 * (abs(redness) + abs(yellowness)))
    bent = xp.tanh(join(away, 4 * away))
    redder = redness / ((redness - away[:, :1]).clip(0.05) + 0.1)
    features = join(
        *(ones, bent, abs(bent), warm, warm * bent[:, 2:3], redder.clip(-1, 1), redder.clip(0, 0.5)),
        *(redness.clip(-0.4, 0.1), redness.clip(0, 0.3), redness.clip(1.2, 3), yellowness.clip(-1.5, -0.1)),
        *(yellowness.clip(0.5, 2), (yellowness - redness).clip(0, 1), lightness.clip(-6, -3.3), lightness.clip(-0.5)),
        *(
            bar,
            grey,
            grey * xp.exp(-60 * busy),
            xp.exp(-60 * busy),
            xp.exp(-12 * busy),
            busy.clip(0, 1.5),
            radius,
            edge**6,
            radius * warm,
        ),
    )
    return features, steps, (edge > 1 - 2 / GRID[0]) * ones


def layout_features(logits: Planes, steps: list[Planes], border: Planes) -> Planes:
    """How many edges part a pixel from sure skin and from sure backdrop, and how much skin from the frame."""
    xp, skin = library(logits), sigmoid(logits)
    around, inside = box_blur(logits), _FAR * (1 - border)
    distances = join((5 - around).clip(0) / 4, inside + (around + 2.5).clip(0) / 4, inside)
    # A slow change of colour is shading or sheen, and costs nothing.
    costs = [join(edges, edges, 0.3 * skin) for step in steps for edges in [(step - 0.05).clip(0) + 0.004]]
    forwards = [cost.cumsum(axis) for axis, cost in zip((2, 3), costs, strict=True)]
    for axis in (2, 3, 2, 3):
        # The shortest paths along whole rows or columns at once, each way.
        travelled = forwards[axis - 2]
        distances = travelled + running_minimum(distances - travelled, axis)
        distances = xp.flip(running_minimum(xp.flip(distances + travelled, (axis,)), axis), (axis,)) - travelled
    near = xp.exp(-join(distances, 4 * distances))
    return join(xp.ones_like(skin), logits, around, skin, near, near[:, :1] * near[:, 1:2], near[:, 2:3] * (1 - skin))
