"""Delta lobes: light that leaves in one direction only, which no network can stand in for.

A model file's entry `delta` has these fields:

- `kinds` says which of `mirror`, `refraction` and `null` the model has.
- `eta` is their index of refraction, and `faces` says whether the front and the back have them.
- `curves` gives the fraction of the energy that each kind carries, in red, green and blue, and last that of the smooth
  part. Each has three polynomials, with the highest power first: for the front, for the back, and for total internal
  reflection. Their variable runs from -1 to 1 with the square root of a cosine of incidence.
- `head`, for a material that varies, is a small MLP that gives those numbers in place of `curves`.
- If `passes_by_opacity` is true, `sample` chooses the null lobe as often as light passes through, and not by its
  energy. Only an image's alpha differs, so it needs no higher version.

These two need version 4:

- `normals` says for each of the `kinds` which of the latents' normals it lies about. The head's angle is taken from the
  first kind's. Without it, all lie about the first normal.
- If `reads_facing` is true, the feature `facing` of that normal is the head's last input.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pipeline.model import fields
from pipeline.model.features import Geometry, feature
from pipeline.model.head import Head, Run, parse_head
from pipeline.model.latents import clamp
from pipeline.model.ops import Array
from pipeline.model.optics import ShadingFrame

KINDS = ("mirror", "refraction", "null")
PIECES = FRONT, BACK, TOTAL_REFLECTION = range(3)

Polynomial = tuple[float, ...]  # highest power first


def position(g: Geometry) -> tuple[Array, Array]:
    """Return whether wi is totally reflected, and a coordinate from -1 to 1 in which Fresnel's terms are smooth.

    The coordinate follows the root of the cosine on the thinner side. Under total reflection, that cosine is wi's over
    the critical one.
    """
    ops = g.ops
    cos_i = g.wi[2]
    cos2_t = 1 - (1 - cos_i * cos_i) / (g.eta * g.eta)
    is_total = (g.eta < 1) & (cos2_t < 0)
    over_critical = cos_i / ops.sqrt(abs(1 - g.eta * g.eta) + 1e-12)
    on_thinner_side = ops.select(g.eta < 1, ops.sqrt(abs(cos2_t)), cos_i)
    cosine = ops.select(is_total, over_critical, on_thinner_side)
    return is_total, 2 * ops.sqrt(clamp(ops, cosine, 1e-12, 1.0)) - 1


def _horner(polynomial: Polynomial, t: Array) -> Array:
    value = polynomial[0]
    for coefficient in polynomial[1:]:
        value = value * t + coefficient
    return value


@dataclass(frozen=True)
class Delta:
    """The fraction of the energy that each kind of lobe carries, in RGB, and then the smooth part's.

    A uniform material holds these numbers as polynomials, and a varying one gets them from a head.
    """

    kinds: tuple[str, ...]
    eta: float = 1.0
    faces: tuple[bool, bool] = (True, True)  # whether the front has any, and the back
    curves: tuple[tuple[Polynomial, ...], ...] = ()  # for each of those numbers, one for each of PIECES
    head: Head | None = None  # in their place, where the material varies
    # Whether a ray passes through as often as the null lobe's weight says, which a film's alpha counts on. Older
    # files choose that lobe by its energy, as any other.
    passes_by_opacity: bool = False
    reads_facing: bool = False  # whether the head is told of a shading normal that faces away from wi
    normals: tuple[int, ...] = ()  # for each kind, unless all are 0

    @property
    def format_version(self) -> int:
        return 4 if self.reads_facing or self.normals else 2

    def about_normal_of(self, kind: str, local: Geometry) -> Geometry:
        """Return the geometry with the shading normal that this kind of lobe follows. A coat may have its own."""
        return local.about(self.normals[self.kinds.index(kind)]) if self.normals else local

    def head_inputs(self, local: Geometry, frame: ShadingFrame) -> list[Array]:
        with_normal = self.about_normal_of(self.kinds[0], local)
        g = frame.enter(with_normal)
        is_total, t = position(g)
        grazing = (1 - t) * (1 - t) * 0.25
        facing = [feature("facing")(with_normal)] if self.reads_facing else []
        return [t, grazing * grazing, g.side, g.ops.select(is_total, 1.0, 0.0), *local.latents, *facing]

    def flat_weights(self, local: Geometry, frame: ShadingFrame, run: Run) -> list[Array]:
        """Return these fractions at the wi of `local`, which must have this index of refraction.

        The last, the smooth part's, only decides how often that is sampled. A lobe's fraction means nothing where that
        lobe cannot leave, so read them through `delta_lobes`.
        """
        ops = local.ops
        if self.head:
            values = [clamp(ops, y, 0.0, 1.0) for y in self.head(run, self.head_inputs(local, frame))]
        else:
            values = self._from_curves(frame.enter(local))
        *channels, smooth = (ops.relu(value) for value in values)
        has_lobes = ops.select(local.is_front, float(self.faces[0]), float(self.faces[1]))
        return [*(channel * has_lobes for channel in channels), smooth]

    def _from_curves(self, g: Geometry) -> list[Array]:
        is_total, t = position(g)
        values = []
        for front, back, total in self.curves:
            value = _horner(front, t) + 0 * t  # an array, even if the polynomial is a constant
            if back != front:
                value = g.ops.select(g.is_front, value, _horner(back, t))
            if g.refracts:
                value = g.ops.select(is_total, _horner(total, t), value)
            values.append(value)
        return values


def parse_delta(entry: Mapping[str, Any], latents: int) -> Delta:
    """Read a file's delta lobes, for a model with this many latents."""
    kinds = fields.texts("delta lobes", entry["kinds"])
    front, back = (fields.flag("delta lobes' face", face) for face in entry["faces"])
    curves = tuple(tuple(fields.numbers("delta lobes' curve", piece) for piece in curve) for curve in entry["curves"])
    count = 3 * len(kinds) + 1
    reads_facing = fields.flag("reads_facing", entry.get("reads_facing", False))
    head = parse_head(entry["head"], inputs=4 + latents + reads_facing, outputs=count)

    has_all_curves = len(curves) == count and all(len(curve) == len(PIECES) and all(curve) for curve in curves)
    has_known_kinds = kinds and set(kinds) <= set(KINDS) and len(set(kinds)) == len(kinds)
    normals = tuple(fields.whole("delta lobes' normal", normal) for normal in entry.get("normals", ()))
    if not (has_known_kinds and (head or has_all_curves) and len(normals) in (0, len(kinds))):
        raise ValueError("its delta lobes are not valid")
    passes_by_opacity = fields.flag("passes_by_opacity", entry.get("passes_by_opacity", False))
    return Delta(kinds, fields.eta(entry["eta"]), (front, back), curves, head, passes_by_opacity, reads_facing, normals)
