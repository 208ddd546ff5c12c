"""From source files to scored variant files. Threads decode, score and encode while the device optimises."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from phototype import __version__
from phototype.errors import UnreadableImageError
from phototype.files import write_file
from phototype.images import decode_own, encode_image
from phototype.progress import map_ahead
from phototype.stylize.canvas import Canvas
from phototype.stylize.scores import Scorer
from phototype.stylize.settings import StylizeSettings
from phototype.stylize.sources import Source

if TYPE_CHECKING:
    from phototype.stylize.gatys import Pending
    from phototype.stylize.styles import Styles


@dataclass(frozen=True)
class Task:
    """One source, and the variants of it to make."""

    image: str
    mask: str
    use_mask: bool
    name: str
    """The variants' file name, which no other source has."""
    stamp: str
    """Changes when the source or its mask does."""
    tones: tuple[str, ...]


@dataclass(frozen=True)
class _Prepared:
    task: Task
    source: Source
    scorer: Scorer
    starts: dict[str, np.ndarray]
    guide: np.ndarray | None


class Pipeline:
    def __init__(
        self,
        out: Path,
        settings: StylizeSettings,
        styles: "Styles | None",
        record: Callable[[dict[str, Any]], None],
    ) -> None:
        """With no `styles`, a variant is the pigment shift alone. `record` gets each finished variant."""
        self._out, self._settings, self._styles, self._record = out, settings, styles, record
        self._tones = settings.tones()
        self.errors: list[str] = []

    def run(self, tasks: Iterable[Task]) -> Iterator[int]:
        """Make the variants, yielding how many more are done."""
        # A source is read once for all its tones, so fewer threads keep up, and fewer photographs wait in memory.
        sources = filter(None, map_ahead(self._prepare, tasks, share=2 / (1 + len(self._tones))))
        if self._styles is None:
            return map_ahead(
                lambda job: self._finish(*job), ((one, tone) for one in sources for tone in one.task.tones)
            )
        ahead = 2 * self._styles.gatys.batch_size
        return map_ahead(lambda job: self._finish(*job), self._optimise(sources, self._styles), ahead)

    def _prepare(self, task: Task) -> _Prepared | None:
        try:
            source = Source.read(task.image, task.mask, use_mask=task.use_mask)
        except UnreadableImageError as error:
            self.errors.append(str(error))
            return None
        scorer = Scorer(source.pixels, source.scoring_regions(), self._settings.ssim_window)
        if self._styles is None:
            return _Prepared(task, source, scorer, {}, None)
        canvas, guide = source.canvas(self._settings)
        guided = self._settings.recipe == "guided"
        starts = {tone: source.shifted(self._tones[tone], canvas) if guided else canvas for tone in task.tones}
        return _Prepared(task, source, scorer, starts, guide)

    def _optimise(self, sources: Iterable[_Prepared], styles: "Styles") -> Iterator[tuple[_Prepared, str, "Pending"]]:
        waiting: dict[tuple[int, ...], list[tuple[_Prepared, str, Canvas]]] = defaultdict(list)

        def run(shape: tuple[int, ...]) -> Iterator[tuple[_Prepared, str, "Pending"]]:
            batch = waiting.pop(shape)
            for (prepared, tone, _), pending in zip(batch, styles.gatys.submit([job[2] for job in batch]), strict=True):
                yield prepared, tone, pending

        for prepared in sources:
            for tone, start in prepared.starts.items():
                assert prepared.guide is not None
                grams = styles.grams(tone, styles.choose(tone, Path(prepared.task.image).stem))
                waiting[start.shape].append((prepared, tone, Canvas(start, prepared.guide, grams)))
                if len(waiting[start.shape]) >= styles.gatys.batch_size:
                    yield from run(start.shape)
        for shape in list(waiting):
            yield from run(shape)

    def _finish(self, prepared: _Prepared, tone: str, pending: "Pending | None" = None) -> int:
        task, source, settings, target = prepared.task, prepared.source, self._settings, self._tones[tone]
        variant = shifted = source.shifted(target)
        if styled := pending and pending():
            if not (np.isfinite(styled.style_loss_ratio) and np.isfinite(styled.change).all()):
                self.errors.append(f"{task.image} at {tone}: the loss is not finite. Lower --learning-rate or --beta")
                return 1
            variant = source.add_change(shifted if settings.recipe == "guided" else source.pixels, styled.change)
        description = f"Synthetic image: restyled to skin tone {tone} by Phototype {__version__} ({settings.method})"
        content = encode_image(variant, settings.format, description=description)
        # Scores describe the file, compression and all.
        scores = prepared.scorer.score(decode_own(content), target, shifted if styled else None)
        file = f"images/{tone}/{task.name}.{'jpg' if settings.format == 'jpeg' else 'png'}"
        write_file(self._out / file, content)
        record = {"file": file, "name": task.name, "stamp": task.stamp, "phototype": tone, **asdict(scores)}
        self._record(record | ({"style_loss_ratio": styled.style_loss_ratio} if styled else {}))
        return 1
