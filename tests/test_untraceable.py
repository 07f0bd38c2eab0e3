"""A BSDF that calls NumPy, which Dr.Jit cannot trace, renders as it should, and breaks no other render."""

import drjit as dr
import mitsuba as mi
import numpy as np
import pytest
from bsdf_checks import furnace
from helpers import python_bsdf

import pipeline
from pipeline.materials.single import load_material


def grey(si, wo):
    return mi.Float(0.5 * np.array(wo.z) / np.pi)


class Grey(pipeline.Reference):
    def estimate(self, si, wo, sampler):
        return dr.select((si.wi.z > 0) & (wo.z > 0), mi.Color3f(grey(si, wo)), 0)


@pytest.mark.slow
@pytest.mark.parametrize("make", [lambda: python_bsdf(grey), Grey], ids=["bsdf", "reference"])
def test_it_renders_with_its_own_albedo(make, caplog):
    bsdf = load_material(make()).surface.bsdf
    np.testing.assert_allclose(furnace(bsdf, spp=64), 0.5, atol=0.01)
    blend = {"type": "blendbsdf", "weight": 0.5, "first": bsdf, "second": {"type": "diffuse", "reflectance": 0.1}}
    np.testing.assert_allclose(furnace(blend, spp=64), 0.3, atol=0.01)
    np.testing.assert_allclose(furnace({"type": "diffuse", "reflectance": 0.25}, spp=64), 0.25, atol=0.01)
    assert dr.flag(dr.JitFlag.SymbolicCalls)
    assert "black" not in caplog.text


def own_integrator():
    class OneBounce(mi.SamplingIntegrator):
        def sample(self, scene, sampler, ray, medium=None, active=True):
            si = scene.ray_intersect(ray, active)
            _, weight = si.bsdf().sample(mi.BSDFContext(), si, sampler.next_1d(), sampler.next_2d(), active)
            return weight, si.is_valid(), []

    return OneBounce(mi.Properties())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["path", "prb", "own"])
def test_an_integrator_that_is_called_directly_renders_it_too(kind, caplog):
    film = {"type": "hdrfilm", "width": 8, "height": 8}
    above = mi.ScalarTransform4f().look_at([0, 0, 1], [0, 0, 0], [0, 1, 0])
    scene = mi.load_dict(
        {
            "type": "scene",
            "sky": {"type": "constant"},
            "sheet": {"type": "rectangle", "bsdf": load_material(python_bsdf(grey)).surface.bsdf},
            "eye": {"type": "perspective", "fov": 20, "to_world": above, "film": film},
        }
    )
    integrator = own_integrator() if kind == "own" else mi.load_dict({"type": kind})
    assert np.mean(integrator.render(scene, spp=256)) == pytest.approx(0.5, abs=0.02)
    assert "black" not in caplog.text
