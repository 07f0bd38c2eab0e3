"""`texture.latents=none`: a user's network gets uv and the level, and keeps its own grids and tables."""

import io
import re
import sys
from pathlib import Path

import mitsuba as mi
import numpy as np
import PIL.Image
import pytest
import torch
from bsdf_checks import at_uv, passes_chi2, queries
from helpers import ROOT, in_full, interrupted, same_weights
from texture_sets import bitmap, noise, write_set
from torch import nn

import pipeline
from pipeline.model.latent_coordinates import Coordinates
from pipeline.model.latent_texture import Grid
from pipeline.model.latents import no_texture
from pipeline.model.ops import NUMPY
from pipeline.references.gltf.asset import Asset
from pipeline.references.gltf.networks import NETWORKS

QUICK = {"texture": {"latents": "none"}, "batch_size": 256, "threads": 1, "quiet": True}
PAINT = {"type": "diffuse", "reflectance": {"type": "checkerboard"}}


def grid_of_the_manual():
    (source,) = re.findall(r"```python\n(# my_grid\.py.*?)```", (ROOT / "docs/extending.md").read_text("utf-8"), re.S)
    return source


@pytest.mark.slow
def test_the_manuals_hash_grid_trains_resumes_and_renders_without_its_file(command, monkeypatch):
    source = grid_of_the_manual()
    assert len(source.splitlines()) < 40
    Path("my_grid.py").write_text(source)
    monkeypatch.setattr(sys, "path", list(sys.path))
    maps = write_set(Path("maps"), size=16)
    (maps / "Patch_1K_Metalness.png").unlink()  # So few steps cannot find a metal's highlights.
    model = {"_target_": "my_grid.HashGrid", "bits": 12, "grids": 3, "width": 24}  # SOAP would refuse so many rows.
    settings = QUICK | {"model": model, "steps": 240, "log_interval": 120, "optimizer": {"lr": 0.015}}

    whole = pipeline.fit(maps, out="whole", **settings)
    levels = whole.summary["quality"]["levels"]
    assert list(levels) == ["0", "1", "2", "3", "4"]
    assert whole.summary["parameters"] > 8 * 2**12
    interrupted(monkeypatch, maps, out="cut", **settings)
    assert "from step 120" in command("train", "resume=cut")
    assert same_weights(Path("whole"), Path("cut"))

    network = sys.modules.pop("my_grid").HashGrid
    module = pipeline.load(whole, lambda i, o, texture_size: network(i, o, texture_size, bits=12, grids=3, width=24))
    Path("my_grid.py").unlink()
    pipeline.register()
    bsdf = mi.load_dict({"type": "neural", "filename": "whole", "level": 0.4})
    wi, wo, uv = queries()
    expected = module(wi, wo, uv=uv, level=0.4).detach().numpy()
    np.testing.assert_allclose(at_uv(bsdf, wi, wo, uv), expected, rtol=1e-3, atol=1e-6)
    assert passes_chi2(bsdf, 50)

    # The texture is in the table: the same network is far worse at other places.
    source = pipeline.batches(maps, steps=1, batch_size=4096)
    batch = next(source)
    at_level_0 = batch.point[:, 2] == 0
    wi, wo, uv, value = (x[at_level_0] for x in (batch.wi, batch.wo, batch.point[:, :2], batch.value))
    here, elsewhere = ((module(wi, wo, uv=x).log1p() - value.log1p()).abs().mean() for x in (uv, uv.flip(0)))
    assert here < 0.7 * elsewhere


class Image(nn.Module):
    """It has nothing but a table."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.texels = nn.Parameter(torch.zeros(1, outputs, 4, 8))

    def forward(self, x):
        grid = x[None, :, None, -3:-1] * 2 - 1
        return nn.functional.grid_sample(self.texels, grid, "nearest", "border", align_corners=False)[0, :, :, 0].T


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["eager", in_full("compiled")])
def test_a_grid_learns_a_tiled_image_the_right_way_up(engine):
    colours = noise(4, 8, 3, 0.2, 0.9)
    tiled = bitmap(colours, filter_type="nearest", to_uv=mi.ScalarTransform3f().scale([2, 3]))
    material = {"type": "diffuse", "reflectance": tiled}
    run = pipeline.fit(material, network=Image, steps=300, engine=engine, model={"inputs": "none"}, **QUICK)
    learned = np.pi * np.exp(run.net.model.own_state["texels"][0].transpose(1, 2, 0) - 2)
    assert np.corrcoef(learned.ravel(), colours.ravel())[0, 1] > 0.9  # The coarse levels pull it towards grey.
    assert run.summary["quality"]["holds_outside"]


@pytest.mark.slow
def test_a_network_with_a_table_ships_in_gltf_as_its_stand_in(command):
    colours = noise(4, 8, 3, 0.2, 0.9)
    material = {"type": "diffuse", "reflectance": bitmap(colours, filter_type="nearest")}
    pipeline.fit(material, out="run", network=Image, steps=300, model={"inputs": "none"}, **QUICK)
    assert "Without networks=all" in command("export", "run=run", "to=gltf", "networks=all", status=1)

    assert "ships as its stand-in alone" in command("export", "run=run", "to=gltf", "goal.psnr=99")
    asset = Asset(Path("run/export/neural.glb"))
    assert NETWORKS not in asset.gltf.extensionsUsed
    texture = asset.material(0)["pbrMetallicRoughness"]["baseColorTexture"]["index"]
    baked = np.asarray(PIL.Image.open(io.BytesIO(asset.image_bytes(asset.image_of(texture))))) ** 2.2
    assert np.corrcoef(baked.ravel(), colours.ravel())[0, 1] > 0.9


@pytest.mark.parametrize(
    ("wrap", "expected"), [("repeat", [0.75, 0.25, 0.5]), ("mirror", [0.25, 0.75, 0.5]), ("clamp", [0, 1, 1])]
)
def test_the_network_gets_uv_in_the_unit_square_and_a_level_that_exists(wrap, expected):
    x = np.float32([-0.25, 1.25, 2.5])
    u, v, level = Coordinates(Grid(4, 2, wrap=wrap)).at(NUMPY, [x, 0 * x - 1e-9, x], no_texture)
    np.testing.assert_allclose(u, expected, atol=1e-6)
    assert max(*u, *v) < 1
    assert level.tolist() == [0, 1.25, 2]


@pytest.mark.parametrize(
    ("material", "settings", "words"),
    [
        ("gold", {"network": Image}, "has no texture"),
        (PAINT, {}, "network of your own"),
        (PAINT, {"network": Image, "encoder": nn.Linear}, "cannot go with"),
        ({"type": "mask", "opacity": {"type": "checkerboard"}, "bsdf": PAINT}, {"network": Image}, "delta lobes"),
        (PAINT, {"network": Image, "optimizer": {"table_lr": 0.0}}, "out of range"),
        (PAINT, {"optimizer": {"table_lr": 0.1}}, "Leave it out"),
    ],
)
def test_mistakes_are_named(material, settings, words):
    with pytest.raises(pipeline.PipelineError, match=words):
        pipeline.fit(material, steps=2, **QUICK | settings)
