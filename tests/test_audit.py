import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fairlearn
from sklearn import metrics

from phototype.audit import AuditSettings, audit, compare
from phototype.errors import PhototypeError
from phototype.tables import write_table

CLASSES = ["bcc", "mel", "nv", "vasc"]


def random_predictions(seed=0, rows=900, skill=1.5):
    rng = np.random.default_rng(seed)
    truth = rng.choice(4, rows, p=[0.2, 0.2, 0.5, 0.1])
    chances = np.exp(rng.normal(size=(rows, 4)) + skill * np.eye(4)[truth])
    table = pd.DataFrame((chances / chances.sum(1, keepdims=True)).round(2), columns=[f"p_{name}" for name in CLASSES])
    return table.assign(
        image=[f"{n}.jpg" for n in range(rows)],
        label=np.array(CLASSES)[truth],
        prediction=np.array(CLASSES)[table.to_numpy().argmax(1)],
        phototype=rng.choice(["I", "III", "VI"], rows),
        group=rng.integers(0, rows, rows),
    )


def scored(right_of, per_class=500, **columns):
    """Two classes in each group, of which the given share is predicted right."""
    rows = [
        (tone, label, label if n < share * per_class else other)
        for tone, share in right_of.items()
        for label, other in (("mel", "nv"), ("nv", "mel"))
        for n in range(per_class)
    ]
    return pd.DataFrame(rows, columns=["phototype", "label", "prediction"]).assign(**columns)


def test_point_values_agree_with_scikit_learn_and_fairlearn():
    table = random_predictions()
    report = audit(table)
    truth, flagged = (table[column].isin(["bcc", "mel"]) for column in ("label", "prediction"))
    for tone, rows in table.groupby("phototype"):
        group, score = report["groups"][tone], (rows["p_bcc"] + rows["p_mel"]).clip(0, 1)
        pair, binary = (rows["label"], rows["prediction"]), (truth[rows.index], flagged[rows.index])
        expected = {
            "accuracy": metrics.accuracy_score(*pair),
            "balanced_accuracy": metrics.balanced_accuracy_score(*pair),
            "sensitivity": metrics.recall_score(*binary),
            "specificity": metrics.recall_score(*binary, pos_label=False),
            "ppv": metrics.precision_score(*binary),
            "auroc": metrics.roc_auc_score(binary[0], score),
            "brier": metrics.brier_score_loss(binary[0], score),
        }
        assert {name: group[name]["value"] for name in expected} == pytest.approx(expected)
        assert group["confusion"] == metrics.confusion_matrix(*pair).tolist()
        assert (group["n"], group["lesions"]) == (len(rows), rows["group"].nunique())
        recalls = metrics.recall_score(*pair, average=None)
        assert group["standardised_accuracy"]["value"] == pytest.approx(
            recalls @ table["label"].value_counts(normalize=True)[CLASSES]
        )
    section, by = report["sections"][0], {"sensitive_features": table["phototype"]}
    assert section["equal_opportunity"]["value"] == pytest.approx(
        fairlearn.equal_opportunity_difference(truth, flagged, **by)
    )
    assert section["equalised_odds"]["value"] == pytest.approx(
        fairlearn.equalized_odds_difference(truth, flagged, **by)
    )
    frame = fairlearn.MetricFrame(
        metrics=metrics.balanced_accuracy_score, y_true=table["label"], y_pred=table["prediction"], **by
    )
    assert (section["largest_gap"]["value"], section["worst_group"]["value"]) == pytest.approx(
        (frame.difference(), frame.group_min())
    )


def test_the_order_of_rows_changes_nothing():
    def rounded(table):
        return json.loads(json.dumps(audit(table)), parse_float=lambda text: round(float(text), 9))

    assert rounded(random_predictions()) == rounded(random_predictions().sort_values("phototype"))


def test_a_group_with_no_melanoma_has_no_sensitivity():
    table = pd.concat(
        [
            random_predictions().query("phototype == 'I'"),
            random_predictions().query("label == 'nv'").head(3).assign(phototype="VI"),
        ]
    )
    group = audit(table)["groups"]["VI"]
    assert (group["sensitivity"], group["auroc"], group["n"], group["positives"]) == (
        {"value": None},
        {"value": None},
        3,
        0,
    )


def test_every_phototype_and_the_unknown_rows_are_listed():
    report = audit(pd.concat([scored({"I": 1, "II": 1}, 15), scored({"VI": 1}, 1).head(1), scored({None: 1}, 2)]))
    assert [(name, group["n"]) for name, group in report["groups"].items()] == [
        *[("I", 30), ("II", 30), ("III", 0), ("IV", 0), ("V", 0), ("VI", 1), ("unknown", 4)]
    ]
    assert (report["verdict"], report["not_covered"]) == ("inconclusive", ["III", "IV", "V"])
    assert report["more_lesions_needed"]["VI"] > 10


