"""How variants look. The skin is drawn unless a test says that it is real."""

import albumentations
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.color import rgb2lab

from phototype.data import load_data
from phototype.data.modalities import complete_modalities
from phototype.errors import PhototypeError
from phototype.images import read_image, resize
from phototype.skin.colour import delta_e, to_lab, to_linear, to_pixels
from phototype.skin.drawn import paste_on_backdrop
from phototype.skin.grain import blotches, paint
from phototype.skin.looks import LOOKS, MODALITIES
from phototype.skin.photograph import Photograph
from phototype.skin.phototypes import PHOTOTYPES
from phototype.skin.regions import grow
from phototype.skin.restyler import Order, Restyler
from phototype.skin.tone_shift import ToneShift
from phototype.skin.transforms import RandomPhototype
from phototype.stylize import StylizeSettings, stylize

BACKDROPS = {"white": (245, 245, 245), "grey": (128, 128, 128), "blue": (50, 100, 190), "green": (40, 130, 90)}


def skin(colour=(70, 13, 14), shape=(120, 160)):
    return paint(colour, 0.04 * blotches(np.random.default_rng(0), shape, 3))


def variant(pixels, tone, modality="clinical", name="x", phototype=""):
    return Restyler().variant(Order(Photograph(pixels, modality, None, phototype), name, ()), tone)


def mean_lab(pixels, mask):
    return rgb2lab(pixels)[mask].mean(0)


def spot(row, column, radius, shape=(120, 160)):
    return np.hypot(*(np.indices(shape) - np.array([row, column])[:, None, None])) < radius


@given(
    st.floats(28, 85),
    st.floats(8, 22),
    st.floats(6, 22),
    st.sampled_from(PHOTOTYPES),
    st.sampled_from(MODALITIES),
    st.text(max_size=4),
)
def test_any_skin_reaches_any_tone(lightness, a, b, tone, modality, name):
    made = variant(skin((lightness, a, b), (48, 64)), tone, modality, name)
    look = LOOKS[modality][tone]
    assert delta_e(rgb2lab(made.pixels).mean((0, 1)), made.target) < 1
    assert (np.abs(np.subtract(made.target, look.colour)) <= look.spread).all()


@pytest.mark.parametrize("modality", MODALITIES)
def test_a_tone_is_a_range_and_each_sources_six_are_plainly_in_order(modality):
    photograph = Photograph(skin(shape=(32, 32)), modality)
    targets = np.array(
        [
            [Restyler().variant(Order(photograph, str(name), ()), tone).target for tone in PHOTOTYPES]
            for name in range(30)
        ]
    )
    assert (np.diff(targets[..., 0]) <= -4.9).all()
    assert (targets.std(0) > 1).all()
    assert Restyler(seed=1).variant(Order(photograph, "0", ()), "I").target != tuple(targets[0, 0])


@pytest.mark.parametrize("modality", MODALITIES)
@pytest.mark.parametrize("backdrop", BACKDROPS)
@pytest.mark.parametrize(("colour", "tone"), [((70, 13, 14), "VI"), ((80, 8, 8), "VI"), ((36, 11, 13), "I")])
def test_skin_changes_and_the_backdrop_only_gets_more_light(modality, backdrop, colour, tone):
    for seed in range(4):
        pixels, mask = paste_on_backdrop(np.random.default_rng(seed), skin(colour), BACKDROPS[backdrop])
        made, outside = variant(pixels, tone, modality), ~grow(mask, 2)
        assert delta_e(mean_lab(made.pixels, ~grow(~mask, 2)), made.target) < 3
        before, after = (to_linear(image)[outside] for image in (pixels, made.pixels))
        exposure = after.sum() / before.sum()
        assert 0.95 < exposure < 1.8
        assert delta_e(*(to_lab(to_pixels(light)).mean(0) for light in (before * exposure, after))) < 2


@pytest.mark.parametrize("modality", MODALITIES)
def test_glare_stays_white_and_redness_turns_darker_and_more_violet(modality):
    pixels, glare, rash, plain = skin(), spot(30, 40, 3), spot(70, 100, 14), spot(90, 40, 14)
    pixels[glare], pixels[rash] = 250, skin((63, 30, 14))[rash]
    made = variant(pixels, "VI", modality).pixels
    assert mean_lab(made, glare)[0] > 85
    before, after = (mean_lab(image, rash) - mean_lab(image, plain) for image in (pixels, made))
    assert 0 < after[1] < {"clinical": 0.55, "dermoscopic": 0.7}[modality] * before[1]
    assert after[0] < -2
    assert after[2] < before[2] - 1


def test_a_blue_or_black_lesion_is_skin_and_keeps_its_detail():
    for colour in ((35, 2, -20), (14, 3, 2)):
        pixels, lesion = skin(), spot(60, 80, 25)
        pixels[lesion] = paint(colour, 0.3 * blotches(np.random.default_rng(1), lesion.shape, 4))[lesion]
        before, after = (to_lab(image)[spot(60, 80, 20)][:, 0] for image in (pixels, variant(pixels, "VI").pixels))
        assert after.mean() < before.mean()
        assert np.corrcoef(before, after)[0, 1] > 0.95


def test_a_recorded_tone_says_how_much_melanin_is_added():
    dim, rash = skin((42, 10, 11)), spot(70, 100, 14)
    dim[rash] = skin((40, 22, 11))[rash]
    redness = {
        tone: mean_lab(made, rash)[1] - mean_lab(made, ~rash)[1]
        for tone in ("I", "VI")
        for made in [variant(dim, "VI", phototype=tone).pixels]
    }
    assert redness["I"] < 0.7 * redness["VI"]


