"""What makes a run the same run: its recipe, its weights, and its data by content."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from phototype.data.format1_splits import run_digest
from phototype.data.groups import content_hashes
from phototype.errors import PhototypeError
from phototype.files import write_json
from phototype.outputs import not_ours
from phototype.progress import log
from phototype.ranks import Rank
from phototype.settings import refuse_other_settings
from phototype.train.settings import TrainSettings

SPLIT_FORMAT = 2


def content_digest(table: pd.DataFrame) -> str:
    """A hash of the images' bytes, labels, sides and tones. It does not depend on where the files are."""
    listing = content_hashes(table["image"]).str.cat(table[["label", "split", "phototype"]], sep=",")
    return hashlib.sha256("\n".join(sorted(listing)).encode()).hexdigest()[:12]


def has_format1_split(records: Iterable[Path]) -> bool:
    """Whether any of these records of runs was begun under the split of format 1, which it then keeps."""
    return any(_read(path).get("split_format", 1) == 1 for path in records)


def _read(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_text("utf-8"))
    except ValueError:
        raise PhototypeError(f"{path} is damaged, so the run can't be resumed. Choose another --out.") from None


def begin_or_resume(out: Path, settings: TrainSettings, seen: pd.DataFrame, weights_hash: str | None) -> Path:
    """The checkpoint's path, after making sure that any checkpoint there is from this same run."""
    saved, checkpoint = out / "checkpoints" / "run.json", out / "checkpoints" / "last.ckpt"
    recipe = settings.fixed() | {"weights": weights_hash}
    data: dict[str, Any] = {"split_format": SPLIT_FORMAT, "content": content_digest(seen)}
    if checkpoint.exists() and saved.exists():
        before = _read(saved)
        refuse_other_settings(out, before, recipe)
        if has_format1_split([saved]):
            data |= {"split_format": 1, "data": run_digest(seen)}
        if any(before.get(name, value) != value for name, value in data.items()):
            raise PhototypeError(
                f"{out} holds a run on other data: the images' pixels, labels or sides are not those that it began "
                "with. Choose another --out, or delete that folder."
            )
        log.info(f"Resuming from {checkpoint}.")
    elif (out / "model").exists() or checkpoint.exists():
        raise not_ours(checkpoint if checkpoint.exists() else out / "model", "is of a run that can't be resumed")
    if Rank.from_environment().index == 0:
        write_json(saved, recipe | data)
        settings.save(out)
    return checkpoint
