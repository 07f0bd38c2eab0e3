import shutil
import signal
import sys
from pathlib import Path

import h5py
import mitsuba as mi
import numpy as np
import pytest
from mitsuba.python import tensor_io
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import pipeline
from pipeline import config, spherical
from pipeline.frameworks.host import on_host
from pipeline.materials.single import load_material
from pipeline.runtime import exr_threads
from pipeline.telemetry.reporter import Reporter

ROOT = Path(__file__).resolve().parents[1]
PRESETS = ("diffuse", "gold", "sharp", "brushed", "plastic", "principled", "glass")
SMALL = {"model": {"width": 12, "depth": 2}}  # a network that is quick to compile into a kernel


def seeded(examples):
    from hypothesis import HealthCheck, settings  # here, so that the GPU tests run without it

    return settings(
        max_examples=examples, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )


needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signals")
needs_compiler = pytest.mark.skipif(not (shutil.which("c++") or shutil.which("cl")), reason="there is no C++ compiler")


def in_full(*values):
    """A case of a parametrized test that only `make test-full` runs."""
    return pytest.param(*values, marks=pytest.mark.full)


def thinned(cases, *kept):
    """All the cases of a test with one parameter: `make test` runs those that are `kept`, and `make test-full` all."""
    assert set(kept) <= set(cases)
    return [case if case in kept else in_full(case) for case in cases]


def preset(name):
    return load_material(config.load_preset("bsdf", name))


def read_bitmap(path):
    with exr_threads():
        return np.array(mi.Bitmap(str(path)))


def write_bitmap(path, pixels, *layout):
    with exr_threads():
        mi.Bitmap(pixels, *layout).write(str(path))


def random_pairs(count=512, seed=0):
    rng = np.random.default_rng(seed)
    return spherical.uniform_sphere(rng, count), spherical.uniform_sphere(rng, count)


def values_of(bsdf, wi, wo, context=None):
    """Mitsuba's own eval, with none of the package's code around it."""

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


def interrupted(monkeypatch, *arguments, **settings):
    """A run that gets Ctrl-C at its first report."""
    report = Reporter.report
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Reporter, "report", lambda *given: (report(*given), signal.raise_signal(signal.SIGINT)))
        pipeline.fit(*arguments, **settings)


def write_keras(path, sizes=(6, 21, 21, 3)):
    """As Keras's `save_weights` does."""
    rng, layers = np.random.default_rng(0), []
    with h5py.File(path, "w") as file:
        names = ["input_1", *(f"dense_{i}" for i in range(9, 8 + len(sizes)))]  # not in the order of their names
        file.attrs["layer_names"] = np.array(names, "S")
        file.create_group(names[0]).attrs["weight_names"] = np.array([], "S")
        for name, inputs, outputs in zip(names[1:], sizes, sizes[1:], strict=False):
            layers.append((rng.normal(0, 0.3 / inputs**0.5, (inputs, outputs)), np.full(outputs, 0.2)))
            group = file.create_group(name)
            group.attrs["weight_names"] = np.array([f"{name}/kernel:0", f"{name}/bias:0"], "S")
            group[f"{name}/kernel:0"], group[f"{name}/bias:0"] = layers[-1]
    return layers


def write_rgl(path, spectral=False):
    """A tiny, flat material in RGL's format."""
    grid = np.ones((1, 2, 4, 4), np.float32)
    colour = {"spectra" if spectral else "rgb": np.full((1, 2, 3, 4, 4), 0.1, np.float32)}
    colour |= {"wavelengths": np.float32([400, 500, 600])} if spectral else {}
    tables = {"ndf": grid[0, 0], "sigma": grid[0, 0], "vndf": grid, "luminance": grid, "jacobian": np.uint8([0])}
    tensor_io.write(
        str(path), description=np.uint8([65]), theta_i=np.float32([0, 1.57]), phi_i=np.float32([0]), **tables, **colour
    )
    return path
