"""The edge node's pages and API."""

import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Form, Request, Response, UploadFile
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field, field_validator

from phototype.serve.accounts import Account
from phototype.serve.edge.node import PHOTO_SIDE, EdgeNode, Submission
from phototype.serve.edge.sync import Sync
from phototype.serve.limits import RateLimit
from phototype.serve.messages import Heartbeat
from phototype.serve.web import Site, go_to
from phototype.skin.phototypes import parse_phototype
from phototype.workflows.explanations import explain_photo


class Upload(Submission):
    photo: UploadFile

    @field_validator("phototype", mode="before")
    @classmethod
    def _in_any_spelling(cls, text: Any) -> Any:
        parsed = parse_phototype(str(text))
        return text if parsed is None else parsed or "unknown"


class Rating(BaseModel):
    rating: int = Field(ge=1, le=5)


UploadForm = Annotated[Upload, Form(media_type="multipart/form-data")]
Submit = Callable[[Account, Upload], dict[str, Any]]


def edge_app(node: EdgeNode, sync: Sync) -> FastAPI:
    site = Site("Phototype edge node", "user", node.accounts, node.settings)
    uploads = RateLimit(node.settings.uploads_per_minute, "photos")

    def submit(user: Account, form: Upload) -> dict[str, Any]:
        uploads.spend(user.id)
        return node.submit(user, form.photo.file, form)

    _add_api(site, node, sync, submit)
    _add_pages(site, node, sync, submit)
    return site.finish()


def _add_api(site: Site, node: EdgeNode, sync: Sync, submit: Submit) -> None:
    api, client = site.api, Depends(site.bearer("user"))

    @api.get("/health")
    def health() -> dict[str, Any]:
        """The version of each model being served. It needs no token."""
        return {"models": {name: serving.version for name, serving in node.models.serving.items()}}

    @api.post("/cases", status_code=201)
    def send_photo(form: UploadForm, user: Account = client) -> dict[str, Any]:
        """Examine a photo, and get its report."""
        return submit(user, form)

    @api.get("/cases")
    def history(user: Account = client) -> list[dict[str, Any]]:
        """Your latest cases, newest first."""
        return node.history(user)

    @api.get("/cases/{case_id}")
    def case(case_id: str, user: Account = client) -> dict[str, Any]:
        """One of your cases, with any reply."""
        return node.case(user, case_id)

    @api.post("/cases/{case_id}/clinician", status_code=204)
    def ask_clinician(case_id: str, user: Account = client) -> None:
        """Send a case to a clinician."""
        node.ask_clinician(user, case_id)

    @api.put("/cases/{case_id}/rating", status_code=204)
    def rate(case_id: str, body: Rating, user: Account = client) -> None:
        """Rate the clinician's reply."""
        node.rate(user, case_id, body.rating)

    @api.delete("/cases/{case_id}", status_code=204)
    def delete_case(case_id: str, user: Account = client) -> None:
        """Delete a case, here and in the cloud."""
        node.delete(user, case_id)

    @api.delete("/users/me", status_code=204)
    def delete_account(user: Account = client) -> None:
        """Delete your account and all your cases, here and in the cloud."""
        node.delete(user)

    @api.get("/status", dependencies=[client])
    def status() -> Heartbeat:
        """The outbox, and the share of each phototype's shared photos that is kept."""
        return sync.heartbeat()


def _add_pages(site: Site, node: EdgeNode, sync: Sync, submit: Submit) -> None:
    pages, visitor = site.pages, Depends(site.visitor)

    @pages.get("/", dependencies=[visitor])
    def upload_page(request: Request) -> Response:
        return site.page(request, "upload", kinds=node.models.kinds(), side=PHOTO_SIDE, key=secrets.token_hex(16))

    @pages.get("/upload.js")
    def script() -> Response:
        return FileResponse(Path(__file__).with_name("upload.js"), media_type="text/javascript")

    @pages.post("/cases")
    def send_photo(form: UploadForm, user: Account = visitor) -> Response:
        return go_to(f"/cases/{submit(user, form)['id']}")

    @pages.get("/cases/{case_id}")
    def report_page(request: Request, case_id: str, user: Account = visitor) -> Response:
        case, photo = node.case(user, case_id), node.photo(user, case_id)
        models = [serving.model for serving in node.models.serving.values() if serving.kind == case["kind"]]
        # The nearest cases are other people's, so only a clinician sees their images.
        return site.page(
            request, "report", case=case, photo=photo, views=explain_photo(models, photo, with_cases=False)
        )

    @pages.post("/cases/{case_id}/clinician")
    def ask_clinician(case_id: str, user: Account = visitor) -> Response:
        node.ask_clinician(user, case_id)
        return go_to(f"/cases/{case_id}")

    @pages.post("/cases/{case_id}/rating")
    def rate(case_id: str, form: Annotated[Rating, Form()], user: Account = visitor) -> Response:
        node.rate(user, case_id, form.rating)
        return go_to(f"/cases/{case_id}")

    @pages.post("/cases/{case_id}/delete")
    def delete_case(case_id: str, user: Account = visitor) -> Response:
        node.delete(user, case_id)
        return go_to("/history")

    @pages.get("/history")
    def history_page(request: Request, user: Account = visitor) -> Response:
        return site.page(request, "history", cases=node.history(user))

    @pages.post("/account/delete")
    def delete_account(user: Account = visitor) -> Response:
        node.delete(user)
        return go_to("/sign-in")

    @pages.get("/status", dependencies=[visitor])
    def status_page(request: Request) -> Response:
        return site.page(request, "node", node=sync.heartbeat())
