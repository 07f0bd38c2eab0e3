"""The numbers that a stand-in's fit may change, and the parts of a glTF material that they belong to."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.gltf_export.shading import Values
from pipeline.gltf_export.subject import Subject

Start = Mapping[str, float | Sequence[float] | np.ndarray]


class Unknown(NamedTuple):
    """A parameter as the fit sees it.

    A colour is its square root, in which errors are about equally visible. A normal is its x and y. Anisotropy is a
    vector that is as long as the square of its strength, and that has twice its angle, since a brushing has no front.
    """

    length: int
    low: float
    high: float
    has_map: bool = True  # whether it may vary over the surface


UNKNOWNS = {
    "base_colour": Unknown(3, 0, 1),
    "metallic": Unknown(1, 0, 1),
    "roughness": Unknown(1, 0, 1),
    "normal": Unknown(2, -1, 1),
    "alpha": Unknown(1, 0, 1),
    "transmission": Unknown(1, 0, 1),
    "anisotropy": Unknown(2, -1, 1),
    "ior": Unknown(1, 1.01, 4, has_map=False),
    "specular": Unknown(1, 0, 1, has_map=False),
    "specular_colour": Unknown(3, 0, 8),  # Its square scales the reflectance head-on.
    "coat": Unknown(1, 0, 1),
    "coat_roughness": Unknown(1, 0, 1),
    "coat_normal": Unknown(2, -1, 1),
    "sheen_colour": Unknown(3, 0, 1),
    "sheen_roughness": Unknown(1, 0.1, 1, has_map=False),
    "iridescence": Unknown(1, 0, 1),
    "film_thickness": Unknown(1, 0, 1),
    "film_ior": Unknown(1, 1.05, 2.5, has_map=False),
}


def core_starts(subject: Subject) -> list[Start]:
    """Return the places from which the core material is searched for. They name its unknowns."""
    needed: dict[str, float] = {"base_colour": 0.7}
    if "null" in subject.delta_kinds:
        needed["alpha"] = 0.5
    if subject.transmits:
        needed["transmission"] = 0.9
    if subject.grid:
        needed["normal"] = 0.0
    roughnesses = (0.02, 0.4) if subject.delta_kinds else (0.2, 0.6)
    return [needed | {"metallic": metallic, "roughness": x} for metallic in (0.05, 0.9) for x in roughnesses]


def extension_starts(subject: Subject) -> list[list[Start]]:
    """Return the same for each extension that may help, in the order in which they are tried."""
    encoding = subject.model.encoding
    extensions: list[list[Start]] = []
    if "null" in subject.delta_kinds and not subject.transmits:  # It may be a pane of glass, and not a cut-out.
        extensions.append([{"transmission": 1.0, "alpha": 1.0, "roughness": 0.0, "metallic": 0.0, "base_colour": 0.9}])
    if not encoding.is_isotropic:
        extensions.append([{"anisotropy": 0.0}, {"anisotropy": (0.2, 0)}, {"anisotropy": (-0.2, 0)}])
    extensions.append(
        [{"specular": 1.0, "specular_colour": 1.0}, {"specular": 1.0, "specular_colour": 2, "metallic": 0}]
    )
    own_normal = {"coat_normal": 0.0} if encoding.latents.normal_count > 1 else {}
    extensions.append([{"coat": 0.5, "coat_roughness": x} | own_normal for x in (0.02, 0.12, 0.3)])
    extensions.append([{"sheen_colour": 0.3, "sheen_roughness": x} for x in (0.35, 0.8)])
    extensions.append([{"iridescence": 0.7, "film_thickness": x, "film_ior": 1.5} for x in (0.2, 0.3, 0.4, 0.55)])
    return extensions


def _as_normal(xy: np.ndarray) -> np.ndarray:
    z = np.sqrt(np.maximum(1 - (xy**2).sum(axis=-1, keepdims=True), 1e-3))
    return np.concatenate([xy, z], axis=-1) / 2 + 0.5


def as_parameters(unknowns: Values) -> Values:
    """Return what the unknowns mean in glTF. Directions are from 0 to 1, as a map holds them."""
    values = dict(unknowns)
    for name, value in unknowns.items():
        if name.endswith("colour"):
            values[name] = value**2
        elif name.endswith("normal"):
            values[name] = _as_normal(value)
        elif name == "anisotropy":
            angle = np.arctan2(value[..., 1:], value[..., :1]) / 2
            values[name] = np.minimum(np.linalg.norm(value, axis=-1, keepdims=True), 1) ** 0.5
            values["anisotropy_direction"] = np.concatenate([np.cos(angle), np.sin(angle)], axis=-1) / 2 + 0.5
    if "coat" in values and "normal" in values:
        values.setdefault("coat_normal", values["normal"])
    return values
