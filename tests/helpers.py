import mitsuba as mi
import numpy as np
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pipeline import config
from pipeline.materials import spherical
from pipeline.materials.material import load_material
from pipeline.materials.surface import on_host

PRESETS = ("diffuse", "gold", "sharp", "brushed", "plastic", "principled", "glass")


def seeded(examples):
    from hypothesis import HealthCheck, settings  # here, so that the GPU tests run without it

    return settings(
        max_examples=examples, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )


def preset(name):
    return load_material(config.load_preset("bsdf", name))


def random_pairs(count=512, seed=0):
    rng = np.random.default_rng(seed)
    return spherical.uniform_sphere(rng, count), spherical.uniform_sphere(rng, count)


def values_of(bsdf, wi, wo, context=None):
    """Mitsuba's own eval, with none of the package's clamping."""

    def evaluate(wi, wo):
        return bsdf.eval(context or mi.BSDFContext(), interaction(wi), wo)

    return on_host(evaluate, wi, wo)


def interaction(wi):
    si = mi.SurfaceInteraction3f()
    si.wi, si.uv, si.p, si.n = wi, mi.Point2f(0.5), mi.Point3f(0), mi.Normal3f(0, 0, 1)
    si.dp_du, si.dp_dv, si.sh_frame = mi.Vector3f(1, 0, 0), mi.Vector3f(0, 1, 0), mi.Frame3f(mi.Vector3f(0, 0, 1))
    return si


def events(folder):
    return EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()


def same_weights(first, second):
    a, b = (load_file(folder / "model.safetensors") for folder in (first, second))
    return a.keys() == b.keys() and all(np.array_equal(a[name], b[name]) for name in a)


def python_bsdf(value, flags=None):
    """A BSDF written in Python, with only an eval: `value(si, wo)` above the surface."""
    import drjit as dr

    class Homemade(mi.BSDF):
        def __init__(self):
            super().__init__(mi.Properties())
            self.m_flags = flags or mi.BSDFFlags.DiffuseReflection | mi.BSDFFlags.FrontSide
            self.m_components = [self.m_flags]

        def eval(self, ctx, si, wo, active=True):
            return dr.select((si.wi.z > 0) & (wo.z > 0), mi.Color3f(value(si, wo)), 0)

    return Homemade()