def test_ten_right_of_ten_reaches_down_to_0_7_however_often_they_are_photographed():
    table = scored({"I": 1}, 5, group=range(10))
    for copies in (1, 6):
        assert audit(pd.concat([table] * copies))["groups"]["I"]["accuracy"] == pytest.approx(
            {"value": 1, "low": 0.69, "high": 1}, abs=0.01
        )


def test_balanced_accuracy_names_the_classes_that_it_covers():
    labels = ["akiec", "bcc", "bkl", "df", "mel", "nv", "vasc", "bcc", "df", "nv"]
    group = audit(pd.DataFrame({"label": labels, "prediction": labels, "phototype": ["I"] * 7 + ["V"] * 3}))["groups"][
        "V"
    ]
    assert (group["balanced_accuracy"]["value"], group["classes"]) == (1, ["bcc", "df", "nv"])


def test_labels_stay_text_in_the_page(run, tmp_path):
    names = {"mel": "<script>alert(1)</script>", "nv": "=1+1", "I": "<img src=x>$^$"}
    path = write_table(
        scored({"I": 0.8, "V": 0.8}, 20).replace(names).rename(columns={"phototype": "site"}), tmp_path / "p.csv"
    )
    run("audit", path, "--by", "site", "--out", tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "<img src=x" not in page
    assert "&lt;script&gt;" in page
    assert json.loads((tmp_path / "report.json").read_text())["classes"] == ["<script>alert(1)</script>", "=1+1"]


@pytest.mark.parametrize(
    ("table", "verdict", "why"),
    [
        (scored({"I": 0.85, "V-VI": 0.85}), "within_tolerance", "less than 10 points"),
        (scored({"I": 0.85, "VI": 0.65}), "gap", "worse for phototype VI than for I, by 20 points"),
        (scored({"I": 0.85, "IV": 0.85}), "inconclusive", "known to be of phototype V or VI"),
        (scored({"I": 0.85, "VI": 0.85}, prediction="nv"), "inconclusive", "beat chance"),
        (scored({"I": 0.85, "VI": 0.85}, phototype_source="synthetic"), "inconclusive", "restyled images can't"),
        (scored({"I": 0.85, "VI": 0.4}, phototype_source="estimated"), "inconclusive", "estimated tones can't"),
        (scored({"VI": 0.85}), "inconclusive", "only one group"),
        (
            scored({"I": 0.85, "VI": 0.65}, modality=["clinical"] * 1000 + ["dermoscopic"] * 1000),
            "inconclusive",
            "Clinical images",
        ),
    ],
)
def test_verdicts_and_the_gate(run, tmp_path, table, verdict, why):
    path = write_table(table, tmp_path / "p.csv")
    printed = run("audit", path, "--gate", "--out", tmp_path, status=0 if verdict == "within_tolerance" else 3)
    assert f"Verdict: {verdict}" in printed
    assert why in printed


def test_the_lesions_asked_for_would_decide():
    needed = audit(scored({"I": 0.8, "VI": 0.8}, 20))["more_lesions_needed"]["VI"]
    assert audit(scored({"I": 0.8, "VI": 0.8}, (40 + needed) // 2))["verdict"] == "within_tolerance"
    assert audit(scored({"I": 0.8, "VI": 0.8}, (40 + needed) // 4))["verdict"] == "inconclusive"


def test_kinds_of_evidence_are_never_pooled():
    parts = [
        scored({"VI": share}, 10, phototype_source=source)
        for source, share in (("synthetic", 1), ("recorded", 0.5), ("estimated", 0.8))
    ]
    report = audit(pd.concat(parts))
    found = [(section["evidence"], section["groups"]["VI"]["accuracy"]["value"]) for section in report["sections"]]
    assert found == [("recorded", 0.5), ("estimated", 0.8), ("synthetic", 1)]
    assert report["groups"] == report["sections"][0]["groups"]


def test_restyled_images_are_paired_with_their_control():
    names = [f"{n}.jpg" for n in range(40)]
    parts = [
        scored({tone: share}, 20, source_image=names, variant_method=method)
        for tone, share, method in (("", 0.9, "control"), ("I", 0.9, "pigment"), ("VI", 0.6, "pigment"))
    ]
    test = audit(pd.concat(parts).sample(frac=1, random_state=0))["sections"][0]["robustness"]
    assert [tone["accuracy"]["value"] for tone in test["tones"].values()] == pytest.approx([0, -0.3])
    assert (test["against"], test["flipped_by_any_tone"]["value"]) == ("control", 0.3)
    assert {example["tones"]["VI"]["prediction"] for example in test["worst_examples"]} == {"nv"}


def test_anyones_columns_and_spellings(run, tmp_path):
    text = "Results\nTruth;Risk;FST;Patient;Sex\n1,0;0,9;Type VI;a;F\n0;0,4;6.0;a;f\n1;0,2;fst6;b;F\n0;0,1;2;c;M\n"
    (tmp_path / "p.csv").write_text(text)
    options = {"label_column": "truth", "score_column": "risk", "phototype_column": "fst", "group_column": "patient"}
    group = audit(tmp_path / "p.csv", settings=AuditSettings(**options, threshold=0.3))["groups"]["VI"]
    assert (group["n"], group["lesions"], group["sensitivity"]["value"], group["specificity"]["value"]) == (
        3,
        2,
        0.5,
        0,
    )
    assert list(audit(tmp_path / "p.csv", settings=AuditSettings(**options, by=["phototype", "sex"]))["groups"]) == [
        "II, M",
        "VI, F",
    ]


def test_a_model_is_scored_on_malignancy_where_it_lacks_the_labels():
    table = pd.DataFrame(
        {
            "label": ["kaposi", "wart", "mel"],
            "malignant": [True, False, True],
            "p_mel": [0.4, 0.1, 0.2],
            "p_nv": [0.6, 0.9, 0.8],
        }
    )
    report = audit(
        table.assign(
            phototype="V", prediction="nv", positive_class="malignant", positive_score=table["p_mel"], threshold=0.3
        )
    )
    assert (report["classes"], report["groups"]["V"]["confusion"]) == (["benign", "malignant"], [[1, 0], [1, 1]])


def test_two_classes_keep_their_names_and_diagnoses_meet_a_binary_model():
    assert audit(scored({"I": 1}, 2))["classes"] == ["nv", "mel"]
    table = pd.DataFrame(
        {"label": ["kaposi", "wart", "cyst"], "prediction": ["malignant", "benign", "malignant"], "phototype": "V"}
    )
    assert audit(table, settings=AuditSettings(positive=["kaposi"]))["groups"]["V"]["confusion"] == [[1, 1], [0, 1]]


def test_rows_that_the_model_trained_on_are_left_out():
    report = audit(scored({"I": 1}, 5, seen_in_training=[True] * 4 + [False] * 6))
    assert report["groups"]["I"]["n"] == 6
    assert "Left out 4 rows" in report["notes"][0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"phototype": "7"}, "'7' in column 'phototype'"),
        ({"p_mel": "1.7"}, "probability from 0 to 1"),
        ({"prediction": ""}, "the predicted label"),
        ({"prediction": "0"}, "share no name"),
    ],
)
def test_bad_cells_are_named(change, cause):
    with pytest.raises(PhototypeError, match=cause):
        audit(scored({"I": 1}, 2).assign(**change))


def test_compare_pairs_rows_by_image(run, tmp_path):
    first = random_predictions()
    second = random_predictions(skill=2.5).sample(frac=1, random_state=0).head(890)
    paths = [write_table(table, tmp_path / name / "p.csv") for name, table in (("a", first), ("b", second))]
    assert "Only the 890 rows" in run("compare", *paths, "--out", tmp_path)
    group = json.loads((tmp_path / "report.json").read_text())["groups"]["VI"]
    before, after = (audit(table)["groups"]["VI"] for table in (first.loc[second.index], second))
    for measure in ("accuracy", "balanced_accuracy", "sensitivity", "auroc"):
        assert group[measure]["value"] == pytest.approx(after[measure]["value"] - before[measure]["value"])
        assert group[measure]["low"] > 0
    assert "higher than A's for I, III, VI" in (tmp_path / "report.html").read_text()
    with pytest.raises(PhototypeError, match="different labels"):
        compare(first, random_predictions(seed=1))


def test_seeds_that_disagree_widen_the_interval():
    base, steady, erratic = (
        [random_predictions(skill=skill) for skill in skills] for skills in ((1.5,) * 3, (2,) * 3, (1, 2, 3))
    )
    narrow, wide = (compare(base, runs)["overall"]["all"]["accuracy"] for runs in (steady, erratic))
    assert wide["low"] < 0 < narrow["low"]


def test_audit_runs_without_torch(tmp_path):
    path = write_table(random_predictions(), tmp_path / "p.csv")
    code = f"import sys; from phototype.cli import main; main(['audit', r'{path}', '--out', r'{tmp_path}']); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=False).returncode == 0
    assert "Method" in (tmp_path / "report.html").read_text()
