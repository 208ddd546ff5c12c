"""An edge node's exchanges with the cloud. Any of them may be cut off and repeated with no harm."""

import json
import ssl
import time

import httpx

from phototype.errors import PhototypeError
from phototype.progress import log
from phototype.serve.database import Row
from phototype.serve.edge.node import EdgeNode
from phototype.serve.messages import CaseMessage, Heartbeat, News, Release

_BUDGET_SECONDS = 3600
_RETRY_MODEL_SECONDS = 60
_SENT_AT_ONCE = 200


class Sync:
    def __init__(self, node: EdgeNode, client: httpx.Client) -> None:
        self._node, self._client, self._database = node, client, node.database
        self._refused: dict[str, tuple[float, str]] = {}
        """Digest of a model that would not load → when, and why."""
        self.problem = ""

    @classmethod
    def over_http(cls, node: EdgeNode, token: str, context: ssl.SSLContext) -> "Sync":
        headers = {"Authorization": f"Bearer {token}"}
        return cls(
            node,
            httpx.Client(
                base_url=f"{node.settings.cloud}", headers=headers, verify=context, timeout=30, trust_env=False
            ),
        )

    def exchange(self) -> None:
        try:
            self._empty_outbox()
            self._take_news()
        except httpx.HTTPError as error:
            refused = isinstance(error, httpx.HTTPStatusError) and f"it answered {error.response.status_code}"
            problem = f"The cloud can't be reached ({refused or type(error).__name__}). Cases wait here."
            if problem != self.problem:
                log.warning(problem)
            self.problem = problem

    def heartbeat(self) -> Heartbeat:
        progress = self._database.run("SELECT * FROM progress")[0]
        return Heartbeat(
            **progress,
            waiting=self._database.value("SELECT count() FROM outbox"),
            versions={name: serving.version for name, serving in self._node.models.serving.items()},
            problem=self.problem or self._database.value("SELECT refused FROM outbox WHERE refused NOT NULL") or "",
            filter=self._node.filter_counts(),
        )

    def _empty_outbox(self) -> None:
        # Deletions go first, then people waiting for a clinician, then photos to learn from.
        waiting = self._database.run(
            "SELECT id FROM outbox LEFT JOIN cases USING (id) WHERE refused IS NULL "
            "ORDER BY created NOT NULL, asked DESC, created LIMIT ?",
            _SENT_AT_ONCE,
        )
        for case_id in (row["id"] for row in waiting):
            case = self._database.one("SELECT * FROM cases JOIN photos USING (id) WHERE id = ?", case_id)
            if case is None:
                self._client.delete(f"/api/cases/{case_id}").raise_for_status()
                self._database.run("DELETE FROM outbox WHERE id = ? AND id NOT IN (SELECT id FROM cases)", case_id)
            elif not self._send(case):
                return

    def _send(self, case: Row) -> bool:
        """False if the hour's budget has no room for it."""
        message = CaseMessage.model_validate(case | {"answers": json.loads(case["report"])["answers"]})
        parts = {"case": (None, message.model_dump_json().encode())} | (
            {} if case["delivered"] else {"photo": ("photo.jpg", case["jpeg"])}
        )
        request = self._client.build_request("PUT", f"/api/cases/{case['id']}", files=parts)
        size = int(request.headers["Content-Length"])
        if (
            self._database.value("SELECT total(bytes) FROM sent WHERE at > ?", time.time() - _BUDGET_SECONDS) + size
            > self._node.settings.bandwidth * 1e6
        ):
            return False
        response = self._client.send(request)
        with self._database.transaction():
            self._database.run("DELETE FROM sent WHERE at < ?", time.time() - _BUDGET_SECONDS)
            self._database.insert("sent", at=time.time(), bytes=size)
            self._database.run("UPDATE progress SET bytes_sent = bytes_sent + ?", size)
            if response.is_success:
                self._database.run("UPDATE cases SET delivered = 1 WHERE id = ?", case["id"])
                # If it changed or was deleted on the way, it stays in the outbox.
                unchanged = "SELECT id FROM cases WHERE id = ? AND revision = ?"
                self._database.run(f"DELETE FROM outbox WHERE id IN ({unchanged})", case["id"], case["revision"])
                return True
            if response.status_code == httpx.codes.CONFLICT:
                self._database.run("UPDATE cases SET delivered = 0 WHERE id = ?", case["id"])
                return True
            if response.status_code == httpx.codes.UNPROCESSABLE_ENTITY:
                # Set aside, so that one case can't hold up all behind it.
                refusal = f"The cloud refused a case: {response.text[:200]}"
                self._database.run(
                    "UPDATE outbox SET refused = ? WHERE id IN (SELECT id FROM cases WHERE id = ?)", refusal, case["id"]
                )
                return True
        response.raise_for_status()
        return False

    def _take_news(self) -> None:
        response = self._client.post("/api/sync", json=self.heartbeat().model_dump()).raise_for_status()
        news = News.model_validate_json(response.content)
        for reply in news.replies:
            with self._database.transaction():
                self._database.run(
                    "UPDATE cases SET reply = ? WHERE id = ?",
                    reply.model_dump_json(include={"labels", "text"}),
                    reply.case,
                )
                self._database.run("UPDATE progress SET replies_after = ?", reply.sequence)
        self.problem = " ".join(filter(None, map(self._adopt, news.releases)))

    def _adopt(self, release: Release) -> str:
        """Serve a release, or say why not."""
        models, version = self._node.models, str(release.version)
        serving = models.serving.get(release.name)
        if serving and (serving.digest, serving.version) == (release.digest, version):
            return ""
        when, why = self._refused.get(release.digest, (0, ""))
        if time.time() - when < _RETRY_MODEL_SECONDS:
            return why
        try:
            if not models.shelf.holds(release.digest):
                download = self._client.get(f"/api/models/{release.digest}").raise_for_status()
                if (digest := models.shelf.put(download.content)) != release.digest:
                    models.shelf.path(digest).unlink()
                    raise PhototypeError("It arrived damaged.")
            models.swap(release.name, version, release.digest)
        except Exception as error:  # Whatever is wrong with a new model, the old one must go on serving.
            why = f"{release.name} version {version} was refused: {error}"
            self._refused[release.digest] = (time.time(), why)
            log.warning(why)
            return why
        return ""
