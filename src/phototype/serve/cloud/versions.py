"""The versions of each model: which is published, and which wait for a clinician."""

import json
import time
from pathlib import Path
from typing import Any

from fastapi import HTTPException

from phototype.bundles import Bundle
from phototype.serve.database import Database, Row
from phototype.serve.messages import Release
from phototype.serve.shelf import Shelf


class Versions:
    def __init__(self, database: Database, shelf: Shelf) -> None:
        self._database, self.shelf = database, shelf

    def add_given(self, name: str, bundle: Path) -> None:
        """Publish a bundle from the command line, unless an earlier start did: a restart undoes no learning."""
        digest = self.shelf.put_bundle(bundle)
        if not self._database.value("SELECT 1 FROM versions WHERE name = ? AND digest = ?", name, digest):
            self.publish(name, self.add(name, bundle, ""), "Given at start-up")

    def add(self, name: str, folder: Path, note: str, figures: Any = None, comparison: Any = None) -> int:
        bundle, digest = Bundle.load(folder), self.shelf.put_bundle(folder)
        with self._database.transaction():
            version = 1 + self._database.value("SELECT count() FROM versions WHERE name = ?", name)
            facts = {"classes": bundle.task.classes, "figures": figures, "comparison": comparison}
            self._database.insert(
                "versions",
                **{"name": name, "version": version, "digest": digest, "kind": bundle.kind, "state": "waiting"},
                **{key: json.dumps(value) for key, value in facts.items() if value is not None},
                created=time.time(),
                note=note,
            )
        return int(version)

    def publish(self, name: str, version: int, note: str) -> None:
        """Make a version the one that nodes serve. Publishing an earlier one is a rollback."""
        with self._database.transaction():
            self._find(name, version)
            self._database.run("UPDATE versions SET state = 'retired' WHERE name = ? AND state = 'published'", name)
            self._database.run(
                "UPDATE versions SET state = 'published', note = ? WHERE name = ? AND version = ?", note, name, version
            )

    def reject(self, name: str, version: int, note: str) -> None:
        with self._database.transaction():
            if self._find(name, version)["state"] != "waiting":
                raise HTTPException(409, "Only a version that is waiting can be rejected.")
            self._database.run(
                "UPDATE versions SET state = 'rejected', note = ? WHERE name = ? AND version = ?", note, name, version
            )

    def set_figures(self, name: str, version: int, figures: Any) -> None:
        self._database.run(
            "UPDATE versions SET figures = ? WHERE name = ? AND version = ?", json.dumps(figures), name, version
        )

    def all(self) -> list[Row]:
        rows = self._database.run("SELECT * FROM versions ORDER BY name, version DESC")
        return [
            row | {key: json.loads(row[key] or "null") for key in ("classes", "figures", "comparison")} for row in rows
        ]

    def published(self) -> dict[str, Row]:
        rows = self._database.run(
            "SELECT name, version, digest, kind, figures NOT NULL AS evaluated FROM versions WHERE state = 'published'"
        )
        return {row["name"]: row for row in rows}

    def releases(self) -> list[Release]:
        return [Release.model_validate(row) for row in self.published().values()]

    def _find(self, name: str, version: int) -> Row:
        if found := self._database.one("SELECT state FROM versions WHERE name = ? AND version = ?", name, version):
            return found
        raise HTTPException(404, "There is no such version.")
