"""Keeping a Python BSDF that has only `eval` from breaking renders.

Fitting needs nothing of this. But Mitsuba compiles every BSDF that is alive into every render, in its scene or not, and
fails on a missing method. So such an object is given the two that it lacks, as attributes. Its class stays as it is.
"""

import weakref
from collections.abc import Callable

import drjit as dr
import mitsuba as mi

from pipeline.references.probing import peak
from pipeline.references.simulators.untraceable import black_where_untraceable, watch
from pipeline.references.simulators.user_code import checked, is_python


def lacks_sampling(bsdf: "mi.BSDF") -> bool:
    """Tell whether the BSDF's class leaves out `sample` or `pdf`."""
    if not (isinstance(bsdf, mi.BSDF) and is_python(bsdf)):
        return False
    return any(getattr(type(bsdf), name) is getattr(mi.BSDF, name) for name in ("sample", "pdf"))


def _transmits(bsdf: "mi.BSDF") -> bool:
    return bool(mi.has_flag(bsdf.flags(), mi.BSDFFlags.Transmission))


def guarded_eval(
    bsdf: "mi.BSDF", ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool" = True
) -> "mi.Color3f":
    """Return what the `eval` of the BSDF's class gives."""

    def evaluate() -> "mi.Color3f":
        value = type(bsdf).eval(bsdf, ctx, si, wo, active)
        return checked("eval", value, mi.Color3f, dr.width(si.wi, wo, si.uv))

    return black_where_untraceable(f"{type(bsdf).__name__}.eval", evaluate)


def mixed_pdf(
    bsdf: "mi.BSDF", ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool" = True
) -> "mi.Float":
    """Stand in for the BSDF's `pdf`."""
    return dr.select(active, peak.density(si.wi, wo, _transmits(bsdf)), 0)


def mixed_sample(
    bsdf: "mi.BSDF",
    ctx: "mi.BSDFContext",
    si: "mi.SurfaceInteraction3f",
    choice: "mi.Float",
    square: "mi.Point2f",
    active: "mi.Bool" = True,
) -> tuple["mi.BSDFSample3f", "mi.Color3f"]:
    """Stand in for the BSDF's `sample`."""
    sample = peak.draw(si.wi, choice, square, _transmits(bsdf))
    sample.pdf = dr.select(active, sample.pdf, 0)
    return sample, dr.select(sample.pdf > 0, bsdf.eval(ctx, si, sample.wo, active) / sample.pdf, 0)


def complete(bsdf: "mi.BSDF") -> None:
    """Let a BSDF that has only `eval` take part in a render. Any other is left alone."""
    if not lacks_sampling(bsdf):
        return
    # A strong reference to itself would keep it alive, and so in every later render.
    itself = weakref.ref(bsdf)

    def bound(method: Callable[..., object]) -> Callable[..., object]:
        return lambda *arguments, **keywords: method(itself(), *arguments, **keywords)

    bsdf.eval = bound(guarded_eval)
    bsdf.pdf = bound(mixed_pdf)
    bsdf.sample = bound(mixed_sample)
    watch(bsdf)
