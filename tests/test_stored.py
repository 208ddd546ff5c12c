"""What a release wrote must keep opening. `stored/N` is a sample of format N, from drawn lesions: never rewrite it."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from phototype.audit import AuditSettings, audit
from phototype.data import read_manifest
from phototype.serve import ServeSettings
from phototype.serve.cloud.hub import Cloud
from phototype.serve.edge.node import EdgeNode
from phototype.workflows import predict

pytestmark = pytest.mark.parametrize(
    "stored", sorted(Path(__file__).with_name("stored").iterdir()), ids=lambda path: path.name
)


def test_the_bundle_still_gives_its_predictions_for_the_manifest(stored):
    before, now = read_manifest(stored / "predictions.csv"), predict(stored / "model", stored / "manifest.csv").table
    assert now["p_malignant"].tolist() == pytest.approx(before["p_malignant"].astype(float).tolist(), abs=0.02)
    assert audit(stored / "predictions.csv", settings=AuditSettings(include_seen=True))["overall"]["all"]["n"] == 8


def test_both_databases_open_whole(stored, tmp_path):
    for role in ("edge", "cloud"):
        (tmp_path / role).mkdir()
        with closing(sqlite3.connect(tmp_path / role / f"{role}.sqlite")) as database:
            database.executescript((stored / f"{role}.sql").read_text())
    node, cloud = EdgeNode(ServeSettings(state=tmp_path)), Cloud(ServeSettings(state=tmp_path))
    user = node.accounts.holder(node.accounts.sign_in("ann", "a long password", "user"), "user")
    (case,) = node.history(user)
    assert (case["health"], case["reply"]["text"]) == ("itchy", "Seen")
    assert cloud.cases.case(case["id"])["reviews"][0]["clinician"] == "dr"
    assert cloud.cases.photo(case["id"]) == node.photo(user, case["id"]) != b""
