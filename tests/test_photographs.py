"""A material from photographs of a flat sample, held to the material that Mitsuba took them of."""

from pathlib import Path

import captures
import mitsuba as mi
import numpy as np
import pytest
import torch
from captures import IRRADIANCE, SIDE, dome, on_a_square, psnr, true_maps, under_distant_lamps, write_stack
from helpers import SMALL, interrupted, same_weights, values_of
from PIL import Image

import pipeline
from pipeline import spherical
from pipeline.finished_runs.rendering import render_run
from pipeline.finished_runs.stored import reopened
from pipeline.frameworks.host import on_host
from pipeline.materials.single import load_material
from pipeline.model.layout import RowKind
from pipeline.quality.renders import RenderJob
from pipeline.references.photographed.plain_brdf import Parameters, PlainBrdf
from pipeline.run_folder import RunFolder
from pipeline.sampling.stream import Stream

ASIDE = np.array([0.5, 0.5, 0.5**0.5])
NEW_LAMPS = spherical.turned(dome(7), 1.0)
UV = np.stack(np.meshgrid(*[(np.arange(SIDE) + 0.5) / SIDE] * 2), axis=-1).reshape(-1, 2)


def sample_of(path, **keys):
    return load_material({"type": "photos", "path": path, **keys}).surface.reference


def from_aside(material):
    return under_distant_lamps(on_a_square(material), NEW_LAMPS, ASIDE)


def maps_from_aside(reference):
    """The pictures of `from_aside`, of a reference whose y points to an image's top."""
    si = mi.SurfaceInteraction3f()
    si.wi, si.uv = mi.Vector3f(*ASIDE.tolist()), mi.Point2f(np.float32(UV.T).copy())
    si.dp_du, si.n, si.sh_frame = mi.Vector3f(1, 0, 0), mi.Normal3f(0, 0, 1), mi.Frame3f(mi.Vector3f(0, 0, 1))
    si.dp_dv = mi.Vector3f(0, -1, 0)
    values = [np.array(reference.bsdf.eval(mi.BSDFContext(), si, mi.Vector3f(*w.tolist()))).T for w in NEW_LAMPS]
    return IRRADIANCE * np.reshape(values, (-1, SIDE, SIDE, 3))


def pictures_of(net, lamps, view=(0, 0, 1), uv=UV, level=0):
    def value(lamp):
        wi, wo = (torch.tensor(np.tile(w, (len(uv), 1))).float() for w in (view, lamp))
        return net(wi, wo, uv=torch.tensor(uv).float(), level=level).detach().numpy()

    side = round(len(uv) ** 0.5)
    return IRRADIANCE * np.reshape([value(lamp) for lamp in lamps], (-1, side, side, 3))


def test_the_plain_brdf_is_mitsubas():
    wi, wo = map(spherical.cosine_hemisphere, np.random.default_rng(0).random((2, 1000, 2)))
    normal = 0.5 + 0.5 * spherical.normalized(np.float32([0.6, -0.4, 1]))
    inner = {"base_color": {"type": "rgb", "value": [0.7, 0.3, 0.1]}, "roughness": 0.3, "metallic": 0.4}
    bitmap = {"type": "bitmap", "raw": True, "data": mi.TensorXf(np.tile(normal, (2, 2, 1)))}
    bsdf = mi.load_dict({"type": "normalmap", "normalmap": bitmap, "bsdf": {"type": "principled", **inner}})
    texel = Parameters(*map(mi.Float, (0.7, 0.3, 0.1, 0.6, -0.4, float(np.log(0.3)), 0.4)))
    ours = on_host(lambda wi, wo: PlainBrdf(wi, wo).value(texel), wi, wo)
    np.testing.assert_allclose(ours, values_of(bsdf, wi, wo), rtol=1e-3, atol=1e-5)


def test_maps_are_recovered_through_clipping_uneven_lamps_and_a_mask(caplog):
    gains = np.exp(np.random.default_rng(1).normal(0, 0.1, 24))
    pictures = captures.dome_pictures() * (gains / np.median(gains))[:, None, None, None]
    assert np.mean(pictures > 1) > 0.005
    pictures[:, -4:] = np.random.default_rng(0).random(pictures[:, -4:].shape)
    folder = write_stack(Path("stack"), pictures, dome())
    Image.fromarray(np.indices((SIDE, SIDE))[0] < SIDE - 4).save(folder / "mask.png")

    sample = sample_of(folder, lamp_strength=IRRADIANCE)
    assert psnr(from_aside(captures.true_material())[:, :-4], maps_from_aside(sample)[:, :-4]) > 36
    np.testing.assert_allclose(sample.seen.lamp_gains / gains[sample.fitted] * np.median(gains), 1, atol=0.06)
    assert np.abs(sample.maps.textures["base_color"][-4:, :8].mean(axis=(0, 1)) - [0.48, 0.12, 0.08]).max() < 0.1
    assert "WARNING" not in caplog.text


