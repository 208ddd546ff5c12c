"""What a job's folder has finished, kept so that a rerun or another rank can carry on."""

import json
import secrets
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import filelock

from phototype.errors import PhototypeError
from phototype.files import write_json
from phototype.ranks import Rank
from phototype.settings import refuse_other_settings

# Raised whenever the same settings come to give other pixels, so that one folder never holds both.
RENDERING = 2


class Journal:
    def __init__(self, out: Path, rank: Rank) -> None:
        self.out, self._folder, self._rank = out, out / ".journal", rank
        # A new file for each run, so that nothing is appended to a line that a kill cut short.
        self._log = self._folder / f"{rank.index}-{secrets.token_hex(4)}.jsonl"
        self._writing = threading.Lock()
        self.added = 0
        self.as_written = self._folder / "as-written.csv"
        """The manifest as the last run made it, before any edit."""

    def open(self, recipe: dict[str, Any]) -> None:
        """Begin this rank's work in a folder that it has claimed. `recipe` is all that decides a variant's pixels."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with self._shared():
            saved = self._folder / "recipe.json"
            if saved.exists() and any(self._folder.glob("*.jsonl")):
                before = json.loads(saved.read_text("utf-8"))
                if before.get("rendering", 1) != RENDERING:
                    raise PhototypeError(
                        f"{self.out} holds variants of another release's rendering, which look different. They still "
                        "train and audit, but new ones can't join them. Choose another --out; to keep their split, "
                        "give that folder as DATA."
                    )
                refuse_other_settings(self.out, before, recipe)
            write_json(saved, recipe)
            self._marker(self._rank.index).unlink(missing_ok=True)

    def add(self, record: dict[str, Any]) -> None:
        """Record a variant, once its file is in place."""
        with self._writing, self._log.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")
            self.added += 1

    def records(self) -> Iterator[dict[str, Any]]:
        """Every record whose file is still there, oldest first."""
        for path in sorted(self._folder.glob("*.jsonl"), key=lambda path: path.stat().st_mtime_ns):
            with path.open(encoding="utf-8") as file:
                for line in file:
                    with suppress(json.JSONDecodeError):
                        record = json.loads(line)
                        if (self.out / record["file"]).exists():
                            yield record

    def finish(self, errors: list[str]) -> list[str] | None:
        """Report this rank done. The last rank gets every rank's errors, and the others None.

        No rank waits for another, so this works under any launcher with no process group.
        """
        with self._shared():
            write_json(self._marker(self._rank.index), errors)
            markers = [self._marker(index) for index in range(self._rank.count)]
            if not all(marker.exists() for marker in markers):
                return None
            everyone = [error for marker in markers for error in json.loads(marker.read_text("utf-8"))]
            for marker in markers:
                marker.unlink()
            return everyone

    def _shared(self) -> filelock.BaseFileLock:
        return filelock.FileLock(self._folder / "shared.lock")

    def _marker(self, index: int) -> Path:
        return self._folder / f"finished-{index}-of-{self._rank.count}.json"
