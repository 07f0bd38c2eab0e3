"""The values of a standard glTF material in a trial. The BSDF is the one with which we read glTF."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.frameworks.host import uploaded
from pipeline.gltf_export.trials import SMOOTH, Trial, stripes
from pipeline.model.delta import KINDS
from pipeline.references.gltf.material import GltfMaterial
from pipeline.references.gltf.parameters import Parameters, TexturedValue
from pipeline.references.lobes.lobe import MaterialLobes
from pipeline.references.lobes.plugin import NARROWEST_FITTED, ShadingPoint

Values = dict[str, np.ndarray]  # [..., channels] for each of some attributes of `Parameters`
Viewer = type[GltfMaterial]  # what a renderer makes of those
THINNEST_FILM, THICKEST_FILM = 0.0, 1000.0  # in nm
DEFAULT_IOR = 1.5


@dataclass(frozen=True)
class _PerLane(TexturedValue):
    """A parameter that has a value of its own in each lane."""

    name: str = ""
    channels: tuple["mi.Float", ...] = field(default=(), compare=False)

    def at(self, si: "mi.SurfaceInteraction3f") -> list["mi.Float"]:
        return list(self.channels)


def _parameters_of(values: Values, row: "mi.UInt32", inner_ior: float | None) -> Parameters:
    """Return the parameters that have, in each lane, this row of the values."""
    parameters = Parameters(None, {"alphaMode": "BLEND"})  # type: ignore[arg-type]  # It reads no texture.
    parameters.is_solid = inner_ior is not None
    parameters.ior = inner_ior or DEFAULT_IOR
    parameters.thinnest_film = THINNEST_FILM
    parameters.thickest_film = THICKEST_FILM

    table = np.hstack(list(values.values()), dtype=np.float32)
    flat = uploaded(mi.Float, table.ravel())
    columns = (dr.gather(mi.Float, flat, row * table.shape[1] + column) for column in range(table.shape[1]))
    for name, value in values.items():
        channels = tuple(next(columns) for _ in range(value.shape[1]))
        setattr(
            parameters, name, channels[0] if name.endswith("ior") else _PerLane((1.0,), name=name, channels=channels)
        )
    return parameters


class Shader:
    """Evaluates materials at the samples of one trial, which it keeps on the device.

    `viewers` are those that a fit is to please, each with its share of the error. By default, that is glTF itself.
    """

    def __init__(
        self, trial: Trial, inner_ior: float | None = None, viewers: Mapping[Viewer, float] | None = None
    ) -> None:
        self.viewers = viewers or {GltfMaterial: 1.0}
        self.trial = trial
        self.inner_ior = inner_ior
        self.uv, self.wi, self.wo = (
            uploaded(mi.Float, x.astype(np.float32).ravel()) for x in (trial.uv, trial.wi, trial.wo)
        )
        self.kinds = uploaded(mi.Int32, trial.kinds.astype(np.int32))

    def of_values(self, values: Values, viewer: Viewer = GltfMaterial) -> np.ndarray:
        """Return [N, P, V, S, 3], given the parameters [N, P, channels] of N materials at each point."""
        values = {name: value.reshape(-1, value.shape[-1]) for name, value in values.items()}
        rows = len(values["base_colour"])
        return self._shaded(rows, lambda row: viewer(_parameters_of(values, row, self.inner_ior), "a stand-in"))

    def of_material(self, material: GltfMaterial) -> np.ndarray:
        """Return [P, V, S, 3] of a material that was read from a file."""
        return self._shaded(len(self.trial.uv), lambda row: material)[0]

    def _shaded(self, rows: int, material_at: Callable[["mi.UInt32"], GltfMaterial]) -> np.ndarray:
        points, views, samples, _ = self.trial.wo.shape
        lane = dr.arange(mi.UInt32, rows * views * samples)
        row = lane // (views * samples)
        point = dr.gather(mi.UInt32, uploaded(mi.UInt32, np.arange(rows, dtype=np.uint32) % points), row)
        sample = point * (views * samples) + lane % (views * samples)
        kind = dr.gather(mi.Int32, self.kinds, lane % samples)

        material = material_at(row)
        si = dr.zeros(mi.SurfaceInteraction3f)
        si.uv = dr.gather(mi.Point2f, self.uv, point)
        wi = dr.gather(mi.Vector3f, self.wi, sample // samples)
        wo = dr.gather(mi.Vector3f, self.wo, sample)
        side = 1.0 if material.refracts else dr.sign(wi.z)  # A sheet's back is its front, with all axes reversed.
        si.wi = wi * side
        lobes = material.lobes(ShadingPoint(si, si.wi, NARROWEST_FITTED, is_radiance=False))

        value = dr.select(kind == SMOOTH, MaterialLobes(lobes, si.wi).value(wo * side), 0)
        flags = {"mirror": "DeltaReflection", "refraction": "DeltaTransmission", "null": "Null"}
        for lobe in (lobe for lobe in lobes if not lobe.pdf):
            towards = lobe.sample(mi.Point2f(0))
            across = towards.z * si.wi.z
            is_asked = kind == [flags[name] for name in KINDS].index(lobe.kind.name)
            pattern = stripes(dr, towards * side) if self.trial.is_striped else 1.0
            value += dr.select(
                is_asked & (across < 0 if lobe.transmits else across > 0), lobe.value(towards) * pattern, 0
            )
        value = dr.select(dr.isfinite(value), value, 0)
        return dr.ravel(value).numpy().reshape(-1, points, views, samples, 3)
