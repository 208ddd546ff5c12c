"""An edge node's cases. Each change and its place in the outbox are stored in one transaction."""

import hashlib
import json
import secrets
import time
from typing import IO, Any

from fastapi import HTTPException
from pydantic import BaseModel, Field

from phototype.errors import PhototypeError
from phototype.images import encode_image, read_image, shrink_to
from phototype.progress import log
from phototype.serve import accounts
from phototype.serve.accounts import Account, Accounts
from phototype.serve.database import Database, Row
from phototype.serve.edge import selection
from phototype.serve.edge.face import Advice
from phototype.serve.edge.models import Models
from phototype.serve.limits import MAX_PIXELS
from phototype.serve.messages import FilterCount, Kind, Note, Phototype
from phototype.serve.settings import ServeSettings
from phototype.serve.shelf import Shelf, name_bundles
from phototype.skin.phototypes import tone_order

PHOTO_SIDE = 640
DISCLAIMER = (
    "This is not a diagnosis. It comes from research software. If something on your skin worries you, see a clinician."
)

MIGRATIONS = [
    accounts.SCHEMA
    + """
    CREATE TABLE cases (
        id TEXT PRIMARY KEY, person TEXT NOT NULL REFERENCES accounts, created REAL, kind TEXT, phototype TEXT,
        health TEXT, environment TEXT, shared INT, kept INT, asked INT, entropy REAL, report TEXT,
        reply TEXT, rating INT, revision INT DEFAULT 1, delivered INT DEFAULT 0);
    CREATE INDEX cases_by_person ON cases (person, created);
    CREATE INDEX shared_cases ON cases (kind, phototype, created) WHERE shared;
    CREATE TABLE photos (id TEXT PRIMARY KEY REFERENCES cases ON DELETE CASCADE, jpeg BLOB);
    -- A row with no case is a deletion.
    CREATE TABLE outbox (id TEXT PRIMARY KEY, refused TEXT);
    CREATE TABLE sent (at REAL, bytes INT);
    CREATE TABLE models (name TEXT PRIMARY KEY, version TEXT, digest TEXT);
    CREATE TABLE progress (replies_after INT, bytes_sent INT);
    INSERT INTO progress VALUES (0, 0)
    """
]


class Submission(BaseModel):
    kind: Kind | None = None
    phototype: Phototype = "unknown"
    health: Note = ""
    environment: Note = ""
    share: bool = False
    ask_clinician: bool = False
    key: str = Field(default="", max_length=128)
    """Sending the same key again gives the same case, so a client can safely retry."""


