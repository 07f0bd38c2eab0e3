"""A BSDF at one point of a flat surface, as functions of directions alone."""

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.references.python_bsdf import checked, complete, wrong_return
from pipeline.references.roughness import RoughnessFloor


def on_host(function: Callable[..., Any], *arrays: np.ndarray) -> Any:
    """Call a Dr.Jit function on NumPy arrays [N] or [N, k], in one kernel, and return its results likewise."""
    count = len(arrays[0])
    types = {(): mi.Float, (2,): mi.Point2f, (3,): mi.Vector3f}
    results = function(*(types[a.shape[1:]](np.ascontiguousarray(a.T, np.float32)) for a in arrays))
    dr.eval(results)

    def to_numpy(result: Any) -> np.ndarray:
        if dr.depth_v(result) == 2:
            return np.stack([to_numpy(component) for component in result], axis=1)
        return np.broadcast_to(result.numpy(), count).copy()  # a constant has width 1

    return tuple(map(to_numpy, results)) if isinstance(results, tuple) else to_numpy(results)


def floored_surface(bsdf: "mi.BSDF", uv: Sequence[float] | None = None) -> "Surface":
    """Return the surface of a BSDF that we loaded ourselves, with any roughness that is too low to fit raised."""
    surface = Surface(bsdf, uv)
    floor = RoughnessFloor(bsdf)
    if floor.raised:
        floor.apply()
        surface.roughness_floor = floor
    return surface


class Surface:
    def __init__(self, bsdf: "mi.BSDF", uv: Sequence[float] | None = None) -> None:
        # A Python BSDF may mark its gaps with a method is_measured(wi, wo); they are left out of the fit.
        self.is_measured = getattr(bsdf, "is_measured", None)
        complete(bsdf)
        self.bsdf = bsdf
        self.repeats = 1  # evaluations that a target is the mean of; the probe raises it for a noisy BSDF
        self.is_one_point = uv is not None
        self.uv = uv or (0.5, 0.5)
        self.uv_size = 1.0  # the length of one unit of uv, which decides a bump map's slopes
        self.roughness_floor: RoughnessFloor | None = None  # if the BSDF's roughness has been raised

    def at(self, u: "mi.Float", v: "mi.Float") -> "Surface":
        """The same at another point, which may differ from lane to lane."""
        moved = copy.copy(self)
        moved.uv = (u, v)
        return moved

    def interaction(self, wi: "mi.Vector3f", uv: "mi.Point2f | None" = None) -> "mi.SurfaceInteraction3f":
        """With a frame and tangents: bump and normal maps turn black without them."""
        si = dr.zeros(mi.SurfaceInteraction3f)
        si.t, si.wi, si.uv = 1.0, wi, mi.Point2f(*self.uv) if uv is None else uv
        si.p = mi.Point3f(si.uv.x, si.uv.y, 0)
        si.dp_du = mi.Vector3f(self.uv_size, 0, 0)
        si.dp_dv = mi.Vector3f(0, self.uv_size, 0)
        si.n = mi.Normal3f(0, 0, 1)
        si.sh_frame = mi.Frame3f(mi.Vector3f(1, 0, 0), mi.Vector3f(0, 1, 0), mi.Vector3f(si.n))
        return si

    def as_given(self) -> AbstractContextManager[None]:
        """Inside the block, the BSDF has the user's own roughness, however low."""
        return self.roughness_floor.lifted() if self.roughness_floor else nullcontext()

    def as_bsdf(self) -> "mi.BSDF":
        """What the network is fitted to, for a renderer: this one point everywhere, with no negative values."""
        surface, bsdf = self, self.bsdf

        class Fitted(mi.BSDF):
            def __init__(self) -> None:
                super().__init__(mi.Properties())
                self.m_flags, self.m_components = bsdf.flags(), [bsdf.flags()]

            def eval(self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", *rest: Any) -> Any:
                return dr.maximum(bsdf.eval(ctx, surface.interaction(si.wi), *rest), 0)

            def pdf(self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", *rest: Any) -> Any:
                return bsdf.pdf(ctx, surface.interaction(si.wi), *rest)

            def sample(self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", *rest: Any) -> Any:
                bs, weight = bsdf.sample(ctx, surface.interaction(si.wi), *rest)
                return bs, dr.maximum(weight, 0)

        return Fitted()

    def evaluate(self, si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", repeat: int = 0) -> "mi.Color3f":
        """f·cos, just as Mitsuba gives it."""
        if repeat:  # a Monte Carlo BSDF may seed itself from the directions' bits
            si.wi, wo = (w * (1 + repeat * 2.0**-22) for w in (si.wi, wo))
        with dr.suspend_grad():
            value = self.bsdf.eval(mi.BSDFContext(), si, wo, mi.Bool(True))
        return checked("eval", value, mi.Color3f, dr.width(si.wi, wo, si.uv))

    def raw(self, wi: "mi.Vector3f", wo: "mi.Vector3f", uv: "mi.Point2f | None" = None) -> "mi.Color3f":
        return self.evaluate(self.interaction(wi, uv), wo)

    def target(
        self, wi: "mi.Vector3f", wo: "mi.Vector3f", repeats: range | None = None
    ) -> tuple["mi.Color3f", "mi.Bool"]:
        """f·cos without negative values, and where it is known. It is zero where it is not."""
        first, *others = (self.evaluate(self.interaction(wi), wo, repeat) for repeat in repeats or range(self.repeats))
        value = sum(others, first) / (len(others) + 1)
        known = dr.all(dr.isfinite(value))
        if self.is_measured:
            known &= self.is_measured(wi, wo)
        return dr.select(known, dr.maximum(value, 0), 0), known

    def pdf(self, wi: "mi.Vector3f", wo: "mi.Vector3f") -> "mi.Float":
        with dr.suspend_grad():
            density = self.bsdf.pdf(mi.BSDFContext(), self.interaction(wi), wo, mi.Bool(True))
        return checked("pdf", density, mi.Float, dr.width(wi, wo))

    def drawn(self, wi: "mi.Vector3f", choice: "mi.Float", square: "mi.Point2f") -> tuple[Any, Any, Any, Any]:
        """The sample, its weight, whether it is valid, and whether its lobe is a delta."""
        with dr.suspend_grad():
            result = self.bsdf.sample(mi.BSDFContext(), self.interaction(wi), choice, square, mi.Bool(True))
        if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[0], mi.BSDFSample3f)):
            raise wrong_return("sample", result)
        bs, weight = result[0], dr.abs(checked("sample", result[1], mi.Color3f, dr.width(wi, choice, square)))
        valid = (bs.pdf > 0) & dr.all(dr.isfinite(weight)) & (dr.abs(dr.squared_norm(bs.wo) - 1) < 1e-2)
        return bs, weight, valid, mi.has_flag(bs.sampled_type, mi.BSDFFlags.Delta)

    def sample(
        self, wi: "mi.Vector3f", choice: "mi.Float", square: "mi.Point2f"
    ) -> tuple["mi.Vector3f", "mi.Float", "mi.Bool", "mi.Float"]:
        """wo, its weight (the mean of RGB; 0 for a failed sample), whether its lobe is a delta, and η."""
        bs, weight, valid, is_delta = self.drawn(wi, choice, square)
        wo = dr.select(valid, dr.normalize(bs.wo), wi)
        return wo, dr.select(valid, dr.mean(weight, axis=0), 0), is_delta, bs.eta
