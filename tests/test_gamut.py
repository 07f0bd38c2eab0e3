"""Colours outside sRGB, which have a negative channel there, are fitted and scored as they are."""

import json
import shutil
from pathlib import Path

import drjit as dr
import mitsuba as mi
import numpy as np
import pytest
import torch
from bsdf_checks import furnace, load_neural
from helpers import SMALL, preset, write_bitmap
from materialx_files import diffuse, image, write
from stored_models import stored

import pipeline
from pipeline import config, spherical
from pipeline.exports.environment_fit import fit_environment_lobes
from pipeline.frameworks import arrays
from pipeline.materials.loading import material_for
from pipeline.materials.single import load_material
from pipeline.model.gamut import SRGB
from pipeline.model.model_file import read_model
from pipeline.model.ops import NUMPY
from pipeline.model.scatterer import Scatterer
from pipeline.references.probing.gamut_probe import choose_gamut

ALBEDO = (0.1, 0.3, 0.05)  # of `Saturated`. With its negative values set to zero, the red would be 0.16.
CYAN = (-0.1, 0.4, 0.3)
QUICK = {"steps": 600, "threads": 1, "quiet": True, **SMALL}


class Saturated(pipeline.Reference):
    """Its red is negative near the normal."""

    facts = pipeline.Facts(is_noisy=False)

    def estimate(self, si, wo, sampler):
        red = 0.1 + 0.8 * (0.5 - wo.z * wo.z)
        return dr.select((si.wi.z > 0) & (wo.z > 0), mi.Color3f(red, 0.3, 0.05) * wo.z / dr.pi, 0)


class NoisyMatte(pipeline.Reference):
    """Each channel has noise of its own, with a mean of zero."""

    def __init__(self, colour):
        self.colour = mi.Color3f(*colour)

    def estimate(self, si, wo, sampler):
        noise = mi.Color3f(sampler.next_1d(), *sampler.next_2d()) - 0.5
        return dr.select((si.wi.z > 0) & (wo.z > 0), (self.colour + noise) * wo.z / dr.pi, 0)


class CyanRays(pipeline.Reference):
    def scatter(self, si, sampler):
        return mi.warp.square_to_cosine_hemisphere(sampler.next_2d()), dr.select(si.wi.z > 0, mi.Color3f(*CYAN), 0)


def matte(colour):
    return {"type": "diffuse", "reflectance": {"type": "srgb", "color": list(colour), "unbounded": True}}


def cosine_pairs(count=4096):
    rng = np.random.default_rng(0)
    return (spherical.cosine_hemisphere(rng.random((count, 2))) for _ in range(2))


def cyan_table():
    wi, wo = cosine_pairs()
    np.savez("cyan.npz", wi=wi, wo=wo, brdf=np.tile(CYAN, (len(wi), 1)) / np.pi)
    return "cyan.npz"


def albedo_of(net, **where):
    wi, _ = cosine_pairs(1024)
    wo = spherical.from_angles(np.sqrt((np.arange(1024) + 0.5) / 1024), np.arange(1024) * 2.4)
    return (net(wi, wo, **where).detach().numpy() * np.pi / wo[:, 2:]).mean(axis=0)


@pytest.mark.parametrize(
    "colours",
    [
        [CYAN],
        [(0.05, -0.1, 0.4)],
        [(-0.2, 0.3, -0.25)],
        [(-0.1, 0.4, 0.3), (0.7, -0.05, 0.1), (0.6, 0.4, -0.1), (-0.03, 0.0, 0.5)],
    ],
)
def test_a_gamut_holds_its_colours_and_gives_them_back(colours):
    colours = np.float32(colours)
    gamut = choose_gamut([colours])
    widened = np.array(gamut.from_srgb(colours.T))
    assert widened.min() >= 0
    np.testing.assert_allclose(gamut.to_srgb(widened), colours.T, atol=1e-6)
    assert [margin > 0 for margin in gamut.margins] == list((colours < 0).any(axis=0))


def test_a_material_within_srgb_gets_no_gamut_even_if_its_noise_is_negative():
    assert preset("gold").traits.gamut == SRGB
    assert load_material(NoisyMatte((0.3, 0.2, 0.25))).traits.gamut == SRGB


@pytest.mark.slow
def test_a_negative_channel_is_fitted_rendered_and_called_good(fitted):
    run = fitted(Saturated(), **QUICK)
    np.testing.assert_allclose(albedo_of(run.net), ALBEDO, atol=0.003)
    np.testing.assert_allclose(furnace(load_neural(run, shared=True), spp=256), ALBEDO, atol=0.004)
    assert run.summary["quality"]["verdict"] == "good"


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [cyan_table, lambda: NoisyMatte(CYAN), CyanRays],
    ids=["table", "noisy", "rays"],
)
def test_every_source_fits_a_negative_channel(make):
    np.testing.assert_allclose(albedo_of(pipeline.fit(make(), **QUICK).net), CYAN, atol=0.01)


def collection_of(folder, colours):
    folder.mkdir()
    for name, colour in colours.items():
        (folder / f"{name}.json").write_text(json.dumps(matte(colour)))
    return folder


@pytest.mark.slow
def test_a_collection_tells_apart_members_that_differ_only_below_zero(tmp_path, caplog):
    colours = {"cyan": CYAN, "deeper": (-0.2, 0.4, 0.3), "grey": (0.5, 0.5, 0.5)}
    net = pipeline.load(pipeline.fit(collection_of(tmp_path / "paints", colours), **QUICK))
    for name, colour in colours.items():
        np.testing.assert_allclose(albedo_of(net, member=name), colour, atol=0.01)

    (tmp_path / "yellow.json").write_text(json.dumps(matte((0.6, 0.5, -0.1))))
    net.join(tmp_path / "yellow.json")
    assert "more saturated than the collection's gamut" in caplog.text