def test_a_large_photograph_looks_like_a_small_one_and_keeps_its_own_detail(lesion):
    large = resize(lesion.pixels, (1200, 1600))
    large[::2, ::2] -= 12
    made = variant(large, "VI").pixels
    assert np.abs(to_lab(resize(made, (150, 200))) - to_lab(variant(lesion.pixels, "VI").pixels)).mean() < 1
    assert (made[1::2, 1::2].astype(int) - made[::2, ::2]).mean() > 4


@pytest.mark.parametrize("modality", MODALITIES)
def test_training_renders_as_files_are_rendered(lesion, modality):
    pixels, _ = paste_on_backdrop(np.random.default_rng(0), lesion.pixels, BACKDROPS["blue"])
    images, photograph = torch.from_numpy(pixels).permute(2, 0, 1) / 255, Photograph(pixels, modality)
    shifted = ToneShift(modality=modality).shift(images.expand(6, -1, -1, -1), (torch.arange(6) + 0.5) / 6)
    for image, look in zip(shifted, LOOKS[modality].values(), strict=True):
        assert np.abs(255 * image.permute(1, 2, 0).numpy() - photograph.render(look, look.colour)).mean() < 2


@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([0, 1, 0.5, None]))
def test_any_batch_stays_in_range(height, width, level):
    torch.manual_seed(0)
    images = torch.rand(2, 3, height, width) if level is None else torch.full((2, 3, height, width), float(level))
    made = ToneShift(p=1)(images)
    assert made.shape == images.shape
    assert 0 <= made.min() <= made.max() <= 1.001


def test_the_module_shifts_its_share_and_spares_what_it_is_told_to():
    torch.manual_seed(0)
    images, allowed = (
        torch.from_numpy(skin(shape=(16, 16))).permute(2, 0, 1).expand(3, -1, -1, -1) / 255,
        [True, False, True],
    )
    module = ToneShift(p=0.4)
    changed = torch.stack([(module(images, torch.tensor(allowed)) != images).flatten(1).any(1) for _ in range(150)])
    assert changed.float().mean(0).tolist() == pytest.approx([0.4, 0, 0.4], abs=0.1)
    assert module.eval()(images) is images


def test_the_augmentation_reads_no_value_back_from_its_device():
    images = torch.empty(4, 3, 32, 32, device="meta")
    assert ToneShift().to("meta").augment(images).shape == images.shape


def test_the_albumentations_transform_is_seeded_and_spans_the_tones(lesion):
    def lightness(seed, image):
        pipeline = albumentations.Compose([RandomPhototype(p=1)], seed=seed)
        return [rgb2lab(pipeline(image=image)["image"])[5:20, 90:110, 0].mean() for _ in range(20)]

    drawn = lightness(0, lesion.pixels)
    assert min(drawn) < 46 < 66 < max(drawn)
    assert drawn == lightness(0, lesion.pixels) != lightness(1, lesion.pixels)
    assert drawn == pytest.approx(lightness(0, lesion.pixels.astype(np.float32) / 255), abs=0.3)


def test_real_clinical_photographs_mostly_pass_and_keep_their_highlights(real_data, tmp_path):
    settings = StylizeSettings(method="pigment", phototypes=["V", "VI"], where=["phototype=I,II"], limit=60)
    made = stylize(real_data / "fitzpatrick17k", tmp_path, settings).manifest.query("source_image != ''")
    assert (made["passed"] == "true").mean() > 0.8
    assert made["lesion_correlation"].astype(float).median() > 0.95
    assert np.median([np.percentile(to_lab(read_image(path))[..., 0], 99) for path in made["image"]]) > 65


@pytest.mark.parametrize(("name", "modality"), [("ham10000_full_size", "dermoscopic"), ("pad_ufes_20", "clinical")])
def test_real_images_with_no_modality_are_taken_for_what_they_are(real_data, name, modality, caplog):
    with caplog.at_level("INFO", "phototype"):
        assert set(complete_modalities(load_data(real_data / name).assign(modality=""))) == {modality}
    assert f"restyled as {modality}" in caplog.text


def test_a_stated_or_earlier_modality_is_kept():
    table = pd.DataFrame({"image": ["a", "b", "c"], "modality": ["clinical", "", ""]})
    assert complete_modalities(table, "dermoscopic").tolist() == ["clinical", "dermoscopic", "dermoscopic"]
    earlier = pd.DataFrame({"image": ["b"], "modality": ["dermoscopic"]})
    assert complete_modalities(table, "auto", earlier).tolist() == ["clinical", "dermoscopic", "dermoscopic"]


def test_a_rash_that_fills_the_frame_stays_red_and_dark_skin_stays_dark():
    rash = skin((58, 42, 10))
    assert rgb2lab(variant(rash, "I").pixels)[..., 1].mean() > 28
    assert 18 < rgb2lab(variant(rash, "VI").pixels)[..., 1].mean() < 28
    batch = ToneShift().shift(torch.from_numpy(rash).permute(2, 0, 1)[None] / 255, torch.zeros(1))
    assert rgb2lab(batch[0].permute(1, 2, 0).numpy())[..., 1].mean() > 28
    assert rgb2lab(variant(skin((28, 9, 9)), "VI", phototype="VI").pixels)[..., 0].mean() == pytest.approx(28, abs=1)


def test_the_module_passes_an_empty_batch_and_refuses_what_is_no_probability():
    assert ToneShift(p=1)(torch.zeros(0, 3, 8, 8)).shape == (0, 3, 8, 8)
    with pytest.raises(PhototypeError, match="probability"):
        ToneShift(p=2)
