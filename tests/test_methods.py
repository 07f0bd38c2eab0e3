"""The published methods, as experiments."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from bsdf_checks import at_uv, load_neural, queries
from helpers import in_full, random_pairs, values_of
from test_nbrdf import write_keras
from texture_sets import write_set
from tiles import ball_on_a_floor
from torch.nn.functional import grid_sample

import pipeline
from pipeline.config import defaults, settings_from
from pipeline.materials.single import load_material
from pipeline.methods.neumip import NeuMip, Pyramid
from pipeline.methods.nvidia import Decoder

QUICK = {"steps": 60, "batch_size": 256, "threads": 1, "quiet": True}
PAINT = {"type": "diffuse", "reflectance": {"type": "checkerboard"}}


def upper_pairs():
    return [w * np.sign(w[:, 2:]) for w in random_pairs()]


def test_nbrdf_has_the_papers_shape_and_loss_and_trains_fused(fitted):
    run = fitted("gold", experiment="nbrdf", steps=2000, log_interval=50)
    assert run.net.sizes == (5, 21, 21, 3)
    assert run.summary["engine"] == "fused"
    batch = next(pipeline.batches("gold", steps=1, batch_size=2**15, seed=1))
    papers_loss = (run.net(batch.wi, batch.wo).log1p() - batch.value.log1p()).abs().mean().item()
    assert run.summary["loss"] == pytest.approx(papers_loss, rel=0.3)
    assert papers_loss < 0.1


def test_published_weights_are_scored_as_they_are_and_make_a_row(command):
    Path("networks").mkdir()
    write_keras("networks/RoughConductor.H5")
    write_keras("networks/other.h5", (6, 8, 3))
    command(
        "train", "-m", "bsdf=gold", "experiment=nbrdf_published", "init=networks", "hydra.sweep.dir=table/published"
    )
    command("train", "-m", "bsdf=gold", "experiment=nbrdf", "steps=20", "hydra.sweep.dir=table/trained")

    (folder,) = Path("table/published").glob("0_*")
    wi, wo = upper_pairs()
    expected = values_of(load_material("networks/RoughConductor.H5").surface.bsdf, wi, wo)
    np.testing.assert_allclose(pipeline.load(folder)(wi, wo).detach(), expected, rtol=1e-3, atol=1e-6)
    assert json.loads((folder / "summary.json").read_text())["steps"] == 0
    command("report", "runs=table")
    assert "published" in Path("table/report.tex").read_text()

    with pytest.raises(pipeline.PipelineError, match="has 0 networks for"):
        pipeline.fit("plastic", experiment="nbrdf_published", init="networks")
    with pytest.raises(pipeline.PipelineError, match="without init"):
        pipeline.fit("gold", experiment="nbrdf_published")


@pytest.mark.parametrize("experiment", ["nbrdf", "nbrdf_published", "neumip", "nvidia"])
def test_no_recipe_calibrates_a_published_method(experiment):
    settings = settings_from({"experiment": experiment})
    assert defaults(["measured", "saturated"]).calibrate
    assert not settings.over(settings.recipe(["measured", "saturated"])).calibrate


def test_a_pyramid_interpolates_a_texture_that_repeats():
    pyramid = Pyramid((12, 6), levels=2, channels=2)
    torch.nn.init.normal_(pyramid.texels.weight)
    tiled = pyramid.texels.weight[72:].view(3, 6, 2).permute(2, 0, 1).repeat(1, 1, 3, 3)
    grid = torch.rand(100, 2) * 1.6 - 0.8
    expected = grid_sample(tiled, grid[None, None], align_corners=False)[0, :, 0].T
    torch.testing.assert_close(pyramid(grid.T * 1.5 + 0.5, torch.ones(1, 100).long()), expected, atol=1e-5, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("experiment", "network", "write"),
    [
        ("neumip", NeuMip, ball_on_a_floor),
        ("nvidia", Decoder, write_set),
        in_full("neumip", NeuMip, write_set),
    ],
)
def test_a_method_renders_as_its_module_computes(experiment, network, write):
    run = pipeline.fit(write(Path("material")), experiment=experiment, texture={"resolution": 8}, **QUICK)
    wi, wo, uv = queries(512)
    expected = pipeline.load(run, network)(wi, wo, uv=uv, level=0.7).detach().numpy()
    np.testing.assert_allclose(at_uv(load_neural(run, level=0.7), wi, wo, uv), expected, rtol=1e-3, atol=1e-6)
    assert run.net.encoding.latents.y_follows_v == (write is ball_on_a_floor)


@pytest.mark.slow
def test_one_sweep_has_all_four_and_can_be_resumed(command):
    sweep = ("train", "-m", "bsdf=gold", "experiment=ours,nbrdf,neumip,nvidia", "steps=10", "batch_size=64")
    command(*sweep, "hydra.sweep.dir=sweep")
    runs = sorted(Path("sweep").glob("[0-3]_*"))
    assert len({pipeline.load(run).weights.numel() for run in runs}) == 4
    report = command("report", "runs=sweep")
    assert all(name in report for name in ("ours", "nbrdf", "neumip", "nvidia"))
    assert "already complete" in command("train", f"resume='{runs[2]}'", "experiment=neumip", "steps=10")
    assert "conflicts" in command("train", f"resume='{runs[2]}'", "experiment=nvidia", status=1)


@pytest.mark.parametrize(
    ("experiment", "material", "settings", "kind"),
    [
        ("nbrdf", lambda: PAINT, {}, "textured"),
        ("nvidia", lambda: ball_on_a_floor(Path("tile")), {}, "patch"),
        ("neumip", lambda: "gold", {"vary": {"alpha": [0.1, 0.3]}}, "family"),
    ],
)
def test_a_method_refuses_what_it_is_not_for(experiment, material, settings, kind):
    with pytest.raises(pipeline.PipelineError, match=f"does not apply to .*, whose kind is {kind}"):
        pipeline.fit(material(), experiment=experiment, out="run", **settings)
    assert not Path("run").exists()
