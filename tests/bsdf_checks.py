"""Loading a fit as a Mitsuba BSDF, and asking any BSDF for its values, its samples and its furnace."""

import drjit as dr
import mitsuba as mi
import numpy as np
from helpers import interaction, random_pairs
from mitsuba import chi2

import pipeline
from pipeline.frameworks.host import on_host
from pipeline.references.surface import Surface
from pipeline.rendering.scenes import render


def load_neural(run, **more):
    pipeline.register()
    return mi.load_dict({"type": "neural", "filename": str(run.model_path), **more})


def at_uv(bsdf, wi, wo, uv):
    return on_host(lambda wi, wo, uv: Surface(bsdf).raw(wi, wo, uv), wi, wo, uv)


def queries(count=4096, low=-1.5, high=2.5):
    return (
        *(np.abs(w) * [1, -1, 1] for w in random_pairs(count)),
        np.random.default_rng(1).uniform(low, high, (count, 2)),
    )


def samples_of(bsdf, wi, context=None):
    """wo, weight, pdf, eta, sampled type and component; then eval and pdf at that wo."""
    context = context or mi.BSDFContext()

    def draw(wi, numbers):
        si = interaction(wi)
        bs, weight = bsdf.sample(context, si, numbers.z, mi.Point2f(numbers.xy))
        return bs.wo, weight, bs.pdf, bs.eta, bs.sampled_type, bs.sampled_component, *bsdf.eval_pdf(context, si, bs.wo)

    return on_host(draw, wi, np.random.default_rng(0).random((len(wi), 3)))


def passes_chi2(bsdf, degrees, context=None, resolution=41, cell_samples=16):
    context, theta = context or mi.BSDFContext(), np.radians(degrees)
    wi = (0.8 * np.sin(theta), 0.6 * np.sin(theta), np.cos(theta))
    si = interaction(mi.Vector3f(*(dr.opaque(mi.Float, float(x)) for x in wi)))

    def sample(numbers):
        bs, _ = bsdf.sample(context, si, numbers[0], mi.Point2f(numbers[1], numbers[2]))
        return bs.wo, dr.select(bs.pdf > 0, 1.0, 0.0)

    test = chi2.ChiSquareTest(
        chi2.SphericalDomain(),
        sample,
        lambda wo: bsdf.pdf(context, si, wo),
        sample_dim=3,
        sample_count=200_000,
        res=resolution,
        ires=cell_samples,
    )
    return test.run(significance_level=0.01, test_count=30, quiet=True)


def furnace(material, spp=1024):
    camera = {
        "type": "orthographic",
        "to_world": mi.ScalarTransform4f().look_at([0, 0, 3], [0, 0, 0], [0, 1, 0]).scale(0.7),
    }
    camera["film"] = {"type": "hdrfilm", "width": 16, "height": 16, "rfilter": {"type": "box"}}
    scene = {
        "type": "scene",
        "camera": camera,
        "light": {"type": "constant"},
        "ball": {"type": "sphere", "bsdf": material},
    }
    return render(mi.load_dict(scene), spp=spp, seed=0).mean(axis=(0, 1))