def test_a_collection_has_a_gamut_for_each_member(tmp_path):
    folder = collection_of(tmp_path / "paints", {"cyan": CYAN, "yellow": (0.6, 0.5, -0.1)})
    red, green, blue = material_for(config.compose({}), folder).traits.gamut.margins
    assert (red > 0, green > 0, blue > 0) == (True, False, True)


ACES_CYAN = (0.05, 0.4, 0.3)  # in ACEScg
ACES_CYAN_IN_SRGB = (-0.1884, 0.4466, 0.2931)  # by OpenColorIO's matrix
GREY = (0.5, 0.5, 0.5)


def write_halves(path, left):
    Path(path).parent.mkdir(exist_ok=True)
    write_bitmap(path, np.float32([[left] * 4 + [GREY] * 4] * 8))


def mitsuba_halves():
    write_halves("halves.pfm", ACES_CYAN_IN_SRGB)
    return {"type": "diffuse", "reflectance": {"type": "bitmap", "filename": "halves.pfm", "raw": True}}


def materialx_halves():
    write_halves("halves.exr", ACES_CYAN)
    return {"type": "file", "path": str(write("a.mtlx", diffuse(image("halves.exr", space="acescg"))))}


def maps_halves(name, left):
    write_halves(f"set/{name}.exr", left)
    return {"type": "file", "path": "set", "specular": 0.0, "roughness": 0.5}


TEXTURED = {
    "Mitsuba": mitsuba_halves,
    "MaterialX": materialx_halves,
    "maps in ACEScg": lambda: maps_halves("a_color_ACEScg", ACES_CYAN),
    "maps in linear sRGB": lambda: maps_halves("a_color", ACES_CYAN_IN_SRGB),
}


@pytest.mark.parametrize("name", TEXTURED)
def test_a_textured_source_keeps_a_saturated_colour(name, caplog):
    material = load_material(TEXTURED[name]())
    up = mi.Vector3f(0, 0, 1)
    value = material.surface.at(mi.Float(0.25), mi.Float(0.5)).target(up, up).value
    np.testing.assert_allclose(np.pi * np.ravel(value), ACES_CYAN_IN_SRGB, atol=0.002)
    assert material.traits.gamut.is_wide
    assert "clipped" not in caplog.text


@pytest.mark.slow
def test_a_texture_fits_a_negative_channel_on_every_level():
    net = pipeline.fit(mitsuba_halves(), **QUICK | {"steps": 2000}).net
    mean = np.mean([ACES_CYAN_IN_SRGB, GREY], axis=0)
    for u, level, colour in (
        (0.25, 0, ACES_CYAN_IN_SRGB),
        (0.75, 0, GREY),
        (0.25, 1, ACES_CYAN_IN_SRGB),
        (0.5, 3, mean),
    ):
        np.testing.assert_allclose(albedo_of(net, uv=torch.tensor([u, 0.5]), level=level), colour, atol=0.02)


@pytest.mark.slow
def test_a_family_fits_a_channel_that_is_negative_over_a_part_of_its_range():
    blend = {"type": "blendbsdf", "weight": 0.5, "first": matte(CYAN), "second": matte(GREY)}
    net = pipeline.fit(blend, vary={"weight": [0, 1]}, **QUICK | {"steps": 2000}).net
    for weight in (0, 0.1, 1):
        colour = (1 - weight) * np.array(CYAN) + weight * np.array(GREY)
        np.testing.assert_allclose(albedo_of(net, parameters={"weight": weight}), colour, atol=0.01)


def test_batches_hold_the_values_as_they_are():
    batch = next(pipeline.batches(matte(CYAN)))
    torch.testing.assert_close(batch.value.cpu(), torch.tensor(CYAN) * batch.wo.cpu()[:, 2:] / np.pi)


@pytest.mark.slow
def test_a_fit_that_cuts_off_negative_values_is_called_poor():
    def exact(wi, wo):
        return torch.tensor(CYAN) * wo[:, 2:] / np.pi * (wi[:, 2:] > 0) * (wo[:, 2:] > 0)

    right, clamped = (pipeline.score(fit, matte(CYAN)) for fit in (exact, lambda wi, wo: exact(wi, wo).relu()))
    assert (right["verdict"], clamped["verdict"]) == ("good", "poor")
    assert right["smape"] < 1e-4
    assert clamped["albedo_error"] == pytest.approx(0.1 / 0.8, rel=0.02)


@pytest.mark.slow
def test_a_run_that_was_scored_without_its_negative_values_is_scored_again(fitted, tmp_path):
    folder = shutil.copytree(fitted(Saturated(), **QUICK).directory, tmp_path / "run")
    summary = json.loads((folder / "summary.json").read_text())
    del summary["traits"]["gamut"]
    (folder / "summary.json").write_text(json.dumps(summary))
    assert "gamut" in pipeline.fit(Saturated(), resume=folder, quiet=True).summary["traits"]


def test_environment_lobes_add_up_to_the_albedo():
    model = read_model(stored("4-gamut"))
    wi, _ = cosine_pairs(64)
    lobes = fit_environment_lobes(model).at(Scatterer(model, NUMPY, arrays.run, list(wi.T)))
    np.testing.assert_allclose(np.sum([lobe.weight for lobe in lobes], axis=0).mean(axis=1), ALBEDO, atol=0.006)
