"""Which shared photos are worth sending to learn from: those that the models are surest of."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

# How many of a phototype's latest photos set its threshold.
WINDOW = 200
# Above this the models are only guessing, whatever else they have seen.
_MAX_ENTROPY = 0.98


def entropy(probabilities: Sequence[float] | np.ndarray) -> float:
    """The AI-Skin paper's equation 1, divided by its largest value so that models can be compared."""
    return min(1.0, float(special.entr(probabilities).sum() / math.log(len(probabilities))))


def threshold(earlier: Sequence[float], keep_share: float) -> float:
    """The entropy under which a photo is kept, from the `earlier` ones of its own phototype.

    Models are less sure of dark skin, so one threshold for all would keep least of what they most need.
    """
    # A new photo is as likely to take any of the n + 1 places among them, so this keeps the share asked for.
    ranked = [*sorted(earlier[-WINDOW:]), _MAX_ENTROPY]
    return min(ranked[math.ceil(keep_share * len(ranked)) - 1], _MAX_ENTROPY)
