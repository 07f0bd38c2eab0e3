"""The plugin's tuned code gives what the plain code gives, and works when it is frozen."""

import drjit as dr
import mitsuba as mi
import numpy as np
import pytest
from helpers import in_full
from stored_models import KINDS, stored

import pipeline
from pipeline.frameworks import arrays, traced, traced_latents
from pipeline.frameworks.host import on_host
from pipeline.model.latent_texture import WRAPS, Grid, LatentTexture
from pipeline.model.ops import NUMPY


def test_the_quick_logarithm_is_right_over_all_normal_numbers():
    x = np.geomspace(1e-37, 1e38, 10_001).astype(np.float32)
    np.testing.assert_allclose(on_host(traced.RENDERING.log, x), np.log(x.astype(float)), rtol=3e-7, atol=5e-7)


@pytest.mark.parametrize(("wrap", "channels"), list(zip((*WRAPS, "repeat"), (4, 8, 12, 16), strict=True)))
def test_the_quick_filter_agrees_with_the_plain_one(wrap, channels):
    rng = np.random.default_rng(0)
    grid = Grid(width=13, height=5, wrap=wrap)
    texels = rng.integers(0, 256, (grid.starts[-1], channels), np.uint8)
    texture = LatentTexture(grid, texels, scale=(1 / 255,) * channels, offset=(0.0,) * channels)
    points = rng.uniform([-2, -2, -1], [3, 3, 5], (4096, 3)).astype(np.float32)

    def look_up(point):
        return traced_latents.latents_at(texture, point, traced_latents.upload(texture), is_render=True)

    expected = np.stack(texture.at(NUMPY, list(points.T), arrays.fetching(texture)), axis=1)
    np.testing.assert_allclose(on_host(look_up, points), expected, atol=1e-4)


def scene_of(kind):
    """A cube is a mesh, and has uvs."""
    pipeline.register()
    properties = {} if kind == "2-textured" else KINDS[kind][2]  # A texture takes its level from the footprint.
    view = mi.ScalarTransform4f().look_at([3, 2, 4], [0, 0, 0], [0, 1, 0])
    return mi.load_dict(
        {
            "type": "scene",
            "integrator": {"type": "path", "max_depth": 2},
            "sky": {"type": "constant"},
            "box": {"type": "cube", "bsdf": {"type": "neural", "filename": str(stored(kind)), **properties}},
            "eye": {
                "type": "perspective",
                "fov": 15,
                "to_world": view,
                "film": {"type": "hdrfilm", "width": 8, "height": 8},
            },
        }
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["2-textured", in_full("2-family"), in_full("2-collection")])
def test_a_frozen_render_of_a_varying_material_on_a_mesh_is_that_of_a_plain_one(kind):
    scene = scene_of(kind)
    frozen = dr.freeze(lambda scene, seed: mi.render(scene, spp=16, seed=seed))
    for number in range(4):
        seed = dr.opaque(mi.UInt32, number)
        expected = np.array(mi.render(scene, spp=16, seed=seed))
        assert expected.std() > 0.001
        np.testing.assert_allclose(frozen(scene, seed), expected, rtol=1e-3, atol=1e-4)
    assert frozen.n_recordings <= 2
