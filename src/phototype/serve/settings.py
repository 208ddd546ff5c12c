import ipaddress
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from phototype.settings import Settings

TOKEN_VARIABLE = "PHOTOTYPE_NODE_TOKEN"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class ServeSettings(Settings):
    model: tuple[Path, ...] = ()
    """Runs or bundles to serve. An edge node with none waits for the cloud's."""
    state: Path = Path("data/service")
    """Folder for the databases and the models."""
    host: str = "127.0.0.1"
    """Address to listen on."""
    port: int = Field(default=8000, ge=1, le=65534)
    """Port to listen on. With both roles, the cloud takes the next one."""
    certificate: Path | None = None
    """TLS certificate chain to serve with."""
    key: Path | None = None
    """Its private key."""
    allow_plain_http: bool = False
    """Allow HTTP without TLS beyond this machine."""
    cloud: str | None = None
    """Edge: the cloud's address. The node's token comes from PHOTOTYPE_NODE_TOKEN."""
    cloud_ca: Path | None = None
    """Edge: the certificate authority that signed the cloud's certificate, if it is a private one."""
    advice: Path | None = None
    """Edge: your own table of facial conditions, weights and advice."""
    keep_share: float = Field(default=0.5, gt=0, le=1)
    """Edge: the share of each phototype's shared photos, surest first, that is kept for learning."""
    bandwidth: float = Field(default=100, ge=1)
    """Edge: megabytes an hour that may go to the cloud."""
    sync_seconds: float = Field(default=2, gt=0)
    """Edge: time between exchanges with the cloud."""
    uploads_per_minute: int = Field(default=600, ge=1)
    """Edge: the most photos that one user may send."""
    data: Path | None = None
    """Cloud: the labelled DATA that every retraining starts from."""
    holdout: Path | None = None
    """Cloud: labelled DATA that no model trains on. Without it, nothing is retrained."""
    train_config: Path | None = None
    """Cloud: settings of `train` that override each model's own."""
    retrain_after: int = Field(default=50, ge=1)
    """Cloud: retrain once this many cases are new or relabelled."""

    @model_validator(mode="after")
    def _no_plain_http_unasked(self) -> Self:
        if bool(self.certificate) != bool(self.key):
            raise ValueError("TLS needs both --certificate and --key")
        cloud = urlsplit(self.cloud or "https://unused")
        if cloud.scheme not in ("http", "https") or not cloud.hostname:
            raise ValueError("--cloud should be an address such as https://cloud.example.org:8000")
        exposed = not (self.certificate or is_loopback(self.host)) or (
            cloud.scheme == "http" and not is_loopback(cloud.hostname)
        )
        if exposed and not self.allow_plain_http:
            raise ValueError(
                "photos and passwords would cross the network unencrypted. Use TLS (--certificate and --key, "
                "or an https --cloud), or pass --allow-plain-http"
            )
        return self
