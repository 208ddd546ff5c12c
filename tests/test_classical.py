import json
import subprocess
import sys

import cv2
import numpy as np
import pandas as pd
import pytest
import straightforward
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import stats
from skimage import color, feature, measure
from sklearn.decomposition import PCA
from sklearn.kernel_ridge import KernelRidge

from phototype.bundles import Bundle
from phototype.classical import ProtocolSettings, analyse_lesion, evaluate_psoriasis, skin_features, svm, texture
from phototype.classical.extraction import Scaling
from phototype.classical.protocols import run_protocols
from phototype.data import load_data, read_manifest, write_manifest
from phototype.skin.grain import blotches, paint


@pytest.fixture(scope="module")
def patches(tmp_path_factory):
    """Drawn patches from 12 patients: red and blotchy, or plain."""
    root, rng = tmp_path_factory.mktemp("patches"), np.random.default_rng(0)
    for patient in range(12):
        for label, redness, roughness in (("healthy", 10, 0.03), ("psoriasis", 24, 0.15)):
            (folder := root / label / f"patient{patient}").mkdir(parents=True)
            for number in range(3):
                pixels = paint(
                    (rng.uniform(50, 70), redness + rng.normal(0, 2), 15), roughness * blotches(rng, (32, 32), 3)
                )
                Image.fromarray(pixels).save(folder / f"{number}.png")
    return root


def test_all_87_features_agree_with_a_per_pixel_version(lesion):
    patch = np.ascontiguousarray(lesion.pixels[40:72, 50:90])
    found = skin_features(patch)
    assert len(found) == 87
    assert found == pytest.approx(straightforward.skin_features(patch), rel=2e-3, abs=1e-3)


def test_families_against_independent_libraries(lesion):
    found, grey = skin_features(lesion.pixels), cv2.cvtColor(lesion.pixels, cv2.COLOR_RGB2GRAY)
    matrix = feature.graycomatrix(grey // 8, [1], np.arange(4) * np.pi / 4, 32, symmetric=True).sum(
        axis=3, keepdims=True
    )
    names = {
        "energy": "ASM",
        "contrast": "contrast",
        "correlation": "correlation",
        "homogeneity": "homogeneity",
        "variance": "variance",
    }
    expected = {f"cooccurrence_{ours}": feature.graycoprops(matrix, theirs).item() for ours, theirs in names.items()}
    expected |= {
        "histogram_skewness": stats.skew(grey.ravel()),
        "histogram_kurtosis": stats.kurtosis(grey.ravel(), fisher=False),
    }
    expected |= {
        "histogram_entropy": measure.shannon_entropy(grey),
        "lab_a_deviation": color.rgb2lab(lesion.pixels)[..., 1].std(),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=2e-3)


def test_families_against_values_worked_by_hand():
    # The zeros make one run of 2 along their row, and two runs of 1 in each other direction.
    runs = texture.run_length_matrix(np.array([[0, 0, 1], [1, 1, 1]], np.uint8))
    assert runs[:2].tolist() == [[6, 1, 0], [9, 2, 1]]
    stripes = np.tile(np.array([0, 80], np.uint8), (16, 8))
    assert texture.run_length(stripes)["run_percentage"] == (256 + 16 + 256 + 256) / 1024
    assert texture.grey_level_difference(stripes)["mean"] == pytest.approx(80 * 690 / 930)
    # Six of a pixel's eight neighbours are ten levels away.
    assert texture.grey_tone_difference(stripes)["contrast"] == pytest.approx(2 * 0.25 * 100 / 2 * 7.5)
    assert texture.statistical_feature_matrix(stripes)["contrast"] == pytest.approx(80 / np.sqrt(2))
    assert texture.statistical_feature_matrix(stripes)["periodicity"] == 1
    flat = skin_features(np.full((16, 16, 3), (200, 100, 50), np.uint8))
    assert (flat["redness_to_green"], flat["redness_to_blue"], flat["chaoticness"]) == (2, 4, 2)


@given(st.integers(0, 255), st.integers(0, 1), st.integers(16, 40), st.integers(16, 300))
def test_no_image_gives_nan(level, noise, height, width):
    pixels = np.full((height, width, 3), level, np.uint8)
    pixels[3, 3] ^= 255 * noise
    assert np.isfinite(list(skin_features(pixels).values())).all()


def test_polling_follows_pca_and_ignores_a_constant_feature():
    rng = np.random.default_rng(0)
    features = np.c_[
        rng.normal(size=(200, 4)) @ rng.normal(size=(4, 9)) + 0.2 * rng.normal(size=(200, 9)), np.full(200, 0.1)
    ]
    scaled = Scaling.fit(features)(features)
    loadings = np.abs(PCA(0.95).fit(scaled).components_)
    assert svm.Polling(scaled).select(0.95).tolist() == np.argsort(-loadings.sum(0))[: len(loadings)].tolist()
    assert 9 not in svm.Polling(scaled).select(1)


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_the_svm_is_kernel_ridge_regression_with_a_free_bias(degree):
    x, positive = np.random.default_rng(0).normal(size=(60, 5)), np.arange(60) < 30
    kernel = svm.raise_to(svm.linear_kernel(x, x), degree)
    weights, bias = svm.solve(kernel.copy(), positive, 10)
    ridge = KernelRidge(alpha=0.1, kernel="poly", degree=degree, gamma=1 / 5, coef0=1).fit(x, 2.0 * positive - 1 - bias)
    assert weights == pytest.approx(ridge.dual_coef_)
    assert weights.sum() == pytest.approx(0, abs=1e-8)


