"""The cloud's pages, for clinicians, and its API, for edge nodes and clinicians."""

from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, Form, HTTPException, Path, Query, Request, Response, UploadFile
from fastapi.responses import FileResponse
from pydantic import BaseModel, ValidationError
from starlette.datastructures import FormData

from phototype.errors import PhototypeError
from phototype.serve.accounts import Account
from phototype.serve.cloud.cases import PAGE
from phototype.serve.cloud.hub import Cloud
from phototype.serve.messages import CASE_ID, CaseMessage, Heartbeat, News, Note
from phototype.serve.web import Site, go_to
from phototype.workflows.explanations import explain_photo

CaseId = Annotated[str, Path(pattern=CASE_ID)]
Count = Annotated[int, Query(ge=0, le=10**6)]
Version = Annotated[int, Path(ge=1, le=10**6)]
Decision = Literal["publish", "reject"]


class Review(BaseModel):
    labels: dict[str, str]
    """Model → the true class."""
    reply: Note = ""


def cloud_app(cloud: Cloud) -> FastAPI:
    site = Site("Phototype cloud", "clinician", cloud.accounts, cloud.settings)
    _add_node_api(site, cloud)
    _add_clinician_api(site, cloud)
    _add_pages(site, cloud)
    return site.finish()


def _decide(cloud: Cloud, clinician: Account, name: str, version: int, decision: Decision) -> None:
    if decision == "publish":
        cloud.versions.publish(name, version, f"Published by {clinician.name}")
    else:
        cloud.versions.reject(name, version, f"Rejected by {clinician.name}")


def _add_node_api(site: Site, cloud: Cloud) -> None:
    api, edge = site.api, Depends(site.bearer("node"))

    @api.get("/health")
    def health() -> dict[str, Any]:
        """The published version of each model. It needs no token."""
        return {"models": {release.name: str(release.version) for release in cloud.versions.releases()}}

    @api.put("/cases/{case_id}", status_code=204)
    def receive(
        case_id: CaseId, case: Annotated[str, Form()], photo: UploadFile | None = None, node: Account = edge
    ) -> None:
        """Node: store a case, given as JSON. Repeating it changes nothing."""
        try:
            message = CaseMessage.model_validate_json(case)
        except ValidationError as error:
            raise PhototypeError(f"The case is malformed: {error.errors()[0]['loc']}.") from error
        cloud.cases.receive(node, case_id, message, photo.file.read() if photo else None)

    @api.delete("/cases/{case_id}", status_code=204)
    def delete(case_id: CaseId, node: Account = edge) -> None:
        """Node: delete one of its cases for good."""
        cloud.delete(node, case_id)

    @api.post("/sync")
    def sync(heartbeat: Heartbeat, node: Account = edge) -> News:
        """Node: report its state, and learn of published models and clinicians' replies."""
        return cloud.sync(node, heartbeat)

    @api.get("/models/{digest}", dependencies=[edge])
    def model(digest: str) -> Response:
        """Node: a published model's archive."""
        if (
            digest not in {release.digest for release in cloud.versions.releases()}
            or not cloud.versions.shelf.path(digest).is_file()
        ):
            raise HTTPException(404, "No published model has that hash.")
        return FileResponse(cloud.versions.shelf.path(digest))


def _add_clinician_api(site: Site, cloud: Cloud) -> None:
    api, client = site.api, Depends(site.bearer("clinician"))

    @api.get("/cases", dependencies=[client])
    def queue(reviewed: bool = False, page: Count = 0) -> list[dict[str, Any]]:
        """Clinician: the queue, or the reviewed cases, 100 a page."""
        return cloud.cases.queue(reviewed, page)

    @api.get("/cases/{case_id}", dependencies=[client])
    def case(case_id: CaseId) -> dict[str, Any]:
        """Clinician: a case with its archive."""
        return cloud.cases.case(case_id)

    @api.post("/cases/{case_id}/reviews", status_code=204)
    def review(case_id: CaseId, body: Review, clinician: Account = client) -> None:
        """Clinician: label a case and reply."""
        cloud.cases.review(clinician, case_id, body.labels, body.reply)

    @api.get("/status", dependencies=[client])
    def status() -> dict[str, Any]:
        """Clinician: nodes, queues, versions and accuracy by phototype."""
        return cloud.status()

    @api.post("/models/{name}/retrain", status_code=204, dependencies=[client])
    def retrain(name: str) -> None:
        """Clinician: queue a retraining."""
        cloud.learning.request(name)

    @api.post("/models/{name}/{version}/{decision}", status_code=204)
    def decide(name: str, version: Version, decision: Decision, clinician: Account = client) -> None:
        """Clinician: publish a version, which may be an earlier one, or reject it."""
        _decide(cloud, clinician, name, version, decision)


def _add_pages(site: Site, cloud: Cloud) -> None:
    pages, visitor = site.pages, Depends(site.visitor)

    @pages.get("/", dependencies=[visitor])
    def queue_page(request: Request, reviewed: bool = False, page: Count = 0) -> Response:
        cases = cloud.cases.queue(reviewed, page)
        return site.page(
            request, "queue", cases=cases, reviewed=reviewed, next_page=page + 1 if len(cases) == PAGE else 0
        )

    @pages.get("/cases/{case_id}", dependencies=[visitor])
    def case_page(request: Request, case_id: CaseId) -> Response:
        case, photo = cloud.cases.case(case_id), cloud.cases.photo(case_id)
        views = explain_photo(cloud.knn_models([answer["model"] for answer in case["answers"]]), photo, with_cases=True)
        return site.page(request, "review", case=case, photo=photo, views=views)

    async def posted(request: Request) -> FormData:
        return await request.form()

    @pages.post("/cases/{case_id}")
    def review(
        case_id: CaseId,
        form: Annotated[FormData, Depends(posted)],
        reply: Annotated[Note, Form()] = "",
        clinician: Account = visitor,
    ) -> Response:
        labels = {
            name.removeprefix("label:"): str(label)
            for name, label in form.items()
            if name.startswith("label:") and label
        }
        cloud.cases.review(clinician, case_id, labels, reply)
        return go_to("/")

    @pages.get("/status", dependencies=[visitor])
    def status_page(request: Request) -> Response:
        return site.page(request, "status", **cloud.status())

    @pages.post("/models/{name}/retrain", dependencies=[visitor])
    def retrain(name: str) -> Response:
        cloud.learning.request(name)
        return go_to("/status")

    @pages.post("/models/{name}/{version}/{decision}")
    def decide(name: str, version: Version, decision: Decision, clinician: Account = visitor) -> Response:
        _decide(cloud, clinician, name, version, decision)
        return go_to("/status")
