"""The `gltf` BSDF plugin."""

import functools
import logging
from collections.abc import Iterator
from pathlib import Path

import mitsuba as mi

from pipeline.errors import PipelineError
from pipeline.references.gltf.asset import MATERIAL_EXTENSIONS, Asset, Json
from pipeline.references.gltf.material import GltfMaterial
from pipeline.references.gltf.parameters import Parameters, texture_references, uv_set
from pipeline.references.lobes.choosing import choose_material
from pipeline.references.lobes.plugin import lobe_bsdf_class, require_rgb_jit

log = logging.getLogger(__name__)


def _notes(material: Json) -> Iterator[str]:
    """Yield a warning for each part of a material that its BSDF does not hold."""
    extensions = material.get("extensions", {})
    if any(material.get("emissiveFactor", ())):
        yield "Its emission is left out, since a BSDF gives no light. Add an area emitter to the shape."
    if "occlusionTexture" in material:
        yield "Its occlusion map is left out, since a path tracer finds its own shadows."
    volume = extensions.get("KHR_materials_volume", {})
    if "attenuationDistance" in volume and min(volume.get("attenuationColor", (1,))) < 1:
        yield "Its volume is left out, so its inside is clear. Give the shape a Mitsuba medium for that colour."
    if unknown := [name for name in extensions if name not in MATERIAL_EXTENSIONS]:
        yield f"It uses {', '.join(unknown)}, which is not supported. Its core material stands in for that."
    used = {key: part for key, part in material.items() if key not in ("occlusionTexture", "emissiveTexture")}
    if len(set(map(uv_set, texture_references(used)))) > 1:
        yield "Its textures read several sets of uv, and one set stands in for them all."


@functools.cache
def plugin_class(variant: str) -> type:
    """Return the plugin's class for the variant that is set."""
    require_rgb_jit("gltf")

    class GltfBsdf(lobe_bsdf_class(variant)):  # type: ignore[misc]
        """A material of a glTF 2.0 asset (`gltf`).

        filename (string): a .gltf or .glb file.
        material (string): its name, if the file has several.
        """

        def __init__(self, props: "mi.Properties") -> None:
            if "filename" not in props:
                raise PipelineError('The gltf BSDF needs a filename: {"type": "gltf", "filename": "asset.glb"}.')
            asset = Asset(Path(str(mi.file_resolver().resolve(props["filename"]))))
            with asset.naming_mistakes():
                names = asset.material_names()
                name = choose_material(asset.path, names, str(props["material"]) if "material" in props else None)
                given = asset.material(names.index(name))
                material = GltfMaterial(Parameters(asset, given), f'filename="{asset.path}", material="{name}"')
                notes = list(_notes(given))
            super().__init__(props, material)
            for note in notes:
                log.warning(f"{name}: {note}")

    return GltfBsdf
