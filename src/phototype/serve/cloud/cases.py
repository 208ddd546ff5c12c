"""The cases that edge nodes have sent, and what clinicians made of them."""

import io
import json
import time
from collections.abc import Iterator

from fastapi import HTTPException

from phototype.errors import PhototypeError
from phototype.images import read_image
from phototype.serve.accounts import Account
from phototype.serve.database import Database, Row
from phototype.serve.limits import MAX_PIXELS
from phototype.serve.messages import CaseMessage, Reply
from phototype.skin.phototypes import tone_order

# A case teaches only with its owner's leave, and only if it passed the filter or a clinician labelled it.
_TEACHES = "shared AND (kept OR labels != '{}')"
_ANSWERED_BY = "EXISTS (SELECT 1 FROM json_each(answers) WHERE value ->> 'model' = ?)"
PAGE = 100


class Cases:
    def __init__(self, database: Database) -> None:
        self._database = database

    def receive(self, node: Account, case_id: str, message: CaseMessage, photo: bytes | None) -> None:
        """Store a case, or its later revision. A repeated or overtaken message changes nothing."""
        if photo:
            read_image(io.BytesIO(photo), max_pixels=MAX_PIXELS)
        with self._database.transaction():
            if self._database.value("SELECT 1 FROM deleted WHERE id = ? AND node = ?", case_id, node.id):
                return
            known = self._database.one("SELECT node, revision FROM cases WHERE id = ?", case_id)
            if known and known["node"] != node.id:
                raise PhototypeError("That id belongs to another node's case.")
            if known and message.revision > known["revision"]:
                changes = (message.revision, message.asked, message.rating, case_id)
                self._database.run("UPDATE cases SET revision = ?, asked = ?, rating = ? WHERE id = ?", *changes)
            elif not known:
                if not photo:
                    raise HTTPException(409, "This case is new here, so it needs its photo.")
                columns = message.model_dump()
                self._database.insert(
                    "cases",
                    **columns | {"answers": json.dumps(columns["answers"])},
                    id=case_id,
                    node=node.id,
                    changed=time.time(),
                )
                self._database.insert("photos", id=case_id, jpeg=photo)

    def delete(self, node: Account, case_id: str) -> bool:
        with self._database.transaction():
            self._database.run("INSERT OR IGNORE INTO deleted VALUES (?, ?)", case_id, node.id)
            gone = self._database.run("DELETE FROM cases WHERE id = ? AND node = ? RETURNING id", case_id, node.id)
        self._database.scrub()
        return bool(gone)

    def queue(self, reviewed: bool = False, page: int = 0) -> list[Row]:
        """Cases awaiting review: those whose owner asked, then the rest, each with the most uncertain first."""
        which, order = ("NOT", "changed DESC") if reviewed else ("IS", "asked DESC, entropy DESC")
        return list(
            map(
                _parsed,
                self._database.run(
                    f"SELECT * FROM cases WHERE labels {which} NULL ORDER BY {order} LIMIT ? OFFSET ?",
                    PAGE,
                    PAGE * page,
                ),
            )
        )

    def case(self, case_id: str) -> Row:
        """A case with its archive: every review of it, and the same person's other cases."""
        found = self._database.one("SELECT * FROM cases WHERE id = ?", case_id)
        if not found:
            raise HTTPException(404, "There is no such case. Its owner may have deleted it.")
        reviews = self._database.run(
            "SELECT clinician, at, labels, text FROM reviews WHERE id = ? ORDER BY sequence", case_id
        )
        others = self._database.run(
            "SELECT * FROM cases WHERE person = ? AND id != ? ORDER BY created DESC LIMIT ?",
            found["person"],
            case_id,
            PAGE,
        )
        return _parsed(found) | {"reviews": list(map(_parsed, reviews)), "others": list(map(_parsed, others))}

    def photo(self, case_id: str) -> bytes:
        return bytes(self._database.value("SELECT jpeg FROM photos WHERE id = ?", case_id) or b"")

    def review(self, clinician: Account, case_id: str, labels: dict[str, str], text: str) -> None:
        """`labels` maps a model to the true class. A model that it leaves out won't learn from this case."""
        with self._database.transaction():
            classes = {answer["model"]: answer["probabilities"] for answer in self.case(case_id)["answers"]}
            if wrong := [
                f"{label} for {model}" for model, label in labels.items() if label not in classes.get(model, ())
            ]:
                raise PhototypeError(f"There is no class {wrong[0]}.")
            self._database.run(
                "UPDATE cases SET labels = ?, changed = ? WHERE id = ?", json.dumps(labels), time.time(), case_id
            )
            self._database.insert(
                "reviews", id=case_id, clinician=clinician.name, at=time.time(), labels=json.dumps(labels), text=text
            )

    def replies(self, node: Account, after: int) -> list[Reply]:
        rows = self._database.run(
            "SELECT sequence, id AS 'case', reviews.labels, text FROM reviews JOIN cases USING (id) "
            "WHERE node = ? AND sequence > ? ORDER BY sequence LIMIT ?",
            *(node.id, after, PAGE),
        )
        return [Reply(**_parsed(row)) for row in rows]

    def lessons(self, model: str) -> Iterator[Row]:
        """The cases that `model` may learn from, each with its `label`: a clinician's, else the likeliest class."""
        for case in map(_parsed, self._database.run(f"SELECT * FROM cases WHERE {_TEACHES} AND {_ANSWERED_BY}", model)):
            chances = next(answer["probabilities"] for answer in case["answers"] if answer["model"] == model)
            if label := max(chances, key=chances.get) if case["labels"] is None else case["labels"].get(model):
                yield case | {"label": label}

    def new_lessons(self, model: str, since: float) -> int:
        return int(
            self._database.value(
                f"SELECT count() FROM cases WHERE changed > ? AND {_TEACHES} AND {_ANSWERED_BY}", since, model
            )
        )

    def by_phototype(self) -> list[Row]:
        """The size of each phototype's data set, and of its queue."""
        rows = self._database.run(
            "SELECT phototype, count() AS cases, sum(labels IS NULL) AS waiting, avg(rating) AS rating, "
            "total(shared AND labels != '{}') AS labelled, "
            "sum(kept AND labels IS NULL) AS pseudo_labelled FROM cases GROUP BY 1"
        )
        return sorted(rows, key=lambda row: tone_order(row["phototype"]))


def _parsed(row: Row) -> Row:
    return row | {name: json.loads(row[name]) for name in ("answers", "labels") if row.get(name)}
