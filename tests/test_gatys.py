import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import load_file
from torch.nn import functional

from phototype.networks.vgg import VggFeatures
from phototype.skin.looks import LOOKS
from phototype.skin.photograph import Photograph
from phototype.stylize import StylizeSettings
from phototype.stylize.canvas import Canvas
from phototype.stylize.frame import Frame
from phototype.stylize.gatys import Gatys
from phototype.stylize.losses import gram_matrix, pixel_shares
from phototype.stylize.styles import Style, Styles


def styled(gatys, canvases):
    return [wait() for wait in gatys.submit(canvases)]


@pytest.fixture
def engine(vgg_weights, lesion):
    """A function from settings to the optimiser and a canvas for each of three tones."""

    def build(**values):
        settings = StylizeSettings(**{"size": 64, "steps": 4, "precision": "fp32", "batch_size": 3} | values)
        network = VggFeatures.pretrained(settings.backbone, vgg_weights[settings.backbone])
        gatys, frame = Gatys(network, settings, torch.device("cpu"), 3), Frame(lesion.pixels, 64)
        photograph, styles = Photograph(lesion.pixels, "dermoscopic", lesion.mask), Styles(gatys)
        guide = frame.onto((~lesion.mask).astype(np.float32))
        return gatys, [
            Canvas(
                frame.onto(photograph.render(look, look.colour)),
                guide,
                styles.grams(Style("dermoscopic", None), look, frame.shape),
            )
            for look in map(LOOKS["dermoscopic"].get, ("I", "IV", "VI"))
        ]

    return build


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_gram_matrix_of_half_precision_features_is_finite(dtype):
    gram = gram_matrix(torch.full((2, 8, 64, 64), 30, dtype=dtype))
    assert gram.dtype == torch.float32
    assert torch.equal(gram, torch.full((2, 8, 8), 900.0))


@pytest.mark.parametrize(
    ("backbone", "layout", "styles", "content"),
    [("vgg19", "E", (1, 6, 11, 20, 29), 22), ("vgg16", "D", (1, 6, 11, 18, 25), 20)],
)
def test_the_tuned_loop_matches_a_plain_fp32_loop(engine, vgg_weights, backbone, layout, styles, content):
    gatys, (canvas, *_) = engine(backbone=backbone, recipe="paper", learning_rate=0.02, alpha=3)
    canvas = replace(canvas, guide=np.ones_like(canvas.guide))
    layers = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs[layout])
    layers.load_state_dict(
        {name.removeprefix("features."): value for name, value in load_file(vgg_weights[backbone]).items()}
    )

    def features(image):
        found = [torchvision.transforms.functional.normalize(image, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
        for layer in layers:
            found.append(layer(found[-1]))
        return found[1:]

    start = torch.from_numpy(canvas.start).permute(2, 0, 1) / 255
    pixels, target = start.clone().requires_grad_(), features(start)[content].detach()
    optimizer = torch.optim.SGD([pixels], 0.02)
    for _ in range(4):
        found = features(pixels)
        grams = [(flat := found[layer].flatten(1)) @ flat.T / flat.shape[1] for layer in styles]
        style_loss = sum(map(functional.mse_loss, grams, canvas.style_grams))
        optimizer.zero_grad()
        (3 * functional.mse_loss(found[content], target) + 10 * style_loss).backward()
        optimizer.step()
    expected = 255 * (pixels.detach().clamp(0, 1) - start).permute(1, 2, 0).numpy()
    assert np.abs(expected).max() > 1
    assert np.abs(styled(gatys, [canvas])[0].change - expected).mean() < 0.02 * np.abs(expected).mean()


def test_the_masked_gram_matrix_and_its_gradient():
    features, guide = torch.randn(2, 4, 16, 16, requires_grad=True), torch.rand(2, 1, 16, 16)
    expected = torch.einsum("nahw,nbhw->nab", features * guide, features) / guide.sum((2, 3))[..., None]
    gram, pull = gram_matrix(features, pixel_shares(guide)[0]), torch.randn(2, 4, 4)
    torch.testing.assert_close(gram, expected)
    torch.testing.assert_close(*(torch.autograd.grad(value, features, pull)[0] for value in (gram, expected)))


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "lbfgs"])
def test_style_loss_falls_the_lesion_is_held_and_the_batch_makes_no_difference(engine, optimizer):
    gatys, (light, middle, dark) = engine(optimizer=optimizer)
    alone = styled(gatys, [dark])[0]
    end = replace(dark, start=(dark.start + alone.change).round().astype(np.uint8))
    before, after = (wait().style_loss for wait in gatys.submit([dark, end], optimises=False))
    assert after < 0.95 * before
    assert alone.style_loss == pytest.approx(before, rel=1e-3)
    assert not alone.change[dark.guide == 0].any()
    for other in (styled(gatys, [light, dark])[1], styled(gatys, [dark, middle, light])[0]):
        assert np.abs(other.change - alone.change).mean() < 0.02


def test_bf16_is_close_to_fp32(engine):
    (full, canvases), (half, half_canvases) = engine(), engine(precision="bf16")
    error = np.square(styled(full, canvases[2:])[0].change - styled(half, half_canvases[2:])[0].change).mean()
    assert 10 * np.log10(255**2 / error) > 42


def test_the_compiled_step_is_not_compiled_again_for_a_short_batch(engine, monkeypatch):
    graphs = []
    compile_for_real = torch.compile
    monkeypatch.setattr(
        torch,
        "compile",
        lambda model, **options: compile_for_real(
            model, backend=lambda graph, _: graphs.append(graph) or graph, **options
        ),
    )
    (eager, canvases), (compiled, _) = engine(), engine(compile="always")
    styled(compiled, canvases)
    assert len(graphs) == 2  # The losses, and the shaping of their gradient.
    assert np.abs(styled(compiled, canvases[:1])[0].change - styled(eager, canvases[:1])[0].change).mean() < 0.02
    assert len(graphs) == 2


def test_a_batch_that_runs_out_of_memory_is_split(engine, monkeypatch):
    gatys, canvases = engine()
    optimise = gatys._submit_batch

    def tight(batch, optimises):
        if len(batch) > 1:
            raise torch.OutOfMemoryError
        return optimise(batch, optimises)

    monkeypatch.setattr(gatys, "_submit_batch", tight)
    assert (len(styled(gatys, canvases)), gatys.batch_size) == (3, 1)


def test_the_fused_kernels_match_pytorch_in_tritons_interpreter():
    pytest.importorskip("triton")
    command = [sys.executable, Path(__file__).with_name("kernel_errors.py")]
    assert float(subprocess.check_output(command, env=os.environ | {"TRITON_INTERPRET": "1"})) < 1e-5
