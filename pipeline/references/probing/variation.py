"""Whether a material varies with anything but the two directions, which are all that a uniform fit sees.

Each field of the hit is changed in turn, and the material's values before and after are compared.
"""

from collections.abc import Callable, Iterator

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.errors import Unfittable
from pipeline.frameworks.host import new_sampler, on_host
from pipeline.references.surface import Surface

TEXTURED = "textured"
POSITION = "varies with position"
MESH_ATTRIBUTE = "varies with a mesh attribute, such as a colour or a second set of uv"
ORIENTATION = "varies with the surface's orientation"
SIGNIFICANT = 6.0  # standard errors, for a pattern under a material's own noise

# It changes a hit in place, by three random numbers for each lane.
Change = Callable[["mi.SurfaceInteraction3f", "mi.Vector3f"], None]


def _at_any_scale(number: "mi.Float") -> "mi.Float":
    """Map [0, 1) to 0.01 ... 1,000, since a scene may be in any unit."""
    return 0.01 * dr.power(1e5, dr.abs(2 * number - 1))


def _nothing(si: "mi.SurfaceInteraction3f", numbers: "mi.Vector3f") -> None:
    pass


def _uv(si: "mi.SurfaceInteraction3f", numbers: "mi.Vector3f") -> None:
    si.uv = 3 * numbers.xy - 1


def _position(si: "mi.SurfaceInteraction3f", numbers: "mi.Vector3f") -> None:
    # The low digits of one number serve as a fourth.
    fourth_number = 1024 * numbers.x - dr.floor(1024 * numbers.x)
    si.p = (2 * numbers - 1) * _at_any_scale(fourth_number)


def _orientation(si: "mi.SurfaceInteraction3f", numbers: "mi.Vector3f") -> None:
    """Turn the frame from axes to other axes, which adds no rounding."""

    def axis(index: "mi.UInt32") -> "mi.Vector3f":
        return mi.Vector3f(*(dr.select(index % 3 == component, 1.0, 0.0) for component in range(3)))

    first_axis = mi.UInt32(3 * numbers.x)
    x = dr.mulsign(axis(first_axis), numbers.y - 0.5)
    y = dr.mulsign(axis(first_axis + 1), numbers.z - 0.5)
    si.dp_du = x
    si.dp_dv = dr.mulsign(y, si.dp_dv.y)  # v still runs along y, or against it
    si.n = dr.cross(x, y)
    si.sh_frame = mi.Frame3f(x, y, mi.Vector3f(si.n))


def _time(si: "mi.SurfaceInteraction3f", numbers: "mi.Vector3f") -> None:
    si.time = _at_any_scale(numbers.x)


def _distance(si: "mi.SurfaceInteraction3f", numbers: "mi.Vector3f") -> None:
    si.t = _at_any_scale(numbers.x)


def _primitive(si: "mi.SurfaceInteraction3f", numbers: "mi.Vector3f") -> None:
    si.prim_index = mi.UInt32(1e4 * numbers.x)


CHANGES: dict[str, Change] = {
    POSITION: _position,
    ORIENTATION: _orientation,
    "varies with time": _time,
    "varies with the ray's length": _distance,
    "varies from triangle to triangle": _primitive,
    TEXTURED: _uv,
}


