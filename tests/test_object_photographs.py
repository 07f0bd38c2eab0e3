import shutil
import signal

import mitsuba as mi
import numpy as np
import object_scenes as scenes
import pytest
import torch
from helpers import read_bitmap
from object_scenes import checkered_ball, heap, setting_of, write_image

import pipeline
from pipeline import PipelineError, spherical
from pipeline.errors import Interrupted
from pipeline.frameworks.host import on_host
from pipeline.materials.single import load_material
from pipeline.model.model_file import read_model
from pipeline.training_engines.base import State

QUICK = {"steps": 1200, "batch_size": 1024, "variant": "llvm_ad_rgb"}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    mi.set_variant("llvm_ad_rgb")
    folder = tmp_path_factory.mktemp("heap")
    heap(folder)
    return folder


@pytest.fixture
def folder(original, tmp_path):
    """A copy of the photographs of the heap, which a test may change."""
    return shutil.copytree(original, tmp_path / "shoot")


def true_values(text):
    bsdf = mi.load_string(text.replace(' id="unknown"', ' version="3.0.0"'))

    def value(wi, wo, uv):
        si = mi.SurfaceInteraction3f()
        si.wi = wi
        si.uv = uv
        return bsdf.eval(mi.BSDFContext(), si, wo)

    return value


def pairs(count=2048):
    return [spherical.cosine_hemisphere(square) for square in np.random.default_rng(0).random((2, count, 2))]


def values_of(net, wi, wo, **point):
    return net(*(torch.tensor(x, dtype=torch.float32) for x in (wi, wo)), **point).detach().numpy()


def recovered(folder, **options):
    return load_material(setting_of(folder, **options)).surface.reference


def test_a_pixel_is_the_sum_of_its_terms_with_shadows_and_later_bounces(original):
    reference = recovered(original)
    known, pixels = reference.shoot.known, reference.shoot.pixels
    truth = true_values(scenes.TWO_COLOURS)

    def shaded(later):
        return known.paths(pixels.place, 128, reference.plain.guess._replace(value=later)).shaded(truth, 128)

    whole = shaded(truth)
    np.testing.assert_allclose(whole.mean(axis=0), pixels.radiance.mean(axis=0), rtol=0.01)
    assert np.abs(whole - pixels.radiance).mean() < 0.08 * pixels.radiance.mean()  # Both are noisy.
    assert reference.lights_itself
    assert shaded(lambda *_: mi.Color3f(0)).mean() < 0.97 * whole.mean()


@pytest.mark.slow
def test_it_recovers_what_the_plain_model_cannot(fitted):
    run = fitted(heap, **QUICK)
    wi, wo = pairs()
    truth = on_host(true_values(scenes.TWO_COLOURS), wi, wo, np.zeros((len(wi), 2)))
    fit = values_of(pipeline.load(run.model_path), wi, wo)
    assert np.abs(fit - truth).mean() < 0.12 * truth.mean()
    np.testing.assert_allclose(fit.mean(axis=0), truth.mean(axis=0), rtol=0.04)

    quality = run.summary["quality"]
    assert (quality["verdict"], quality["held_out_photographs"], list(quality["each"])) == ("good", 1, ["top.exr"])
    assert quality["psnr"] > quality["psnr_of_plain_maps"] + 3
    assert run.summary["warnings"] == []
    assert (run.directory / "final_photographs.png").exists()
    assert "of all pairs of directions were never seen" in (run.directory / "train.log").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_result_is_an_ordinary_reciprocal_model(fitted, command):
    run = fitted(heap, **QUICK)
    net = pipeline.load(run.model_path)
    wi, wo = pairs()
    np.testing.assert_allclose(values_of(net, wi, wo) / wo[:, 2:], values_of(net, wo, wi) / wi[:, 2:], rtol=2e-3)
    assert "ggx" in [lobe.kind for lobe in read_model(run.model_path).mixture.lobes]

    command("evaluate", f"run={run.directory}")
    command("export", f"run={run.directory}", "to=c")
    assert {"directions.png", "evaluation_photographs.png"} <= {file.name for file in run.directory.iterdir()}


@pytest.mark.slow
def test_a_run_that_reads_its_network_resumes_exactly(original, monkeypatch):
    settings = QUICK | {"steps": 100, "log_interval": 10, "sampling.steps_per_launch": 10, "quiet": True}
    whole = pipeline.fit(setting_of(original), out="whole", **settings)

    def renew_and_interrupt(state, renew=State.renew_snapshot):
        renew(state)
        if state.step == 40:  # The run stops after its next span, which is in the middle of a chunk.
            monkeypatch.setattr(type(state), "last_step", stop_at_50)

    def stop_at_50(state, config):
        signal.raise_signal(signal.SIGINT)
        return config.steps

    monkeypatch.setattr(State, "renew_snapshot", renew_and_interrupt)
    with pytest.raises((Interrupted, KeyboardInterrupt), match="50"):
        pipeline.fit(setting_of(original), out="parts", **settings)
    monkeypatch.undo()
    parts = pipeline.fit(setting_of(original), resume=whole.directory.with_name("parts"), quiet=True)
    assert np.array_equal(*(read_model(run.model_path).flat_weights() for run in (whole, parts)))


@pytest.mark.slow
def test_a_texture_is_found_and_recovered(fitted):
    net = pipeline.load(fitted(checkered_ball, **QUICK).model_path)
    wi, wo = pairs()
    uv = np.random.default_rng(1).random((len(wi), 2))
    truth = on_host(true_values(scenes.CHECKERED), wi, wo, uv)
    fine, coarse = (values_of(net, wi, wo, uv=torch.tensor(uv, dtype=torch.float32), level=level) for level in (0, 5))
    assert np.median(np.abs(fine - truth)) < 0.08 * truth.mean()
    np.testing.assert_allclose(coarse.mean(axis=0), truth.mean(axis=0), rtol=0.1)


