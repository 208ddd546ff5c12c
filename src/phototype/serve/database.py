"""SQLite, with a schema version. What a request was told is stored survives a kill or a power cut."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from phototype.errors import PhototypeError

Row = dict[str, Any]


class Database:
    def __init__(self, path: Path, migrations: Sequence[str]) -> None:
        """`migrations[n]` takes the schema from version n to n + 1."""
        self._lock = threading.RLock()
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        try:
            self._connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False, timeout=30)
            self._connection.row_factory = sqlite3.Row
            version = self.value("PRAGMA user_version")
            if version > len(migrations):
                raise PhototypeError(f"{path} has schema {version}, from a newer Phototype. Upgrade.")
            for setting in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", "secure_delete = ON"):
                self.run(f"PRAGMA {setting}")
            for number, script in enumerate(migrations[version:], version + 1):
                self._connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT;")
        except sqlite3.DatabaseError as error:
            raise PhototypeError(f"{path} can't be opened ({error}). Restore it, or choose another --state.") from error

    def run(self, statement: str, *values: Any) -> list[Row]:
        with self._lock:
            return [dict(row) for row in self._connection.execute(statement, values)]

    def one(self, statement: str, *values: Any) -> Row | None:
        return next(iter(self.run(statement, *values)), None)

    def value(self, statement: str, *values: Any) -> Any:
        row = self.one(statement, *values)
        return next(iter(row.values())) if row else None

    def insert(self, table: str, **columns: Any) -> int:
        """Add a row, and return its rowid. The names come from our code, never from a request."""
        marks = ", ".join("?" * len(columns))
        return int(
            self.value(
                f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks}) RETURNING rowid", *columns.values()
            )
        )

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock, self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield

    def scrub(self) -> None:
        """Empty the write-ahead log, which still holds what was just deleted."""
        self.run("PRAGMA wal_checkpoint(TRUNCATE)")
