"""What an edge node and the cloud say to each other."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

NAME = r"^\w[\w.-]{0,63}$"
CASE_ID = r"^[0-9a-f]{32}$"

Kind = Literal["face", "lesion"]
Phototype = Literal["I", "II", "III", "IV", "V", "VI", "unknown"]
Share = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]
Note = Annotated[str, Field(max_length=2000)]


class Answer(BaseModel):
    """One model's answer for one photo."""

    model: str
    version: str
    prediction: str
    probabilities: dict[str, Share] = Field(min_length=2)
    threshold: Share | None
    positive: str
    positive_score: Share | None
    entropy: Share
    """As a share of the most that it could be."""
    validated: bool
    """Whether the model was validated on real images of the stated phototype."""


class CaseMessage(BaseModel):
    """The whole state of a case, so that sending it twice does no harm."""

    revision: int
    person: str = Field(pattern=CASE_ID)
    created: float = Field(ge=0, le=2**33)
    kind: Kind
    phototype: Phototype
    health: Note
    environment: Note
    shared: bool
    kept: bool
    asked: bool
    rating: int | None = Field(ge=1, le=5)
    entropy: Share
    answers: list[Answer]


class FilterCount(BaseModel):
    kind: Kind
    phototype: Phototype
    shared: int
    kept: int
    threshold: Share


class Heartbeat(BaseModel):
    replies_after: int
    waiting: int
    bytes_sent: int
    versions: dict[str, str]
    problem: str
    filter: list[FilterCount]


class Release(BaseModel):
    name: str = Field(pattern=NAME)
    version: int
    digest: str = Field(pattern="^[0-9a-f]{64}$")
    """SHA-256 of the archive."""


class Reply(BaseModel):
    sequence: int
    case: str
    labels: dict[str, str]
    text: str


class News(BaseModel):
    releases: list[Release]
    replies: list[Reply]