def test_a_split_by_image_flatters_features_that_only_know_the_patient():
    rng, patient = np.random.default_rng(0), np.repeat(np.arange(30), 4)
    features = rng.normal(size=(30, 87))[patient] + 0.1 * rng.normal(size=(120, 87))
    table = pd.DataFrame(
        {
            "image": list(map(str, range(120))),
            "label": np.array(["a", "b"])[patient % 2],
            "source_image": "",
            "phototype": "",
        }
    )
    settings = ProtocolSettings(trials=1, folds=5)
    by_patient, by_image = (
        run_protocols(table.assign(group=group), features, "b", settings)["sizes"][-1]
        for group in (patient.astype(str), table["image"])
    )
    assert by_patient["accuracy"] < 0.7 < 0.95 < by_image["accuracy"]


def test_the_protocols_and_their_page(run, patches, tmp_path):
    run("psoriasis", "evaluate", patches, "--trials", 2, "--folds", 3, "--split", "image", "--out", tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    results = report["splits"]["patient"]
    assert (report["classes"], report["groups"], list(report["splits"])) == (
        ["healthy", "psoriasis"],
        12,
        ["patient", "image"],
    )
    assert ([len(cells) for cells in results["kernels"].values()], len(results["sizes"])) == ([10] * 3, 11)
    assert (results["sizes"][-1]["images"], results["sizes"][-1]["accuracy"] > 0.95) == (72, True)
    assert "Dominant features" in (tmp_path / "report.html").read_text()
    shuffled = evaluate_psoriasis(
        patches, tmp_path / "shuffled", ProtocolSettings(trials=2, folds=3, shuffle_labels=True)
    )
    assert shuffled["splits"]["patient"]["sizes"][-1]["accuracy"] == pytest.approx(0.5, abs=0.17)
    assert "Add images, or lower --folds" in run(
        "psoriasis", "evaluate", patches, "--folds", 20, "--out", tmp_path, status=2
    )


def test_both_models_fit_and_predict_without_torch(patches, drawn, tmp_path):
    commands = [
        ["psoriasis", "fit", str(patches), "--folds", "3", "--out", str(tmp_path / "psoriasis")],
        ["knn", "fit", str(drawn), "--out", str(tmp_path / "knn")],
        ["predict", str(tmp_path / "knn"), str(drawn), "--limit", "2", "--explain", "--out", str(tmp_path / "p.csv")],
    ]
    code = f"import sys; from phototype.cli import main; sys.exit(any([main(c) for c in {commands}]) or 'torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    for name in ("psoriasis", "knn"):
        report = json.loads((tmp_path / name / "report.json").read_text())
        assert (report["overall"]["all"]["auroc"]["value"] > 0.8, len(report["groups"])) == (True, 6)
    assert (tmp_path / "knn" / "accuracy-by-k.png").exists()
    assert (tmp_path / "p.html").read_text().count("data:image/jpeg") == 2 * (4 + 5)


def test_knn_takes_new_cases_without_refitting(run, drawn, tmp_path):
    table = load_data(drawn)
    first, more = (
        write_manifest(rows, tmp_path / f"{name}.csv") for name, rows in (("first", table[:30]), ("more", table[30:]))
    )
    run(
        "knn",
        "fit",
        first,
        "--k",
        1,
        "--features",
        "paper",
        "--segmentation",
        "paper",
        "--no-restyle",
        "--out",
        tmp_path / "knn",
    )
    before = Bundle.load(tmp_path / "knn")
    assert "Added 18 cases" in run("knn", "add", tmp_path / "knn", more)
    assert "Added 0 cases" in run("knn", "add", tmp_path / "knn", more)
    after = Bundle.load(tmp_path / "knn")
    assert (after.tensors["features"].shape, after.threshold) == (
        (len(before.tensors["targets"]) + 18, 14),
        before.threshold,
    )
    run("predict", tmp_path / "knn", more, "--out", tmp_path / "p.csv")
    predicted = read_manifest(tmp_path / "p.csv")
    assert (predicted["prediction"].tolist(), set(predicted["seen_in_training"])) == (
        predicted["label"].tolist(),
        {"true"},
    )
    assert "'wart'" in run(
        "knn", "add", tmp_path / "knn", write_manifest(table.assign(label="wart"), tmp_path / "odd.csv"), status=2
    )
    Image.new("RGB", (64, 64), "pink").save(tmp_path / "blank.png")
    assert "blank.png: No lesion" in run(
        "predict", tmp_path / "knn", tmp_path / "blank.png", "--out", tmp_path / "p.csv", status=2
    )


@pytest.mark.parametrize("segmentation", ["finder", "paper"])
def test_the_shape_features_of_a_disc_under_a_hair(segmentation):
    pixels = np.full((150, 200, 3), (220, 170, 160), np.uint8)
    cv2.line(cv2.circle(pixels, (100, 75), 40, (110, 70, 50), -1), (0, 10), (199, 30), (20, 20, 20), 1)
    analysis = analyse_lesion(pixels, segmentation)
    assert list(analysis.steps) == ["input", "grey", "pre-processed", "detected"]
    assert not analysis.lesion[:28].any()
    found = [analysis.features[name] for name in ("diameter", "asymmetry", "compactness")]
    assert found == pytest.approx([0.41, 0, 1.1], abs=0.05)
