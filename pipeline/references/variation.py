"""Whether a material varies with anything but the two directions, which are all that a uniform fit sees."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.errors import Unfittable
from pipeline.references.surface import Surface, on_host

TEXTURED, POSITION, MESH_ATTRIBUTE = "textured", "varies with position", "varies with a mesh attribute"
ORIENTATION = "varies with the surface's orientation"
SIGNIFICANT = 6.0  # standard errors, for a pattern under a BSDF's own noise
ATTRIBUTE_READERS = ("eval_attribute", "eval_attribute_1", "eval_attribute_3", "eval_attribute_x", "has_attribute")

Change = Callable[["mi.SurfaceInteraction3f", "mi.Vector3f"], None]  # by three random numbers for each lane


def _at_any_scale(x: Any) -> Any:
    """From [0, 1) to both signs of 0.01 to 1,000: a scene may be in any unit, and anywhere."""
    return dr.mulsign(0.01 * dr.power(1e5, dr.abs(2 * x - 1)), x - 0.5)


def _uv(si: "mi.SurfaceInteraction3f", u: "mi.Vector3f") -> None:
    si.uv = 3 * u.xy - 1


def _position(si: "mi.SurfaceInteraction3f", u: "mi.Vector3f") -> None:
    scale = dr.abs(_at_any_scale(1024 * u.x - dr.floor(1024 * u.x)))
    si.p = (2 * u - 1) * scale


def _orientation(si: "mi.SurfaceInteraction3f", u: "mi.Vector3f") -> None:
    """The frame is turned from axes to axes, which adds no rounding."""
    axis = mi.UInt32(3 * u.x)
    s, t = (mi.Vector3f(*(dr.select((axis + shift) % 3 == i, 1.0, 0.0) for i in range(3))) for shift in (0, 1))
    si.dp_du, si.dp_dv = dr.mulsign(s, u.y - 0.5), dr.mulsign(t, u.z - 0.5)
    si.n = dr.cross(si.dp_du, si.dp_dv)
    si.sh_frame = mi.Frame3f(si.dp_du, si.dp_dv, mi.Vector3f(si.n))


def _time(si: "mi.SurfaceInteraction3f", u: "mi.Vector3f") -> None:
    si.time = dr.abs(_at_any_scale(u.x))


def _distance(si: "mi.SurfaceInteraction3f", u: "mi.Vector3f") -> None:
    si.t = dr.abs(_at_any_scale(u.x))


def _primitive(si: "mi.SurfaceInteraction3f", u: "mi.Vector3f") -> None:
    si.prim_index = mi.UInt32(1e4 * u.x)


CHANGES: dict[str, Change] = {
    POSITION: _position,
    ORIENTATION: _orientation,
    "varies with time": _time,
    "varies with the ray's length": _distance,
    "varies from triangle to triangle": _primitive,
    TEXTURED: _uv,
}


@contextmanager
def _watching_attributes() -> Iterator[list[str]]:
    """No shape can stand in for the user's, whose attributes' names are unknown. So note who asks for one."""
    asked: list[str] = []
    originals = {name: getattr(mi.ShapePtr, name) for name in ATTRIBUTE_READERS if hasattr(mi.ShapePtr, name)}

    def noting(original: Any) -> Any:
        def read(*arguments: Any, **keywords: Any) -> Any:
            asked.append(original.__name__)
            return original(*arguments, **keywords)

        return read

    for name, original in originals.items():
        setattr(mi.ShapePtr, name, noting(original))
    try:
        yield asked
    finally:
        for name, original in originals.items():
            setattr(mi.ShapePtr, name, original)


def _in_parameters(bsdf: "mi.BSDF") -> Iterator[str]:
    """What Mitsuba's own textures vary with: samples can miss a small detail, or a distant one."""
    parameters = mi.traverse(bsdf)
    keys = set(parameters.keys())
    if any(node.class_name() == "MeshAttribute" for node in parameters.hierarchy):
        yield MESH_ATTRIBUTE
    for key in (key for key in keys if key.endswith(".data") and dr.is_tensor_v(parameters[key])):
        cells = np.array(parameters[key])
        if np.ptp(cells.reshape(-1, cells.shape[-1]), axis=0).any():
            if cells.ndim == 4:
                yield POSITION
            elif f"{key.removesuffix('data')}to_uv" in keys:
                yield TEXTURED
    for texture in (key.removesuffix("to_uv") for key in keys if key.endswith(".to_uv")):
        first, second = f"{texture}color0.value", f"{texture}color1.value"
        if {first, second} <= keys and (np.array(parameters[first]) != np.array(parameters[second])).any():
            yield TEXTURED


def _differs_under_noise(here: list[np.ndarray], there: list[np.ndarray]) -> bool:
    """Two independent differences share a pattern and nothing else, so only a pattern correlates them."""
    totals = (np.nan_to_num(np.abs(values), posinf=0).sum(axis=1) for values in (*here, *there))
    a, b, c, d = (total / max(np.median(total[total > 0]), 1e-30) if total.any() else total for total in totals)
    lit = a + b + c + d > 0
    first, second = ((x - y)[lit] / (x + y + 1e-9)[lit] for x, y in ((a, c), (b, d)))
    products = (first - first.mean()) * (second - second.mean())
    return bool(products.mean() > SIGNIFICANT * products.std() / np.sqrt(len(products)))


def variations(surface: Surface, wi: np.ndarray, wo: np.ndarray) -> list[str]:
    """What the material varies with, in words, found at these pairs of directions."""
    numbers = np.random.default_rng(4).random((len(wi), 3))

    def values(change: Change | None, repeat: int = 0) -> np.ndarray:
        def evaluate(wi: "mi.Vector3f", wo: "mi.Vector3f", u: "mi.Vector3f") -> "mi.Color3f":
            si = surface.interaction(wi)
            if change:
                change(si, u)
            return surface.evaluate(si, wo, repeat)

        return on_host(evaluate, wi, wo, numbers)

    def same(a: np.ndarray, b: np.ndarray) -> bool:
        return np.allclose(a, b, rtol=1e-3, atol=1e-5, equal_nan=True)

    with _watching_attributes() as asked:
        here = values(None)
    found = {*_in_parameters(surface.bsdf), *([MESH_ATTRIBUTE] if asked else [])}
    # Mitsuba's bump map mixes world and local axes in its tangent, which is no property of the material.
    is_bumped = any(node.class_name() == "BumpMap" for node in mi.traverse(surface.bsdf).hierarchy)
    for reason, change in CHANGES.items():
        if is_bumped and reason == ORIENTATION:
            continue
        if reason not in found and not same(here, there := values(change)):
            is_exact = surface.repeats == 1 and same(here, values(None))
            if is_exact or _differs_under_noise([here, values(None, 1)], [there, values(change, 1)]):
                found.add(reason)
    return [reason for reason in (MESH_ATTRIBUTE, *CHANGES) if reason in found]


def refusal(name: str, reason: str) -> Unfittable:
    return Unfittable(
        f"{name} {reason}, which the network does not see, so a fit would be right at one point only. "
        "Make that part constant, or bake it into a bitmap over uv.",
        reason,
    )
