"""What a folder holds: its images, their masks, and its tables."""

import re
from pathlib import Path

import pandas as pd

from phototype import tables
from phototype.data.manifest import phototypes
from phototype.errors import PhototypeError, some_of
from phototype.images import find_images
from phototype.outputs import written_under
from phototype.progress import log

SPLIT_FOLDERS = ("train", "training", "val", "valid", "validation", "dev", "test", "testing")
_MASK_ENDING = re.compile(r"_(segmentation|mask)$", re.IGNORECASE)
_PHOTOTYPE_COLUMN = re.compile(r"^(dermatologist_)?fit[sz]patrick|^skin_tone$")
# Folders inside a class that are not patients.
_KIND = (
    r"(?i)(mild|moderate|severe|early|late|small|medium|large|light|dark|male|female|images?|photos?|originals?|raw|output"
    r"|aug\w*|clinical|dermoscop\w+|train\w*|val\w*|test\w*|batch|part|grade|stage|level|type|fst|fold)[ _-]*[\div]*"
)


def read_published(path: Path, *required: str) -> pd.DataFrame:
    """A data set's own table. Its other columns are in lower case with underscores, however it was saved since."""
    table = tables.read_table(path, required, keyed=True)
    if table.empty:
        raise PhototypeError(f"{path} has a header and no rows. Download it again.")
    with tables.errors_naming(path):
        return table.assign(**{name: phototypes(table[name]) for name in table if _PHOTOTYPE_COLUMN.search(name)})


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        files = find_images(root)
        # Phototype's own output may lie inside the folder that it was made from.
        own = tuple(f"{path.as_posix()}/" for path in written_under(root))
        files = [path for path in files if not f"{path.as_posix()}/".startswith(own)]
        self.images = [path for path in files if not _MASK_ENDING.search(path.stem)]
        self._masks: dict[str, list[Path]] = {}
        for path in files:
            if _MASK_ENDING.search(path.stem):
                self._masks.setdefault(_MASK_ENDING.sub("", path.stem).lower(), []).append(path)
        # HAM10000's table is published with no suffix, or as .tab.
        self.tables = [
            path
            for pattern in ("*", "*/*")
            for path in sorted(root.glob(pattern))
            if path.suffix.lower() in (*tables.SUFFIXES, ".tab", "") and path.is_file()
        ]

    def table_named(self, pattern: str) -> Path | None:
        return next((path for path in self.tables if re.fullmatch(pattern, path.stem.lower())), None)

    def columns(self, path: Path) -> set[str]:
        return set(tables.read_table(path, keyed=True).columns)

    def _mask_of(self, image: Path, name_is_unique: bool) -> str:
        masks = self._masks.get(image.stem.lower(), [])
        if not name_is_unique or len(masks) > 1:
            masks = [mask for mask in masks if mask.parent == image.parent]
        return masks[0].as_posix() if masks else ""

    def attach_images(self, table: pd.DataFrame) -> pd.DataFrame:
        """Replace `image_key`, a file name without its suffix, with paths. Rows with no file are left out."""
        by_name = {path.stem.lower(): path for path in reversed(self.images)}
        paths = table["image_key"].str.lower().map(by_name)
        absent = table.loc[paths.isna(), "image_key"].replace("", "(no name)")
        if len(absent) == len(table):
            raise PhototypeError(f"None of the images that {self.root}'s table lists is there: {some_of(absent, 3)}.")
        if len(absent):
            log.warning(
                f"{len(absent):,} of the {len(table):,} listed images are not in {self.root}: {some_of(absent, 3)}."
            )
        present = paths.dropna().tolist()
        return (
            table[paths.notna()]
            .drop(columns="image_key")
            .assign(
                image=[path.as_posix() for path in present],
                mask=[self._mask_of(path, True) for path in present],
            )
        )

    def by_subfolder(self) -> pd.DataFrame:
        """Read `[split/][class/[patient/]]image`."""
        names = pd.Series([path.stem.lower() for path in self.images])
        rows = []
        for path, repeated in zip(self.images, names.duplicated(keep=False), strict=True):
            folders = list(path.parts[len(self.root.parts) : -1])
            split = folders.pop(0) if folders and folders[0].lower() in SPLIT_FOLDERS else ""
            label, *inner = folders or [""]
            # A folder for a kind of image, such as dermoscopic, may lie between the class and the patient.
            patient = next((name for name in inner if not re.fullmatch(_KIND, name)), inner[0] if inner else "")
            rows.append((path.as_posix(), self._mask_of(path, not repeated), label, patient, split))
        table = pd.DataFrame(rows, columns=["image", "mask", "label", "group", "split"])
        table["label"] = table["label"].mask(table["label"].str.lower() == "images", "")
        return table if _are_patients(table) else table.assign(group="")


def _are_patients(table: pd.DataFrame) -> bool:
    """Whether the folders inside the classes are patients, and not kinds such as mild and severe."""
    folders = table.loc[table["group"] != "", ["label", "group"]].drop_duplicates()
    if folders["group"].nunique() >= 6:
        return True
    names = folders.loc[~folders["group"].str.fullmatch(_KIND), "group"]
    return bool(names.str.contains(r"\d").any() or (folders.loc[names.index, "label"].value_counts() >= 3).any())