def _response(surface: Surface, si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", repeat: int = 0) -> "mi.Color3f":
    """Return three numbers that change if the material does: its value, or failing that, something of its ray."""
    if surface.reference.can_estimate:
        return surface.evaluate(si, wo, repeat)
    sampler = new_sampler(repeat, dr.width(si.wi))
    ray = surface.reference.propose(si, mi.Float(0), mi.Point2f(0), sampler)
    return ray.weight * (2 + dr.dot(ray.sample.wo, wo))


def _reads_mesh_attribute(surface: Surface) -> bool:
    """Tell whether the material asks the hit's shape for an attribute, such as a vertex colour.

    No shape can stand in for the user's, whose attributes' names are unknown. So the hit gets a list of shapes of the
    wrong length. Dr.Jit refuses any call on that, and its error names the method.
    """
    up = mi.Vector3f(0, 0, dr.ones(mi.Float, 2))
    si = surface.interaction(up)
    si.shape = dr.zeros(mi.ShapePtr, 3)
    try:
        _response(surface, si, up)
    except RuntimeError as error:
        return "_attribute" in str(error)
    return False


def _in_parameters(parameters: "mi.SceneParameters") -> Iterator[str]:
    """Yield what Mitsuba's own textures vary with. Random samples could miss a small detail, or a distant one."""
    keys = set(parameters.keys())
    if any(node.class_name() == "MeshAttribute" for node in parameters.hierarchy):
        yield MESH_ATTRIBUTE

    # Bitmaps and volumes.
    for key in keys:
        if not (key.endswith(".data") and dr.is_tensor_v(parameters[key])):
            continue
        cells = np.array(parameters[key])
        is_constant = not np.ptp(cells.reshape(-1, cells.shape[-1]), axis=0).any()
        if is_constant:
            continue
        if cells.ndim == 4:
            yield POSITION
        elif f"{key.removesuffix('data')}to_uv" in keys:
            yield TEXTURED

    # Checkerboards.
    for texture in (key.removesuffix("to_uv") for key in keys if key.endswith(".to_uv")):
        first = f"{texture}color0.value"
        second = f"{texture}color1.value"
        if {first, second} <= keys and (np.array(parameters[first]) != np.array(parameters[second])).any():
            yield TEXTURED


def _brightness(values: np.ndarray) -> np.ndarray:
    """Return the sum of RGB [N], relative to its median."""
    total = np.nan_to_num(np.abs(values), posinf=0).sum(axis=1)
    if not total.any():
        return total
    return total / max(np.median(total[total > 0]), 1e-30)


def _differs_under_noise(before: list[np.ndarray], after: list[np.ndarray]) -> bool:
    """Tell whether a change did more than the noise does, from two independent estimates before and two after.

    Each of the two differences is the change's effect plus noise of its own. So only an effect correlates them.
    """
    before = [_brightness(values) for values in before]
    after = [_brightness(values) for values in after]
    is_lit = np.sum([*before, *after], axis=0) > 0
    first, second = (((x - y) / (x + y + 1e-9))[is_lit] for x, y in zip(before, after, strict=True))
    products = (first - first.mean()) * (second - second.mean())
    standard_error = products.std() / np.sqrt(len(products))
    return bool(products.mean() > SIGNIFICANT * standard_error)


def _are_close(first: np.ndarray, second: np.ndarray) -> bool:
    return np.allclose(first, second, rtol=1e-3, atol=1e-5, equal_nan=True)


def variations(surface: Surface, wi: np.ndarray, wo: np.ndarray) -> list[str]:
    """Return what the material varies with, in words, as found at these pairs of directions."""
    numbers = np.random.default_rng(4).random((len(wi), 3))

    def values(change: Change, repeat: int = 0) -> np.ndarray:
        def evaluate(wi: "mi.Vector3f", wo: "mi.Vector3f", numbers: "mi.Vector3f") -> "mi.Color3f":
            si = surface.interaction(wi)
            change(si, numbers)
            return _response(surface, si, wo, repeat)

        return on_host(evaluate, wi, wo, numbers)

    before = values(_nothing)

    def has_effect(change: Change) -> bool:
        after = values(change)
        if _are_close(before, after):
            return False
        # With the same random numbers, only an effect can differ. But a BSDF makes its own, maybe from this very field.
        takes_our_numbers = not surface.is_noisy or surface.reference.mitsuba_bsdf() is None
        is_exact = takes_our_numbers and _are_close(before, values(_nothing))
        return is_exact or _differs_under_noise([before, values(_nothing, 1)], [after, values(change, 1)])

    parameters = surface.reference.scene_parameters()
    found = set(_in_parameters(parameters))
    if not surface.reference.is_builtin and _reads_mesh_attribute(surface):
        found.add(MESH_ATTRIBUTE)

    # Mitsuba's bump map mixes world and local axes in its tangent, which is no property of the material.
    has_bump_map = any(node.class_name() == "BumpMap" for node in parameters.hierarchy)
    skipped = {ORIENTATION} if has_bump_map else set()
    for reason, change in CHANGES.items():
        if reason not in found | skipped and has_effect(change):
            found.add(reason)
    return [reason for reason in (MESH_ATTRIBUTE, *CHANGES) if reason in found]


def refusal(name: str, reason: str) -> Unfittable:
    """Return the error for a material that varies with something that the network does not see."""
    return Unfittable(
        f"{name} {reason}, which the network does not see, so a fit would be right at one point only. "
        "Make that part constant, or bake it into a bitmap over uv.",
        reason,
    )
