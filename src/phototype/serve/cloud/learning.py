"""When to retrain, and what becomes of the result. One job runs at a time."""

import json
import secrets
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from phototype.data.manifest import write_manifest
from phototype.errors import PhototypeError
from phototype.files import write_file, write_json
from phototype.serve.cloud.cases import Cases
from phototype.serve.cloud.versions import Versions
from phototype.serve.database import Database, Row
from phototype.serve.settings import ServeSettings


@dataclass(frozen=True)
class _Job:
    id: int
    parent: Row
    folder: Path
    process: subprocess.Popen[bytes]


class Learning:
    def __init__(self, database: Database, cases: Cases, versions: Versions, settings: ServeSettings) -> None:
        self._database, self._cases, self._versions, self._settings = database, cases, versions, settings
        self._folder, self._lock = settings.state / "cloud" / "jobs", threading.RLock()
        self._job: _Job | None = None
        self._evaluated: set[str] = set()
        # A job that a kill cut short starts again, and its copies of photos go.
        shutil.rmtree(self._folder, ignore_errors=True)
        database.run("UPDATE jobs SET state = 'queued' WHERE state = 'running'")

    def request(self, name: str) -> None:
        """Queue a retraining of one model."""
        published = self._versions.published().get(name)
        if not self._settings.holdout:
            raise PhototypeError("There is no hold-out to judge a new version on. Start the cloud with --holdout.")
        if not published or published["kind"] != "network":
            raise PhototypeError(f"'{name}' is not a published network, so it can't be retrained.")
        if not any(self._cases.lessons(name)):
            raise PhototypeError(f"There are no shared cases for '{name}' to learn from yet.")
        self._queue(name, "retrain")

    def _queue(self, name: str, kind: str) -> None:
        with self._database.transaction():
            if not self._database.value(
                "SELECT 1 FROM jobs WHERE name = ? AND kind = ? AND state = 'queued'", name, kind
            ):
                self._database.insert("jobs", name=name, kind=kind, state="queued", note="")

    def jobs(self) -> list[Row]:
        return self._database.run("SELECT * FROM jobs ORDER BY id DESC LIMIT 20")

    def step(self) -> None:
        """Finish the running job if it has ended, or start the next."""
        with self._lock:
            if self._job and self._job.process.poll() is not None:
                self._finish(self._job)
            if self._job or not self._settings.holdout:
                return
            for name, version in self._versions.published().items():
                since = (
                    self._database.value("SELECT max(started) FROM jobs WHERE name = ? AND kind = 'retrain'", name) or 0
                )
                if not version["evaluated"] and version["digest"] not in self._evaluated:
                    self._evaluated.add(version["digest"])
                    self._queue(name, "evaluate")
                if (
                    version["kind"] == "network"
                    and self._cases.new_lessons(name, since) >= self._settings.retrain_after
                ):
                    self._queue(name, "retrain")
            if waiting := self._database.one("SELECT * FROM jobs WHERE state = 'queued' ORDER BY id"):
                self._start(waiting)

    def forget(self, case_id: str) -> None:
        """A deleted photo must not stay in a running job's files, nor reach its model, so that job starts again."""
        with self._lock:
            if self._job and (self._job.folder / "photos" / f"{case_id}.jpg").exists():
                self.stop()

    def stop(self) -> None:
        with self._lock:
            if job := self._job:
                job.process.kill()
                job.process.wait()
                self._close(job, "queued", "")

    def _start(self, row: Row) -> None:
        self._database.run("UPDATE jobs SET state = 'running', started = ? WHERE id = ?", time.time(), row["id"])
        folder, parent = (self._folder / secrets.token_hex(8)).resolve(), self._versions.published()[row["name"]]
        write_json(folder / "job.json", {"digest": parent["digest"], "settings": self._settings.plain()})
        if row["kind"] == "retrain":
            lessons = [
                {
                    "image": write_file(
                        folder / "photos" / f"{case['id']}.jpg", self._cases.photo(case["id"])
                    ).as_posix(),
                    **{"label": case["label"], "group": case["person"], "phototype": case["phototype"]},
                }
                for case in self._cases.lessons(row["name"])
            ]
            write_manifest(
                pd.DataFrame(lessons, columns=["image", "label", "group", "phototype"]), folder / "lessons.csv"
            )
        with (folder / "log.txt").open("wb") as output:
            command = [sys.executable, "-m", "phototype.serve.cloud.retraining", str(folder)]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=subprocess.STDOUT)
        self._job = _Job(row["id"], parent, folder, process)

    def _finish(self, job: _Job) -> None:
        name, saved = job.parent["name"], job.folder / "result.json"
        ending = (job.folder / "log.txt").read_text("utf-8", "replace")[-300:]
        result: Row = json.loads(saved.read_text("utf-8")) if saved.exists() else {"error": f"The job died. {ending}"}
        if "error" in result:
            return self._close(job, "failed", result["error"])
        if "comparison" not in result:
            self._versions.set_figures(name, job.parent["version"], result["figures"])
            return self._close(job, "done", "")
        comparison = result["comparison"] | {"against": job.parent["version"]}
        version = self._versions.add(name, job.folder / "candidate", "", result["figures"], comparison)
        # If a clinician changed the published version meanwhile, the comparison is with the wrong one.
        if comparison["safe"] and self._versions.published()[name]["version"] == job.parent["version"]:
            self._versions.publish(name, version, "Published by the hold-out's test")
        return self._close(job, "done", f"Made version {version}")

    def _close(self, job: _Job, state: str, note: str) -> None:
        self._database.run("UPDATE jobs SET state = ?, note = ? WHERE id = ?", state, note, job.id)
        shutil.rmtree(job.folder, ignore_errors=True)
        self._job = None
