import numpy as np
import piq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import structural_similarity

from phototype.images import resize
from phototype.skin.drawn import paste_on_backdrop
from phototype.skin.grain import blotches
from phototype.skin.photograph import Photograph
from phototype.skin.pigment import recolour
from phototype.skin.restyler import Order, Restyler
from phototype.stylize import kl_divergence, ssim
from phototype.stylize.scores import Scorer


def score(pixels, mask, change=lambda variant: variant, modality="dermoscopic"):
    photograph = Photograph(pixels, modality, mask)
    variant = Restyler().variant(Order(photograph, "x", ()), "VI")
    return Scorer(photograph, photograph.regions).score(change(variant.pixels.copy()), variant.target, variant.pixels)


def test_ssim_of_a_600_by_450_pair_agrees_with_piq_and_scikit_image(lesion):
    first = resize(lesion.pixels, (450, 600))
    second = (first * 0.6 + np.random.default_rng(0).integers(0, 12, first.shape)).astype(np.uint8)
    tensors = [torch.from_numpy(image).permute(2, 0, 1)[None] / 255 for image in (first, second)]
    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 2}
    assert ssim(first, second) == pytest.approx(piq.ssim(*tensors, downsample=False).item(), abs=1e-4)
    assert ssim(first, second) == pytest.approx(structural_similarity(first, second, **options), abs=1e-4)


def test_block_ssim_is_the_papers_formula():
    first, second = np.random.default_rng(0).integers(0, 256, (2, 107, 21, 3), np.uint8)
    x, y = (
        image[:104, :16].reshape(13, 8, 2, 8, 3).transpose(0, 2, 4, 1, 3).reshape(-1, 64) / 255
        for image in (first, second)
    )
    mx, my, covariance = x.mean(1), y.mean(1), (x * y).mean(1) - x.mean(1) * y.mean(1)
    expected = (2 * mx * my + 1e-4) * (2 * covariance + 9e-4) / (mx**2 + my**2 + 1e-4) / (x.var(1) + y.var(1) + 9e-4)
    assert ssim(first, second, "blocks") == pytest.approx(expected.mean(), abs=1e-4)


@given(st.integers(16, 120), st.integers(16, 40), st.integers(0, 99))
def test_identity_and_bounds(height, width, seed):
    first, second = np.random.default_rng(seed).integers(0, 256, (2, height, width, 3), np.uint8)
    assert (ssim(first, first), ssim(first, first, "blocks"), kl_divergence(first, first)) == pytest.approx((1, 1, 0))
    assert ssim(first, second) < 1
    assert kl_divergence(first, second) > 0


def test_kl_with_no_bin_in_common_is_finite():
    black, white = np.zeros((20, 20, 3), np.uint8), np.full((20, 20, 3), 255, np.uint8)
    assert kl_divergence(black, white) == pytest.approx(0.999 * np.log(0.999 / (0.001 / 64) + 1), rel=1e-3)


def test_each_way_to_fail_is_named(lesion):
    def erase(variant):
        variant[lesion.mask] = variant[10, 100]
        return variant

    assert score(lesion.pixels, lesion.mask).reason == ""
    assert score(lesion.pixels, lesion.mask, lambda _: lesion.pixels).reason == "tone missed"
    assert score(lesion.pixels, lesion.mask, erase).reason == "lesion detail changed; lesion contrast lost"
    filled = score(lesion.pixels, np.ones_like(lesion.mask))
    assert (filled.delta_e, filled.reason) == (None, "too little skin round the lesion")
    assert score(np.full_like(lesion.pixels, (220, 170, 150)), None).reason.endswith("no lesion found")


@pytest.mark.parametrize("colour", [(128, 128, 128), (245, 245, 245), (40, 90, 190)])
def test_a_backdrop_that_takes_the_tone_fails(lesion, colour):
    pixels, _ = paste_on_backdrop(np.random.default_rng(1), lesion.pixels, colour)
    assert score(pixels, None, modality="clinical").backdrop_delta_e < 2
    behind_glass = score(pixels, None, lambda _: recolour(pixels, (72, 14, 10), (40, 11, 12)), "clinical")
    assert behind_glass.backdrop_delta_e > 8
    assert "backdrop changed" in behind_glass.reason


@pytest.mark.parametrize("colour", [(128, 128, 128), (40, 90, 190), (30, 140, 90), (255, 255, 255), (0, 0, 0)])
@pytest.mark.parametrize("modality", ["clinical", "dermoscopic"])
def test_a_picture_with_no_skin_never_passes(colour, modality):
    rng = np.random.default_rng(0)
    pixels = (np.array(colour) + 6 * blotches(rng, (90, 120), 8)[..., None]).clip(0, 255).astype(np.uint8)
    assert "unsure what is skin" in score(pixels, None, modality=modality).reason


@pytest.mark.parametrize("with_mask", [True, False])
def test_dark_corners_and_ink_leave_the_tone_right(lesion, with_mask):
    from skimage.color import rgb2lab

    rows, columns = np.indices(lesion.mask.shape)
    corners = np.hypot(rows - 75, columns - 100) > 98
    pixels = lesion.pixels.copy()
    pixels[55:95, 12:32] = (90, 60, 150)
    pixels[corners] = 4
    variant = Restyler().variant(
        Order(Photograph(pixels, "dermoscopic", lesion.mask if with_mask else None), "x", ()), "VI"
    )
    assert np.linalg.norm(rgb2lab(variant.pixels)[50:100, 165:185].mean((0, 1)) - variant.target) < 2.5
    assert variant.pixels[corners].max() < 8
