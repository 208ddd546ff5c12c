"""Bundles as the service keeps and sends them: one archive each, named by its hash."""

import hashlib
import io
import re
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from phototype.bundles import INFO_FILE, Bundle, find_bundle
from phototype.errors import PhototypeError
from phototype.files import sha256, write_file


def name_bundles(paths: Sequence[Path]) -> dict[str, Path]:
    """Name → bundle, each named after its run. A one-vs-rest run gives all of its models."""
    named: dict[str, Path] = {}
    for path in paths:
        for folder in sorted(found.parent for found in path.glob(f"*/model/{INFO_FILE}")) or [find_bundle(path)]:
            run = folder.resolve().parent if folder.resolve().name == "model" else folder.resolve()
            name = re.sub(r"[^\w.-]|^\W", "_", run.name)[:64]
            if named.setdefault(name, folder) != folder:
                raise PhototypeError(f"Two models would both be called '{name}'. Rename one's folder.")
    return named


class Shelf:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def path(self, digest: str) -> Path:
        return self._folder / f"{digest}.zip"

    def put_bundle(self, folder: Path) -> str:
        Bundle.load(folder)
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for file in (folder / INFO_FILE, *sorted(folder.glob("*.safetensors"))):
                # With no date, one bundle has one hash on every machine.
                archive.writestr(zipfile.ZipInfo(file.name), file.read_bytes())
        return self.put(buffer.getvalue())

    def put(self, archive: bytes) -> str:
        digest = hashlib.sha256(archive).hexdigest()
        write_file(self.path(digest), archive)
        return digest

    def holds(self, digest: str) -> bool:
        return self.path(digest).is_file() and sha256(self.path(digest)) == digest

    def open(self, digest: str) -> Bundle:
        if not self.holds(digest):
            raise PhototypeError(f"The model {self.path(digest)} is missing or damaged.")
        try:
            with tempfile.TemporaryDirectory(dir=self._folder) as folder, zipfile.ZipFile(self.path(digest)) as archive:
                archive.extractall(folder)
                return Bundle.load(folder)
        except zipfile.BadZipFile as error:
            raise PhototypeError(f"The model {self.path(digest)} is no archive.") from error