def test_a_grey_card_gives_the_lamps_strength():
    pictures = captures.dome_pictures()
    pictures[:, :4, -4:] = (0.18 / np.pi * IRRADIANCE * dome()[:, 2])[:, None, None, None]
    sample = sample_of(write_stack(Path("stack"), pictures / 2, dome()), grey_card=[0.95, 0.05])
    assert sample.maps.strength == pytest.approx(IRRADIANCE / 2, rel=0.02)
    assert np.median(sample.maps.textures["base_color"] / true_maps()["base_color"]) == pytest.approx(1, abs=0.03)


def test_a_shifted_picture_a_flipped_lamp_and_one_that_was_off_are_named_and_left_out(caplog):
    pictures = captures.dome_pictures()
    pictures[9] = np.roll(pictures[9], (-2, 3), axis=(0, 1))
    pictures[20] = np.random.default_rng(0).uniform(0, 0.002, pictures[20].shape)
    lamps = dome()
    lamps[15, 1] *= -1
    sample = sample_of(write_stack(Path("stack"), pictures, lamps), held_out=0)
    assert "09.png does not line up: it is +3 texels to the right and -2 down" in caplog.text
    assert "15.png fits far better with its lamp's y flipped" in caplog.text
    assert "20.png is almost black" in caplog.text
    assert set(range(24)) - set(sample.fitted) == {9, 15, 20}


def test_lamps_that_are_all_flipped_are_named(caplog):
    sample_of(write_stack(Path("stack"), captures.dome_pictures(), dome() * [1, -1, 1]))
    assert "the y of all lamps flipped" in caplog.text
    sample_of(captures.write_flash_capture(Path("flash"), y_sign=-1))
    assert "the y of all cameras and lamps flipped" in caplog.text


def test_flash_photographs_give_the_maps(caplog):
    sample = sample_of(captures.write_flash_capture(Path("flash")), lamp_strength=30)
    assert psnr(from_aside(captures.true_material()), maps_from_aside(sample)) > 30
    assert "WARNING" not in caplog.text


@pytest.mark.parametrize("is_stack", [True, False], ids=["btf", "scattered"])
def test_a_table_with_uv_is_a_flat_sample(is_stack):
    rng = np.random.default_rng(0)
    directions = spherical.cosine_hemisphere(rng.random((2 * 30 * (1 if is_stack else SIDE**2), 2)))
    wi, wo = np.broadcast_to(directions.reshape(2, 30, -1, 3), (2, 30, SIDE**2, 3))
    scene = on_a_square(captures.true_material())
    value = [captures.lit_from(scene, lambda _, w=i: w, lambda _, w=o: w, SIDE) for i, o in zip(wi, wo, strict=True)]
    np.savez(
        "t.npz", wi=wi.reshape(-1, 3), wo=wo.reshape(-1, 3), value=np.reshape(value, (-1, 3)), uv=np.tile(UV, (30, 1))
    )

    run = pipeline.fit("t.npz", steps=600, quiet=True, model={"width": 32})
    truth = from_aside(captures.true_material())
    assert psnr(truth, maps_from_aside(load_material(run.directory / "maps").surface.reference)) > 36
    assert psnr(truth, pictures_of(pipeline.load(run.model_path), NEW_LAMPS, ASIDE)) > 26
    if is_stack:
        assert "psnr" in render_run(RunFolder(run.directory), RenderJob(8, 2, mi.variant(), None))  # beside its maps


def shadowed(folder):
    return {"type": "photos", "path": str(captures.shadowed_stack(folder)), "lamp_strength": IRRADIANCE, "held_out": 2}


@pytest.fixture
def run(fitted):
    return fitted(shadowed, model={"width": 32}, sampling={"steps_per_launch": 25})


