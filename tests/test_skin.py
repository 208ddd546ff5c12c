import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.color import rgb2lab

from phototype.skin.colour import LINEAR, delta_e, to_lab, to_pixels
from phototype.skin.grain import paint
from phototype.skin.phototypes import COLORIMETER, parse_phototype
from phototype.skin.pigment import shift_image, skin_sample
from phototype.skin.regions import find_lesion, find_regions
from phototype.skin.tone import estimate_tone


def test_lab_agrees_with_scikit_image():
    pixels = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)
    assert np.abs(to_lab(pixels) - rgb2lab(pixels)).max() < 0.05


@pytest.mark.parametrize(
    ("spellings", "name"),
    [
        (["4", "4.0", "4,0", "iv", "Type IV", "FST4", " fitzpatrick skin type 4 "], "IV"),
        (["V-VI", "5–6", "56", "V/VI", "VI to V", "Types V and VI"], "V-VI"),
        (["", "-1", "-1.0", "unknown", "NA"], ""),
        (["7", "0", "4.5", "dark"], None),
    ],
)
def test_phototypes_in_any_spelling(spellings, name):
    assert [parse_phototype(text) for text in spellings] == [name] * len(spellings)


@given(st.floats(30, 85), st.floats(2, 25), st.floats(0, 25), st.sampled_from(list(COLORIMETER)))
def test_the_shift_reaches_any_tone_from_any_skin_and_keeps_order(lightness, a, b, tone):
    pixels = paint((lightness, a, b), np.linspace(-0.2, 0.3, 400, dtype=np.float32).reshape(20, 20))
    shifted = shift_image(pixels, pixels.reshape(-1, 3), COLORIMETER[tone])
    assert delta_e(rgb2lab(shifted).mean((0, 1)), COLORIMETER[tone]) < 1
    assert (np.diff(shifted.reshape(-1, 3).astype(int), axis=0) <= 0).all()


@pytest.mark.parametrize("tone", ["I", "VI"])
def test_the_finder_finds_the_lesion_on_any_skin(lesion, tone):
    found = find_lesion(
        shift_image(lesion.pixels, skin_sample(lesion.pixels, find_regions(lesion.pixels)), COLORIMETER[tone])
    )
    assert 2 * (found & lesion.mask).sum() / (found.sum() + lesion.mask.sum()) > 0.85


@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_blank_frame_has_no_lesion(level):
    assert not find_lesion(np.full((60, 80, 3), level, np.uint8)).any()


def test_pale_pink_is_light_and_unreliable():
    tone = estimate_tone(np.full((64, 64, 3), (225, 190, 205), np.uint8))
    assert (tone.phototype, tone.reliable) == ("I", False)


@pytest.mark.parametrize("name", COLORIMETER)
def test_each_target_is_estimated_as_its_own_phototype(lesion, name):
    tone = estimate_tone(
        shift_image(lesion.pixels, skin_sample(lesion.pixels, find_regions(lesion.pixels)), COLORIMETER[name])
    )
    assert (tone.phototype, tone.reliable) == (name, True)


def test_linear_light_goes_to_the_nearest_level():
    linear = np.random.default_rng(0).uniform(-0.1, 1.1, 5000).astype(np.float32) ** 3
    assert (to_pixels(linear) == np.abs(linear[:, None] - LINEAR).argmin(1)).all()
