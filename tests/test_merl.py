"""The tables here are written from known BSDFs, by the published description of the format."""

import gc

import mitsuba as mi
import numpy as np
import pytest
import torch
from bsdf_checks import furnace, load_neural
from helpers import read_bitmap, seeded, values_of
from hypothesis import given
from hypothesis import strategies as st

import pipeline
from pipeline import spherical
from pipeline.frameworks.host import on_host
from pipeline.materials.single import load_material
from pipeline.readers.measured import merl
from pipeline.rendering.preview import preview_scene
from pipeline.rendering.scenes import render


def directions(theta_h, theta_d, phi_d, phi_h=0.0):
    """wi and wo at fractional indices of the table."""
    theta_h, d = (theta_h / 90) ** 2 * np.pi / 2, spherical.from_angles(np.cos(np.radians(theta_d)), np.radians(phi_d))
    cos, sin = np.cos(theta_h), np.sin(theta_h)
    tilted = (np.column_stack([x * cos + d[:, 2] * sin, y, d[:, 2] * cos - x * sin]) for x, y in (d.T[:2], -d.T[:2]))
    return tuple(spherical.turned(w, phi_h) for w in tilted)


def write_table(path, f):
    planes = np.where(f < 0, -1, f * 1500 / [1, 1.15, 1.66]).T
    path.write_bytes(np.array([90, 90, 180], "<i4").tobytes() + planes.astype("<f8").tobytes())
    return path


@seeded(200)
@given(st.integers(3, 89), st.integers(1, 89), st.integers(0, 179), st.floats(0, 6.3), st.floats(0.2, 0.8))
def test_a_pair_falls_in_its_cell_either_way_round(i, j, k, phi_h, offset):
    wi, wo = directions(*(np.array([index + offset]) for index in (i, j, k)), phi_h)
    assert on_host(merl.table_index, np.vstack([wi, wo]), np.vstack([wo, wi])).tolist() == [(i * 90 + j) * 180 + k] * 2


def test_any_pair_stays_inside_the_table():
    axes = np.vstack([np.eye(3), -np.eye(3)])
    assert on_host(merl.table_index, np.repeat(axes, 6, axis=0), np.tile(axes, (6, 1))).max() < 90 * 90 * 180


@pytest.mark.slow
def test_a_table_of_a_known_bsdf_fits_it_across_its_gaps(tmp_path):
    known = load_material({"type": "roughplastic", "alpha": 0.2, "diffuse_reflectance": [0.1, 0.3, 0.6]}).surface.bsdf
    wi, wo = directions(*(np.indices(merl.SHAPE).reshape(3, -1) + 0.5))
    f = values_of(known, wi, wo) / np.abs(wo[:, 2:])
    gaps = np.random.default_rng(0).random(len(f)) < 0.6  # unmasked, the majority would pull the fit to zero
    f[gaps | (wi[:, 2] <= 0) | (wo[:, 2] <= 0)] = -1
    path = write_table(tmp_path / "known.binary", f)

    run = pipeline.fit(path, steps=2000)
    assert run.summary["traits"]["unknown_share"] == pytest.approx(0.6, abs=0.05)
    assert run.summary["traits"]["isotropic"]
    assert run.summary["kernels_per_step"] == 1 / run.summary["steps_per_launch"]
    wi, wo = spherical.cosine_hemisphere(np.random.default_rng(1).random((4000, 2))).reshape(2, -1, 3)
    fit = run.net(torch.tensor(wi), torch.tensor(wo)).detach().numpy()
    assert spherical.smape(fit, values_of(known, wi, wo)) < 0.01
    gc.collect()  # a render compiles every BSDF that is alive
    np.testing.assert_allclose(furnace(load_neural(run, shared=True)), furnace(known), rtol=0.01)

    # The table is black in its gaps, and the fit is not.
    run.render(height=16, spp=64)
    table, fit = (read_bitmap(run.directory / f"{name}.exr") for name in ("reference", "neural"))
    truth = render(mi.load_dict(preview_scene([known], 16)), spp=64, seed=0)
    np.testing.assert_allclose(fit.mean(axis=(0, 1)), truth.mean(axis=(0, 1)), rtol=0.01)
    assert table.mean() < fit.mean()


@pytest.mark.parametrize(
    ("content", "message"), [(b"Z\0\0\0Z\0\0\0\xb4\0\0\0" + bytes(800), "truncated"), (b"<html>", "not a MERL file")]
)
def test_damaged_tables(tmp_path, content, message):
    (tmp_path / "a.binary").write_bytes(content)
    with pytest.raises(pipeline.PipelineError, match=message):
        load_material("a.binary")