class EdgeNode:
    def __init__(self, settings: ServeSettings) -> None:
        self.settings, folder = settings, settings.state / "edge"
        self.database = Database(folder / "edge.sqlite", MIGRATIONS)
        self.accounts = Accounts(self.database)
        self.models = Models(self.database, Shelf(folder / "models"), Advice(settings.advice))
        for name, bundle in name_bundles(settings.model).items():
            # What the cloud has published since outranks the bundle that the node was first given.
            if not (
                settings.cloud
                and self.database.value("SELECT 1 FROM models WHERE name = ? AND version != 'local'", name)
            ):
                self.models.swap(name, "local", self.models.shelf.put_bundle(bundle))
        for saved in self.database.run("SELECT * FROM models") if settings.cloud else ():
            try:
                if saved["name"] not in self.models.serving:
                    self.models.swap(**saved)
            except PhototypeError as error:
                log.warning(f"{error} It will be fetched again.")

    def submit(self, user: Account, photo: IO[bytes], form: Submission) -> Row:
        case_id = (
            hashlib.sha256(f"{user.id} {form.key}".encode()).hexdigest()[:32] if form.key else secrets.token_hex(16)
        )
        kinds = self.models.kinds()
        if not kinds:
            raise HTTPException(503, "This node has no model yet. Try again soon.")
        if (kind := form.kind or (kinds[0] if len(kinds) == 1 else None)) not in kinds or not kind:
            raise PhototypeError(f"Say what the photo shows: kind should be {' or '.join(kinds)}.")
        started = time.perf_counter()
        pixels = shrink_to(read_image(photo, at_least=PHOTO_SIDE * 3 // 4, max_pixels=MAX_PIXELS), PHOTO_SIDE)
        decoding = 1000 * (time.perf_counter() - started)
        pixels, report = self.models.examine(pixels, kind, form.phototype)
        report["computation_ms"] = round(decoding + report.pop("models_ms"), 1)
        entropy = sum(answer["entropy"] for answer in report["answers"]) / len(report["answers"])
        # Encoded afresh from the pixels, so the place, time and camera of the original are gone.
        jpeg = encode_image(pixels, quality=90)
        with self.database.transaction():
            if not self.database.value("SELECT 1 FROM cases WHERE id = ?", case_id):
                kept = form.share and entropy < self._threshold(kind, form.phototype)
                stated = form.model_dump(include={"phototype", "health", "environment"})
                found = {"kind": kind, "kept": kept, "entropy": entropy, "report": json.dumps(report)}
                choices = {"shared": form.share, "asked": form.ask_clinician}
                self.database.insert(
                    "cases", id=case_id, person=user.id, created=time.time(), **stated, **found, **choices
                )
                self.database.insert("photos", id=case_id, jpeg=jpeg)
                self._queue(case_id)
        return self.case(user, case_id)

    def _threshold(self, kind: str, phototype: str) -> float:
        latest = self.database.run(
            "SELECT entropy FROM cases WHERE shared AND kind = ? AND phototype = ? ORDER BY created DESC LIMIT ?",
            *(kind, phototype, selection.WINDOW),
        )
        return selection.threshold([row["entropy"] for row in latest], self.settings.keep_share)

    def _queue(self, case_id: str) -> None:
        """Only a case that is kept for learning or meant for a clinician ever leaves the node."""
        self.database.run("REPLACE INTO outbox (id) SELECT id FROM cases WHERE id = ? AND (kept OR asked)", case_id)

    def case(self, user: Account, case_id: str) -> Row:
        # Another user's case looks just like one that does not exist.
        if found := self.database.one("SELECT * FROM cases WHERE id = ? AND person = ?", case_id, user.id):
            return _as_shown(found)
        raise HTTPException(404, "There is no such case.")

    def history(self, user: Account, most: int = 200) -> list[Row]:
        rows = self.database.run("SELECT * FROM cases WHERE person = ? ORDER BY created DESC LIMIT ?", user.id, most)
        return list(map(_as_shown, rows))

    def photo(self, user: Account, case_id: str) -> bytes:
        return bytes(self.database.value("SELECT jpeg FROM photos WHERE id = ?", self.case(user, case_id)["id"]))

    def ask_clinician(self, user: Account, case_id: str) -> None:
        with self.database.transaction():
            self.case(user, case_id)
            self.database.run("UPDATE cases SET asked = 1, revision = revision + 1 WHERE id = ?", case_id)
            self._queue(case_id)

    def rate(self, user: Account, case_id: str, rating: int) -> None:
        with self.database.transaction():
            if not self.case(user, case_id)["reply"]:
                raise PhototypeError("There is no reply to rate yet.")
            self.database.run("UPDATE cases SET rating = ?, revision = revision + 1 WHERE id = ?", rating, case_id)
            self._queue(case_id)

    def delete(self, user: Account, case_id: str | None = None) -> None:
        """Delete one case, or else the account with all its cases: here at once, and in the cloud at the next sync."""
        with self.database.transaction():
            mine = ("person = ? AND id = coalesce(?, id)", user.id, case_id and self.case(user, case_id)["id"])
            self.database.run(
                f"REPLACE INTO outbox (id) SELECT id FROM cases WHERE (kept OR asked) AND {mine[0]}", *mine[1:]
            )
            self.database.run(f"DELETE FROM cases WHERE {mine[0]}", *mine[1:])
            if case_id is None:
                self.database.run("DELETE FROM accounts WHERE id = ?", user.id)
        self.database.scrub()

    def filter_counts(self) -> list[FilterCount]:
        rows = self.database.run(
            "SELECT kind, phototype, count() AS shared, sum(kept) AS kept FROM cases WHERE shared GROUP BY 1, 2"
        )
        rows.sort(key=lambda row: (row["kind"], tone_order(row["phototype"])))
        return [FilterCount(**row, threshold=self._threshold(row["kind"], row["phototype"])) for row in rows]


def _as_shown(row: Row) -> Row:
    shown: dict[str, Any] = {
        name: row[name] for name in ("id", "created", "kind", "phototype", "health", "environment", "entropy", "rating")
    }
    flags = {name: bool(row[name]) for name in ("shared", "kept", "asked", "delivered")}
    return (
        shown | flags | json.loads(row["report"]) | {"reply": json.loads(row["reply"] or "null"), "notice": DISCLAIMER}
    )
