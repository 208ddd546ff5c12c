"""From source files to scored variant files. Threads decode, score and encode while the device optimises."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from phototype import __version__
from phototype.data.manifest import TARGET_COLUMNS
from phototype.errors import UnreadableImageError
from phototype.files import write_file
from phototype.images import decode_own, encode_image, read_image, read_image_and_mask
from phototype.progress import map_ahead
from phototype.skin.photograph import Photograph
from phototype.skin.restyler import Order, Restyler, Variant
from phototype.stylize.scores import Scorer
from phototype.stylize.settings import StylizeSettings


@dataclass(frozen=True)
class Task:
    """One source, and the variants of it to make."""

    image: str
    mask: str
    use_mask: bool
    """If not, the mask serves only to score."""
    modality: str
    phototype: str
    """The source's own, if it was recorded."""
    name: str
    """The variants' file name, which no other source has."""
    stamp: str
    """Changes when the source, its mask or what is known of it does."""
    tones: tuple[str, ...]


@dataclass(frozen=True)
class _Prepared(Order):
    task: Task
    scorer: Scorer


class Pipeline:
    """`record` gets each finished variant."""

    def __init__(
        self, out: Path, settings: StylizeSettings, restyler: Restyler, record: Callable[[dict[str, Any]], None]
    ) -> None:
        self._out, self._settings, self._restyler, self._record = out, settings, restyler, record
        self.errors: list[str] = []

    def run(self, tasks: Iterable[Task]) -> Iterator[int]:
        """Make the variants, yielding how many more are done."""
        # A source is read once for all its tones, so fewer threads keep up, and fewer photographs wait in memory.
        orders = filter(None, map_ahead(self._prepare, tasks, share=3 / (2 + len(self._settings.tones()))))
        return map_ahead(lambda job: self._finish(*job), self._restyler.restyle(orders), self._restyler.ahead)

    def _prepare(self, task: Task) -> _Prepared | None:
        try:
            pixels, lesion = read_image_and_mask(task.image, task.mask) if task.mask else (read_image(task.image), None)
        except UnreadableImageError as error:
            self.errors.append(str(error))
            return None
        looks = self._restyler.looks[task.modality].values()
        photograph = Photograph(pixels, task.modality, lesion if task.use_mask else None, task.phototype, looks)
        regions = photograph.regions if task.use_mask or lesion is None else photograph.regions_with(lesion)
        scorer = Scorer(photograph, regions, self._settings.ssim_window)
        return _Prepared(photograph, Path(task.image).stem, task.tones, task, scorer)

    def _finish(self, prepared: _Prepared, make: Callable[[], Variant]) -> int:
        task, settings, variant = prepared.task, self._settings, make()
        tone, ratio = variant.tone, variant.style_loss_ratio
        if ratio is not None and not math.isfinite(ratio):
            self.errors.append(f"{task.image} at {tone}: the loss is not finite. Lower --learning-rate or --beta")
            return 1
        description = f"Synthetic image: restyled to skin tone {tone} by Phototype {__version__} ({settings.method})"
        content = encode_image(variant.pixels, settings.format, description=description)
        # Scores describe the file, compression and all.
        scores = prepared.scorer.score(decode_own(content), variant.target, None if ratio is None else variant.rendered)
        file = f"images/{tone}/{task.name}.{'jpg' if settings.format == 'jpeg' else 'png'}"
        write_file(self._out / file, content)
        record = {"file": file, "name": task.name, "stamp": task.stamp, "phototype": tone, **asdict(scores)}
        self._record(record | dict(zip(TARGET_COLUMNS, variant.target, strict=True)) | {"style_loss_ratio": ratio})
        return 1
