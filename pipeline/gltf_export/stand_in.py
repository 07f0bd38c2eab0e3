"""The closest standard glTF material to a network, and how close that is."""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pipeline.gltf_export.baking import baked
from pipeline.gltf_export.fitting import Search
from pipeline.gltf_export.glb import Glb
from pipeline.gltf_export.maps import SLOTS, Map, Placement
from pipeline.gltf_export.shading import THICKEST_FILM, THINNEST_FILM, Shader, Values
from pipeline.gltf_export.subject import Subject
from pipeline.gltf_export.trials import Trial, examination, under_many_studios
from pipeline.gltf_export.unknowns import as_parameters
from pipeline.quality.images import decibels
from pipeline.references.gltf.asset import Asset, Json
from pipeline.references.gltf.material import GltfMaterial
from pipeline.references.gltf.parameters import Parameters

MARGIN = 0.5  # in dB over the goal, which shrinking the maps leaves, since it looks at the pictures that judge them
SLACK = 0.5  # in dB, that shrinking may cost a stand-in which has none to spare
THICKNESS = 0.1  # of a solid. A path tracer asks only whether it is 0, and a rasteriser bends light over this length.
# For each parameter, its extension after KHR_materials_, and its key there.
FACTORS = {
    "transmission": ("transmission", "transmissionFactor"),
    "anisotropy": ("anisotropy", "anisotropyStrength"),
    "specular": ("specular", "specularFactor"),
    "specular_colour": ("specular", "specularColorFactor"),
    "coat": ("clearcoat", "clearcoatFactor"),
    "coat_roughness": ("clearcoat", "clearcoatRoughnessFactor"),
    "sheen_colour": ("sheen", "sheenColorFactor"),
    "sheen_roughness": ("sheen", "sheenRoughnessFactor"),
    "iridescence": ("iridescence", "iridescenceFactor"),
    "film_ior": ("iridescence", "iridescenceIor"),
}


def psnr_of(asset: Asset, material: Json, trials: Sequence[Trial]) -> float:
    """Return the worst PSNR of an asset's material in some trials, as our reader of glTF finds it."""
    read = GltfMaterial(Parameters(asset, material), str(asset.path))
    return decibels(max(trial.error(Shader(trial).of_material(read)) for trial in trials))


def _rounded(value: np.ndarray) -> float | list[float]:
    numbers = [round(float(x), 5) for x in value]
    return numbers if len(numbers) > 1 else numbers[0]


