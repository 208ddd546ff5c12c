import albumentations
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.color import rgb2lab

from phototype.skin.colour import delta_e, to_lab
from phototype.skin.grain import paint
from phototype.skin.phototypes import TARGETS, parse_phototype
from phototype.skin.pigment import shift_image, skin_sample
from phototype.skin.regions import find_lesion, find_regions
from phototype.skin.tone import estimate_tone
from phototype.skin.tone_shift import ToneShift
from phototype.skin.transforms import RandomPhototype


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


@given(st.floats(30, 85), st.floats(2, 25), st.floats(0, 25), st.sampled_from(list(TARGETS)))
def test_the_shift_reaches_any_tone_from_any_skin_and_keeps_order(lightness, a, b, tone):
    pixels = paint((lightness, a, b), np.linspace(-0.2, 0.3, 400, dtype=np.float32).reshape(20, 20))
    shifted = shift_image(pixels, pixels.reshape(-1, 3), TARGETS[tone])
    assert delta_e(rgb2lab(shifted).mean((0, 1)), TARGETS[tone]) < 1
    assert (np.diff(shifted.reshape(-1, 3).astype(int), axis=0) <= 0).all()


@pytest.mark.parametrize("tone", ["I", "VI"])
def test_the_finder_finds_the_lesion_on_any_skin(lesion, tone):
    found = find_lesion(
        shift_image(lesion.pixels, skin_sample(lesion.pixels, find_regions(lesion.pixels)), TARGETS[tone])
    )
    assert 2 * (found & lesion.mask).sum() / (found.sum() + lesion.mask.sum()) > 0.85


@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_blank_frame_has_no_lesion(level):
    assert not find_lesion(np.full((60, 80, 3), level, np.uint8)).any()


def test_pale_pink_is_light_and_unreliable():
    tone = estimate_tone(np.full((64, 64, 3), (225, 190, 205), np.uint8))
    assert (tone.phototype, tone.reliable) == ("I", False)


@pytest.mark.parametrize("name", TARGETS)
def test_each_target_is_estimated_as_its_own_phototype(lesion, name):
    tone = estimate_tone(
        shift_image(lesion.pixels, skin_sample(lesion.pixels, find_regions(lesion.pixels)), TARGETS[name])
    )
    assert (tone.phototype, tone.reliable) == (name, True)


def test_the_torch_module_reaches_each_tone_and_spares_what_it_is_told_to(lesion):
    images = torch.from_numpy(lesion.pixels).permute(2, 0, 1).expand(6, -1, -1, -1) / 255
    module, skin = ToneShift(p=1), find_regions(lesion.pixels, lesion.mask).skin
    for shifted, target in zip(module.shift(images, (torch.arange(6) + 0.5) / 6), TARGETS.values(), strict=True):
        assert delta_e(rgb2lab(shifted.permute(1, 2, 0).numpy())[skin].mean(0), target) < 3
    allowed = torch.tensor([True, False] * 3)
    assert (module(images, allowed) != images).flatten(1).any(1).tolist() == allowed.tolist()
    assert module.eval()(images) is images


def test_the_albumentations_transform_is_seeded_and_spans_the_tones(lesion):
    def lightness(seed, image):
        pipeline = albumentations.Compose([RandomPhototype(p=1)], seed=seed)
        return [rgb2lab(pipeline(image=image)["image"])[5:20, 90:110, 0].mean() for _ in range(20)]

    drawn = lightness(0, lesion.pixels)
    assert min(drawn) < 42 < 62 < max(drawn)
    assert drawn == lightness(0, lesion.pixels) != lightness(1, lesion.pixels)
    assert drawn == pytest.approx(lightness(0, lesion.pixels.astype(np.float32) / 255), abs=0.3)
