"""BSDFs that users write in Python: checking what they return, and completing one that has only `eval`."""

import functools
import logging
from typing import Any

import drjit as dr
import mitsuba as mi

from pipeline.errors import PipelineError, cause_of
from pipeline.references import peak

log = logging.getLogger(__name__)

RETURNS = {
    "eval": "f·cos as one mi.Color3f, with a lane for each pair of directions (from NumPy, the shape [3, N])",
    "pdf": "the density as one mi.Float, with a lane for each pair of directions",
    "sample": "a pair: an mi.BSDFSample3f, and its weight as an mi.Color3f",
}


def is_python(bsdf: "mi.BSDF") -> bool:
    return type(bsdf) is not mi.BSDF


def runs_python(bsdf: "mi.BSDF") -> bool:
    """Whether any part of it is the user's own code."""
    return is_python(bsdf) or any(type(node).__module__ != "mitsuba" for node in mi.traverse(bsdf).hierarchy)


def wrong_return(method: str, value: Any) -> PipelineError:
    shape = f" of the shape {list(value.shape)}" if getattr(value, "shape", None) else ""
    found = "None" if value is None else f"a {type(value).__name__}{shape}"
    return PipelineError(f"The BSDF's {method} returned {found}. It must return {RETURNS[method]}.")


def checked(method: str, value: Any, array_type: Any, lanes: int) -> Any:
    """What a method returned, as the array that Mitsuba expects of it."""
    try:
        array = None if value is None else array_type(value)
        if array is not None and dr.width(array) in (1, lanes):
            return array
    except (TypeError, RuntimeError):
        pass
    raise wrong_return(method, value)


@functools.cache
def _with_sampling(kind: Any) -> type:
    @functools.cache
    def warn(cause: str) -> None:
        log.warning(f"{kind.__name__}.eval cannot run inside a render ({cause}). Where a scene uses it, it is black.")

    def evaluate(self: Any, ctx: Any, si: Any, wo: Any, active: Any = True) -> "mi.Color3f":
        try:
            return checked("eval", kind.eval(self, ctx, si, wo, active), mi.Color3f, dr.width(si.wi, wo, si.uv))
        except Exception as error:
            if not dr.flag(dr.JitFlag.SymbolicScope):
                raise
            warn(cause_of(error))
            return mi.Color3f(0)

    methods = {"eval": evaluate, "pdf": peak.mixed_pdf, "sample": peak.mixed_sample}
    return type(kind.__name__, (kind,), methods | {"__module__": kind.__module__})


def complete(bsdf: "mi.BSDF") -> None:
    """Give a BSDF that has only `eval` a `sample` and a `pdf`.

    In place, because a render traces every BSDF that is alive, in its scene or not, and fails on an incomplete one.
    """
    if (
        isinstance(bsdf, mi.BSDF)
        and is_python(bsdf)
        and any(getattr(type(bsdf), name) is getattr(mi.BSDF, name) for name in ("sample", "pdf"))
    ):
        bsdf.__class__ = _with_sampling(type(bsdf))  # type: ignore[arg-type]