class StandIn:
    """A standard material that is fitted to a subject.

    Attributes:
        maps: The images of the parameters that vary.
        factors: The other parameters, and what multiplies each map.
        psnr: Against the network, of the material as it is read back from a file.
    """

    def __init__(self, subject: Subject, goal: float) -> None:
        self.subject = subject
        self.maps: list[Map] = []
        if subject.grid:
            values = as_parameters(baked(subject, subject.grid, goal))
        else:
            search = Search(subject, Shader(under_many_studios(subject), subject.inner_ior), goal, normals={})
            values = as_parameters({name: x[None] for name, x in search.solution.unknowns.items()})
        self.factors = self._with_maps(values)

        trials = examination(subject)
        if self.maps:
            self._shrink_maps([Shader(trial, subject.inner_ior) for trial in trials], goal)
        self.psnr = self._psnr_of_file(trials)

    def _with_maps(self, values: Values) -> Values:
        """Make a map of each slot in which something varies, and return the factors."""
        factors = {name: value[0, 0] for name, value in values.items()}
        for slot in SLOTS:
            held = [values[name] for name in slot.channels if name in values]
            is_tilted = slot.key.lower().endswith("normaltexture") and any(
                abs(x[0, 0, :2] - 0.5).max() > 2e-3 for x in held
            )
            if self.subject.grid and (is_tilted or any(x.shape[:2] != (1, 1) for x in held)):
                self.maps.append(Map(slot, values, Placement.of(self.subject.grid)))
                factors |= {name: np.full(len(factors[name]), x) for name, x in self.maps[-1].factors.items()}
        return factors

    def _shrink_maps(self, shaders: Sequence[Shader], goal: float) -> None:
        """Each map may add an equal part of the error that the goal still allows. Normals need most, and go last."""
        shaders = shaders[::-1]  # A single lamp shows most, and costs least.

        def at_points(maps: Sequence[Map]) -> list[Values]:
            return [{name: x for one in maps for name, x in one.at(shader.trial.uv).items()} for shader in shaders]

        def error(index: int, changed: Sequence[Map] = ()) -> float:
            shader = shaders[index]
            values = known[index] | {name: x for one in changed for name, x in one.at(shader.trial.uv).items()}
            return shader.trial.error(shader.of_values(values)[0])

        known = [
            {name: np.tile(x, (len(shader.trial.uv), 1)) for name, x in self.factors.items()} | of_maps
            for shader, of_maps in zip(shaders, at_points(self.maps), strict=True)
        ]
        indices = range(len(shaders))
        least = max(map(error, indices))
        allowed = 10 ** (-(goal + MARGIN) / 10)
        if least > allowed:
            allowed = least * 10 ** (SLACK / 10) if decibels(least) < goal else 10 ** (-goal / 10)

        ordered = sorted(self.maps, key=lambda one: (len(one.image.mode), "ormal" in one.slot.key))
        for done, one in enumerate(ordered):
            errors = [error(index) for index in indices]
            limits = [x + (allowed - x) / (len(ordered) - done) for x in errors]
            one.shrink(lambda: all(error(index, [one]) <= limits[index] for index in indices))  # noqa: B023
            known = [old | new for old, new in zip(known, at_points([one]), strict=True)]

    def _psnr_of_file(self, trials: Sequence[Trial]) -> float:
        glb = Glb()
        glb.add("materials", self.written_into(glb))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "stand-in.glb")
            path.write_bytes(glb.content())
            asset = Asset(path)
            return psnr_of(asset, asset.material(0), trials)

    def written_into(self, glb: Glb) -> Json:
        """Add its images to an asset, and return its material."""
        factors = self.factors
        mapped = {name for one in self.maps for name in one.channels}
        alpha = _rounded(factors.get("alpha", np.ones(1)))
        core: Json = {
            "baseColorFactor": [*np.round(factors["base_colour"].astype(float), 5).tolist(), alpha],
            "metallicFactor": _rounded(factors["metallic"]),
            "roughnessFactor": _rounded(factors["roughness"]),
        }
        material: Json = {"pbrMetallicRoughness": core}
        if "alpha" in mapped or factors.get("alpha", 1) < 0.998:
            material["alphaMode"] = "BLEND"

        extensions: dict[str, Json] = {}
        for name in FACTORS.keys() & factors.keys():
            extension, key = FACTORS[name]
            extensions.setdefault(extension, {})[key] = _rounded(factors[name])
        if "anisotropy" in factors and "anisotropy_direction" not in mapped:
            x, y = factors["anisotropy_direction"] - 0.5
            extensions["anisotropy"]["anisotropyRotation"] = round(math.atan2(y, x), 5)
        if "iridescence" in factors:
            thickest = THINNEST_FILM + (THICKEST_FILM - THINNEST_FILM) * factors["film_thickness"]
            extensions["iridescence"]["iridescenceThicknessMaximum"] = _rounded(thickest)
            if "film_thickness" in mapped:
                extensions["iridescence"]["iridescenceThicknessMinimum"] = THINNEST_FILM
        if ior := self.subject.inner_ior:
            extensions |= {"ior": {"ior": round(ior, 5)}, "volume": {"thicknessFactor": THICKNESS}}

        for one in self.maps:
            owner = (
                extensions[one.slot.extension] if one.slot.extension else material if "normal" in one.channels else core
            )
            owner[one.slot.key] = one.reference_in(glb)
        if extensions:
            material["extensions"] = {
                f"KHR_materials_{name}": dict(sorted(part.items())) for name, part in sorted(extensions.items())
            }
        return material