def test_a_shifted_picture_is_named_and_left_out(folder, caplog):
    write_image(folder / "left.exr", np.roll(read_bitmap(folder / "left.exr"), (2, -3), axis=(0, 1)))
    reference = recovered(folder)
    assert "left.exr does not line up: it is -3 pixels to the right and +2 down" in caplog.text
    assert len(reference.fitted) + len(reference.held_out) == 4


def test_a_picture_of_another_view_is_named(folder, caplog):
    shutil.copy(folder / "top.exr", folder / "back.exr")
    assert 2 not in recovered(folder).fitted
    assert "back.exr does not look like what its sensor sees" in caplog.text


@pytest.mark.parametrize("noise", [0, 0.002])
def test_a_black_picture_is_named_and_does_not_darken_the_fit(original, folder, caplog, noise):
    write_image(folder / "left.exr", np.random.default_rng(0).uniform(0, noise, read_bitmap(folder / "left.exr").shape))
    np.testing.assert_allclose(recovered(folder).plain.colour, recovered(original).plain.colour, atol=0.08)
    assert "left.exr is almost black" in caplog.text


def test_the_background_tells_each_pictures_exposure(original, folder, caplog):
    for name, gain in zip(scenes.CAMERAS, (0.5, 0.5, 0.25, 1, 0.5), strict=True):
        write_image(folder / f"{name.upper()}.PNG", gain * read_bitmap(folder / f"{name}.exr"))
        (folder / f"{name}.exr").unlink()
    exact, found = recovered(original).pixels, recovered(folder).pixels
    assert "times as bright as the scene's" in caplog.text
    assert found.is_clipped.any()
    for photo in range(4):
        counts = (found.photo == photo)[:, None] & ~found.is_clipped
        assert found.radiance[counts].mean() == pytest.approx(exact.radiance[counts].mean(), rel=0.04)


def test_an_image_that_nothing_names_is_not_dropped_without_a_word(folder, caplog):
    for name in ("sky.exr", "rear.exr", "front-msk.exr"):
        shutil.copy(folder / "front.exr", folder / name)
    scene = folder / "scene.xml"
    sky = '<emitter type="envmap"><string name="filename" value="sky.exr"/><float name="scale" value="0.2"/>'
    scene.write_text(scene.read_text().replace('<emitter type="constant"><rgb name="radiance" value="0.2"/>', sky))
    recovered(folder)
    assert "no sensor has their name: front-msk.exr, rear.exr." in caplog.text


def test_the_only_material_of_a_scene_needs_no_id(original):
    assert recovered(original, id=None).fingerprint() == recovered(original).fingerprint()


def test_a_mask_takes_pixels_out_and_changes_the_fingerprint(original, folder):
    mask = np.ones_like(read_bitmap(folder / "front.exr"))
    mask[:, :20] = 0
    write_image(folder / "front_mask.png", mask)
    masked = recovered(folder)
    assert masked.shoot.of_photos([0]).place[:, 1].min() > 20
    assert masked.fingerprint() != recovered(original).fingerprint()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (' id="left"', "", "a sensor with no id"),
        ('id="left"', 'id="right side"', "no image for the sensor right side"),
        (
            '"width" value="40"',
            '"width" value="41"',
            "has 40 × 32 pixels, and the film of the sensor front has 41 × 32",
        ),
        ('"width" value="40"', '"width" value="9000000"', "the limits are 512 and 268,435,456"),
        (scenes.LAMPS, "", "has no emitter"),
        ('<ref id="unknown"/>', "", "no shape has the BSDF unknown"),
        ('<ref id="unknown"/>', '<bsdf type="mask"><ref id="unknown"/></bsdf>', "only a part of a mask"),
        ('type="diffuse"', 'type="dielectric"', "lets light through"),
        ('<ref id="unknown"/>', '<ref id="unknown"/><boolean name="flip_normals" value="true"/>', "normals point"),
    ],
)
def test_a_scene_that_cannot_be_fitted_is_refused(folder, old, new, message):
    scene = folder / "scene.xml"
    scene.write_text(scene.read_text().replace(old, new))
    with pytest.raises(PipelineError, match=message):
        recovered(folder)


@pytest.mark.full
def test_a_two_sided_stand_in_gives_a_two_sided_material(original, folder):
    scene = folder / "scene.xml"
    inside_out = '<bsdf type="twosided"><ref id="unknown"/></bsdf><boolean name="flip_normals" value="true"/>'
    scene.write_text(scene.read_text().replace('<ref id="unknown"/>', inside_out))
    material = load_material(setting_of(folder))
    assert material.traits.support.back
    np.testing.assert_allclose(material.surface.reference.plain.colour, recovered(original).plain.colour, atol=0.05)


def test_settings_that_do_not_apply_are_refused(original):
    with pytest.raises(PipelineError, match="from 0 to 2"):
        recovered(original, held_out=3)
    with pytest.raises(PipelineError, match="applies to a flat sample"):
        recovered(original, lamp_strength=2)
    with pytest.raises(PipelineError, match="no multiple of 64"):
        pipeline.fit(setting_of(original), batch_size=1000, quiet=True)
    with pytest.raises(PipelineError, match="no values for a loop of your own"):
        pipeline.batches(setting_of(original))
    with pytest.raises(PipelineError, match="only for photographs of an object"):
        pipeline.fit("diffuse", loss="by_pixel", quiet=True)
