"""The closest standard glTF material to a network, and how close that is."""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pipeline.gltf_export.aims import Aims
from pipeline.gltf_export.baking import baked
from pipeline.gltf_export.compromise import compromise
from pipeline.gltf_export.fitting import Search
from pipeline.gltf_export.glb import Glb
from pipeline.gltf_export.maps import SLOTS, Map, Placement
from pipeline.gltf_export.shading import THICKEST_FILM, THINNEST_FILM, Shader, Values
from pipeline.gltf_export.shrinking import shrink
from pipeline.gltf_export.subject import Subject
from pipeline.gltf_export.trials import Trial, examination, sketch_of_studios, under_many_studios, under_one_lamp
from pipeline.gltf_export.unknowns import as_parameters
from pipeline.quality.images import decibels
from pipeline.references.gltf.asset import Asset, Json
from pipeline.references.gltf.material import GltfMaterial
from pipeline.references.gltf.parameters import Parameters

AMPLE = 10.0  # With so many dB over the goal, a uniform material takes no further extension.
THICKNESS = 0.1  # of a solid. A path tracer asks only whether it is 0, and a rasteriser bends light over this length.
# For each parameter, its extension after KHR_materials_, and its key there.
FACTORS = {
    "transmission": ("transmission", "transmissionFactor"),
    "anisotropy": ("anisotropy", "anisotropyStrength"),
    "ior": ("ior", "ior"),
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
        psnr: Against the network, of the material as it is read back from a file. It is that of a sphere.
        psnr_under_a_lamp: The same of a textured material's single points, which is far stricter.
    """

    def __init__(self, subject: Subject, aims: Aims) -> None:
        goal = aims.psnr
        self.subject = subject
        self.maps: list[Map] = []
        self.psnr_under_a_lamp: float | None = None
        trials = examination(subject, aims.pixels)
        if subject.grid:
            self.factors = self._with_maps(as_parameters(baked(subject, subject.grid, goal)))
            lamp, *spheres = (Shader(x, subject.inner_ior) for x in (under_one_lamp(subject, aims.pixels), *trials))
            shrink(self.maps, self.factors, lamp, spheres, goal)
            self.psnr = self._psnr_of_file(trials)
            self.psnr_under_a_lamp = self._psnr_of_file([under_one_lamp(subject)])
        else:
            self._fit_uniform(trials, goal)

    def _fit_uniform(self, trials: Sequence[Trial], goal: float) -> None:
        def take(unknowns: Values) -> None:
            self.factors = {name: value[0] for name, value in as_parameters(unknowns).items()}
            self.psnr = self._psnr_of_file(trials)

        studios = under_many_studios(self.subject)
        closest = Search(self.subject, Shader(studios, self.subject.inner_ior), goal + AMPLE, normals={}).solution
        take(closest.unknowns)
        if self.psnr < goal and "transmission" not in closest.unknowns:
            take(compromise(sketch_of_studios(self.subject), studios, closest))

    def _with_maps(self, values: Values) -> Values:
        """Make a map of each slot in which something varies, and return the factors."""
        factors = {name: value[0, 0] for name, value in values.items()}
        for slot in SLOTS:
            held = [values[name] for name in slot.channels if name in values]
            is_tilted = slot.is_of_normals and any(
                abs(x[0, 0, :2] - 0.5).max() > 1 / 510 for x in held
            )  # No factor can.
            if self.subject.grid and (is_tilted or any(x.shape[:2] != (1, 1) for x in held)):
                self.maps.append(Map(slot, values, Placement.of(self.subject.grid)))
                factors |= {name: np.full(len(factors[name]), x) for name, x in self.maps[-1].factors.items()}
        return factors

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