def test_the_network_learns_what_the_maps_miss_and_falls_back_to_them(run):
    net = pipeline.load(run.model_path)
    assert psnr(captures.shadowed_pictures(NEW_LAMPS), pictures_of(net, NEW_LAMPS)) > 33
    quality = run.summary["quality"]
    assert quality["psnr"] > quality["psnr_of_plain_maps"] + 2
    assert (quality["verdict"], quality["held_out_photographs"], len(quality["each"])) == ("good", 2, 2)

    # The upper half has no shadow, so its maps are the truth.
    upper = np.s_[:, : SIDE // 2 - 2]
    aside = pictures_of(net, NEW_LAMPS, ASIDE)
    assert psnr(from_aside(captures.true_material())[upper], aside[upper]) > 28
    assert psnr(maps_from_aside(load_material(run.directory / "maps").surface.reference), aside) > 30


def test_a_coarse_level_is_the_mean_of_the_photographs(run):
    centres = (np.stack(np.meshgrid(range(4), range(4)), axis=-1).reshape(-1, 2) + 0.5) / 4
    coarse = pictures_of(pipeline.load(run.model_path), NEW_LAMPS[2:], uv=centres, level=3)
    means = captures.shadowed_pictures(NEW_LAMPS[2:]).reshape(-1, 4, 8, 4, 8, 3).mean(axis=(2, 4))
    np.testing.assert_allclose(coarse.mean(axis=(0, 1, 2)), means.mean(axis=(0, 1, 2)), rtol=0.04)
    assert psnr(means, coarse) > 30


def test_the_run_says_what_it_does_not_know_and_is_evaluated_again(run):
    assert "Its cameras are 0° off its normal, its lamps 9° to 69°" in (run.directory / "train.log").read_text("utf-8")
    assert Image.open(run.directory / "final_photographs.png").width > 3 * SIDE
    assert run.evaluate()["psnr"] == pytest.approx(run.summary["quality"]["psnr"], abs=0.01)
    assert (run.directory / "directions.png").exists()


def test_only_a_row_that_is_marked_as_coarse_may_be_negative(run):
    """The error of any other takes the target's logarithm. In the first steps, no row is marked."""
    with reopened(RunFolder(run.directory), mi.variant()) as (kind, _):
        stream = Stream(kind.dataset, pipeline.load(run).encoding, 1024, 25, seed=0)
        rows = torch.cat([stream.hand_off(stream.launch(chunk)).flatten(0, 1) for chunk in (0, 1000)])
    targets, is_coarse = rows[:, stream.layout.value], rows[:, stream.layout.kind] == RowKind.COARSE
    assert targets[~is_coarse].min() >= 0 > targets[is_coarse].min()


def test_a_network_of_your_own_trains_and_size_auto_says_why_it_cannot():
    def network(inputs, outputs):
        return torch.nn.Sequential(torch.nn.Linear(inputs, 8), torch.nn.SiLU(), torch.nn.Linear(8, outputs))

    folder = captures.shadowed_stack(Path("stack"))
    assert pipeline.fit(folder, network=network, steps=40, quiet=True).summary["quality"]["psnr"] > 10
    with pytest.raises(pipeline.PipelineError, match=r"photographs, .* cannot be rendered"):
        pipeline.fit(folder, size="auto", quiet=True)


def test_with_none_held_out_a_photograph_is_not_its_own_nearest():
    capture = {"type": "photos", "path": captures.shadowed_stack(Path("stack")), "held_out": 0}
    up = torch.tensor([0.0, 0.0, 1.0])
    quality = pipeline.score(lambda wi, wo, **_: 0.1 * (wo @ up)[:, None].expand(-1, 3), capture)
    assert quality["held_out_photographs"] == 0
    assert 10 < quality["psnr_of_nearest"] < 30


@pytest.mark.slow
def test_a_run_resumes_exactly_and_never_sees_what_is_held_out(monkeypatch):
    folder = captures.shadowed_stack(Path("stack"))
    settings = {"steps": 64, "log_interval": 32, "sampling": {"steps_per_launch": 8}, "quiet": True, **SMALL}
    settings["texture"] = {"latents": "learned"}
    whole = pipeline.fit(folder, out="whole", **settings)
    assert "Its brightness is a guess" in Path("whole/train.log").read_text("utf-8")

    for name in whole.summary["quality"]["each"]:
        Image.fromarray(np.asarray(Image.open(folder / name)) // 2).save(folder / name)
    interrupted(monkeypatch, folder, out="parts", **settings)
    pipeline.fit(resume="parts", quiet=True)
    assert same_weights(Path("whole"), Path("parts"))
