"""The `gltf` BSDF plugin."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path

import mitsuba as mi
import numpy as np

from pipeline.errors import PipelineError
from pipeline.references.gltf.accessors import vertex_colours_of_material
from pipeline.references.gltf.asset import MATERIAL_EXTENSIONS, UNLIT, Asset, Json
from pipeline.references.gltf.material import GltfMaterial
from pipeline.references.gltf.parameters import SPECULAR_GLOSSINESS, Parameters, tinted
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
    if unknown := _unknown_extensions(material):
        yield f"It uses {', '.join(unknown)}, which a BSDF here does not hold. Its core material stands in for that."


def _unknown_extensions(material: Json) -> list[str]:
    return [name for name in material.get("extensions", {}) if name not in MATERIAL_EXTENSIONS]


def _with_vertex_colours(asset: Asset, index: int, notes: list[str]) -> Json:
    """Return a material times the mean vertex colour of the meshes that use it, and note what that hides."""
    material = asset.material(index)
    try:
        with asset.naming_mistakes():
            colours = vertex_colours_of_material(asset, index)
    except PipelineError as error:  # A material is never refused for its mesh.
        notes.append(f"Its vertex colours are left out. {error}")
        return material
    if (colours == 1).all():
        return material
    if np.ptp(colours, axis=0).max() > 1 / 255:
        notes.append("Its meshes' vertex colours vary, and their mean stands in for them. pipeline.convert keeps them.")
    return tinted(material, colours.mean(axis=0, dtype=float).tolist())


def _bind_uv_sets(parameters: Parameters, props: "mi.Properties", notes: list[str]) -> dict[str, "mi.Texture"]:
    """Give each texture the `uv_N` of its set, if there is one, and return those by their names."""
    bound = {}
    on_own_uv = set()
    for source in parameters.textures().values():
        name = f"uv_{source.uv_set}"
        if name in props:
            source.mesh_uv = bound[name] = props[name]
        else:
            on_own_uv.add(source.uv_set)
    if len(on_own_uv) > 1:
        notes.append(
            "Its textures read several sets of uv, and one stands in for them all. pipeline.convert keeps them."
        )
    return bound


def _chosen(path: Path, given: "mi.Properties | Json") -> tuple[Asset, int, str]:
    """Return the asset, and the index and the name of the material that a plugin's properties ask for."""
    asset = Asset(path)
    with asset.naming_mistakes():
        names = asset.material_names()
    name = choose_material(asset.path, names, str(given["material"]) if "material" in given else None)
    return asset, names.index(name), name


def own_bytes(description: Json) -> int:
    """Return how much of its file is the material of a plugin's dictionary, without its images."""
    asset, index, _ = _chosen(Path(description["filename"]), description)
    return len(json.dumps(asset.material(index)))


def plugin_class(variant: str) -> type:
    """Return the plugin's class for the variant that is set."""
    require_rgb_jit("gltf")

    class GltfBsdf(lobe_bsdf_class(variant)):  # type: ignore[misc]
        """A material of a glTF 2.0 asset (`gltf`).

        filename (string): a .gltf or .glb file.
        material (string): its name, if the file has several.
        uv_0, uv_1, ... (texture): a `mesh_attribute` with that set of uv. A set that is not given is the hit's own uv.
        """

        def __init__(self, props: "mi.Properties") -> None:
            if "filename" not in props:
                raise PipelineError('The gltf BSDF needs a filename: {"type": "gltf", "filename": "asset.glb"}.')
            asset, index, name = _chosen(Path(str(mi.file_resolver().resolve(props["filename"]))), props)
            with asset.naming_mistakes():
                asset.refuse_required(set(_unknown_extensions(asset.material(index))) - {UNLIT})
                notes = list(_notes(asset.material(index)))
                given = _with_vertex_colours(asset, index, notes)
                parameters = Parameters(asset, given)
                uv_sets = _bind_uv_sets(parameters, props, notes)
                material = GltfMaterial(parameters, f'filename="{asset.path}", material="{name}"')
                material.textures |= uv_sets
                if given != asset.material(index) or SPECULAR_GLOSSINESS in given.get("extensions", {}):
                    material.corrections.add("colour")
            super().__init__(props, material)
            for note in notes:
                log.warning(f"{name}: {note}")

    return GltfBsdf
