"""Which images an epoch shows."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from phototype.data.manifest import is_variant, origin, recorded_phototypes
from phototype.ranks import Rank

# Six phototypes, the 15 bands between two of them, and none.
TONE_CODES = 22


def recorded_tones(rows: pd.DataFrame) -> np.ndarray:
    """A number for each row's recorded phototype or band, with one more for all the rest."""
    return pd.factorize(recorded_phototypes(rows), sort=True)[0]


class EpochDraw:
    """One version of each photograph, with the same mix of tones in every class.

    Variants fail more often in some classes. If the others kept all theirs, tone would predict the label.
    So each tone is drawn only as often as the class with the fewest of it can match.
    """

    def __init__(self, rows: pd.DataFrame, targets: np.ndarray, variant_share: float, balance: str) -> None:
        """`rows` holds no failed variants."""
        photographs, _ = pd.factorize(origin(rows))
        tones, names = pd.factorize(pd.concat([pd.Series([""]), rows["phototype"].where(is_variant(rows), "")]))
        # Photograph × tone → row, or −1. Tone 0 is the original.
        self._versions = np.full((photographs.max() + 1, len(names)), -1)
        self._versions[photographs, tones[1:]] = np.arange(len(rows))
        self.targets = targets[self._versions.max(axis=1)]
        self._members = [np.flatnonzero(self.targets == target) for target in np.unique(self.targets)]
        self._equal_classes, self._weights = balance == "sample", None
        if balance == "phototype":
            cells = pd.Series(self.targets * TONE_CODES + recorded_tones(rows)[self._stand_ins(0)])
            self._weights = 1 / cells.map(cells.value_counts()).to_numpy() / cells.nunique()

        self._chances = np.zeros((len(self._versions), len(names) - 1))
        available = np.array([(self._versions[members, 1:] >= 0).mean(axis=0) for members in self._members])
        for members, share in zip(self._members, available, strict=True):
            self._chances[members] = variant_share / max(1, len(names) - 1) * available.min(axis=0) / share.clip(1e-9)

    def __len__(self) -> int:
        return min(map(len, self._members)) * len(self._members) if self._equal_classes else len(self._versions)

    def _stand_ins(self, luck: np.ndarray | float) -> np.ndarray:
        """The row of each photograph's original or, where it has none, of its luckiest variant."""
        preference = (self._versions >= 0) * (1.0 + luck)
        preference[:, 0] *= 2
        return self._versions[np.arange(len(preference)), preference.argmax(axis=1)]

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """The rows of one epoch, shuffled."""
        count = len(self._versions)
        tones = (1 + (rng.random((count, 1)) >= self._chances.cumsum(axis=1)).sum(axis=1)) % self._versions.shape[1]
        rows = self._versions[np.arange(count), tones]
        rows = np.where(rows >= 0, rows, self._stand_ins(rng.random(self._versions.shape)))
        if self._weights is not None:
            rows = rng.choice(rows, count, p=self._weights)
        if self._equal_classes:
            each = len(self) // len(self._members)
            rows = rows[np.concatenate([rng.choice(members, each, replace=False) for members in self._members])]
        return rng.permutation(rows)


class Batches:
    """This rank's batches, as (rows, seed). They depend only on the seed and the epoch, not on the workers."""

    def __init__(
        self, draw: EpochDraw, batch_size: int, seed: int, rank: Rank, start: tuple[int, int] = (0, 0)
    ) -> None:
        """`start` is the epoch to begin with, and how many of its batches are done."""
        self._draw, self._batch_size, self._seed, self._rank = draw, batch_size, seed, rank
        self._start, self._epoch = start, start[0]

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return -(-len(self._draw) // (self._batch_size * self._rank.count))

    def __iter__(self) -> Iterator[tuple[np.ndarray, int]]:
        rng = np.random.default_rng([self._seed, self._epoch])
        # The last batch is filled by wrapping round, so that every step has one shape.
        batches = np.resize(self._draw.draw(rng), (len(self), self._rank.count, self._batch_size))
        seeds = rng.integers(2**31, size=batches.shape[:2])
        done = self._start[1] if self._epoch == self._start[0] else 0
        return zip(batches[done:, self._rank.index], seeds[done:, self._rank.index].tolist(), strict=True)
