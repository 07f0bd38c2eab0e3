"""A scene that was converted from glTF. It is written as that asset, with its meshes, animations and skins.

A material of the asset is what its network imitates, so it is its own stand-in, and needs no network.
"""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from pipeline.errors import PipelineError
from pipeline.gltf_export.aims import Aims
from pipeline.gltf_export.geometry import needs_tangents
from pipeline.gltf_export.glb import Glb, as_text
from pipeline.gltf_export.maps import encoded
from pipeline.gltf_export.materials import Row, Shipment, description
from pipeline.gltf_export.neural_nodes import model_path, settings_of
from pipeline.gltf_export.stand_in import psnr_of
from pipeline.gltf_export.subject import Subject
from pipeline.gltf_export.trials import examination
from pipeline.ownership import digest_of
from pipeline.readers.descriptions.scene_file import SceneFile
from pipeline.references.gltf.asset import Asset, Json
from pipeline.references.gltf.networks import NETWORKS
from pipeline.references.gltf.parameters import texture_references, uv_set
from pipeline.scenes.gltf_materials import NOT_IN_A_BSDF, Dressing
from pipeline.scenes.gltf_scene import dressings_of, scene_file_for
from pipeline.telemetry import console

log = logging.getLogger(__name__)

EMISSIVE_STRENGTH = "KHR_materials_emissive_strength"


def _own_bytes(asset: Asset, material: Json) -> int:
    images = {asset.image_of(reference["index"]) for reference in texture_references(material)}
    return len(as_text(material)) + sum(len(asset.image_bytes(image)) for image in images)


def _give_tangent_spaces(glb: Glb) -> None:
    """Mend each material that needs tangents on a mesh with none. Viewers derive those only for a normal map.

    So it gets one that tilts nothing, and lies as the map that needs them does.
    """
    primitives = [primitive for mesh in glb.document.get("meshes", ()) for primitive in mesh["primitives"]]
    for index, material in enumerate(glb.document.get("materials", ())):
        if "normalTexture" in material or not needs_tangents(material):
            continue
        attributes = [primitive["attributes"] for primitive in primitives if primitive.get("material") == index]
        coat = material["extensions"].get("KHR_materials_clearcoat", {})
        like = coat.get("clearcoatNormalTexture") or next(iter(texture_references(material)), {})
        if any("TANGENT" not in x for x in attributes) and all(f"TEXCOORD_{uv_set(like)}" in x for x in attributes):
            flat = encoded(Image.new("RGB", (1, 1), (128, 128, 255)), None)
            material["normalTexture"] = like | {"index": glb.texture(flat, {}), "scale": 0}


class _Materials:
    """Gives each material of an asset's copy what the converted scene has made of it."""

    def __init__(self, asset: Asset, scene: SceneFile, record: Mapping[str, Any], aims: Aims) -> None:
        self.asset = asset
        self.scene = scene
        with asset.naming_mistakes():
            self.shipment = Shipment(Glb.copy_of(asset), aims)
        self.converted = {entry["name"]: entry["model"] for entry in record["materials"]}
        self.dressings = dressings_of(asset)
        source = scene_file_for(asset.path, scene.path.parent)
        self.source_text = source.read_text("utf-8") if source.is_file() else None

    def _neural_node(self, dressings: list[Dressing]) -> int | None:
        """Return the node of a material's BSDF, if that is neural, and the same on all of its meshes."""
        uses = {(dressing.base.attrib["id"], dressing.uv_set) for dressing in dressings}
        node = self.scene.named.get(uses.pop()[0]) if len(uses) == 1 else None
        return node if node is not None and self.scene.plugin_name(node) == "neural" else None

    def _require_unchanged(self, dressing: Dressing) -> None:
        """A material's file is named by its content, so the scene of an asset that has changed names others."""
        material = dressing.material | ({"alphaMode": "OPAQUE"} if dressing.has_alphas else {})
        if self.source_text and dressing.files.material(material) not in self.source_text:
            raise PipelineError(f"{self.asset.path} has changed since it was converted. Convert it again.")

    def _replace(self, material: Json, name: str, node: int, dressings: list[Dressing]) -> None:
        """The user has put another fit in the scene. Its stand-in takes the place of the material's BSDF."""
        path = model_path(self.scene, node)
        own_uv = dressings[0].uv_set
        fitted = self.shipment.fitted(
            name, path, settings_of(self.scene, node, self.shipment.model(path)), texCoord=own_uv
        )
        for reference in texture_references(fitted):
            reference["texCoord"] = own_uv
            if not all(f"TEXCOORD_{own_uv}" in dressing.mesh.attributes for dressing in dressings):
                raise PipelineError(f"{path} is textured, and a mesh of {name!r} has no uv. Give it a uniform fit.")
        if strength := material.get("extensions", {}).get(EMISSIVE_STRENGTH):
            fitted.setdefault("extensions", {})[EMISSIVE_STRENGTH] = strength
        kept = {key: material[key] for key in NOT_IN_A_BSDF if key in material}
        material.clear()
        material |= fitted | {"doubleSided": False} | kept

    def ship(self, index: int, name: str) -> None:
        material = self.shipment.glb.document["materials"][index]
        dressings = self.dressings.get(index, [])
        node = None if NETWORKS in material.get("extensions", {}) else self._neural_node(dressings)
        psnr = network_bytes = None
        if node is not None:
            dressing = dressings[0]
            path = model_path(self.scene, node)
            if path != self.scene.path.parent / (self.converted.get(dressing.base.attrib["id"]) or ""):
                self._replace(material, name, node, dressings)
                return
            if not dressing.is_unlit:  # Its fit is only of its holes.
                self._require_unchanged(dressing)
                subject = Subject(self.shipment.model(path))
                seen = dressing.material | ({"alphaMode": "OPAQUE"} if dressing.has_alphas else {})
                psnr = psnr_of(self.asset, seen, examination(subject, self.shipment.aims.pixels))
                if self.shipment.aims.wants_network(is_needed=False):
                    keeps = ["alpha"] * dressing.has_alphas
                    network_bytes = self.shipment.add_network(material, subject, texCoord=dressing.uv_set, keeps=keeps)
        size = _own_bytes(self.asset, self.asset.document["materials"][index])
        self.shipment.rows.append(Row(name, f"its source: {description(material)}", psnr, size, network_bytes, size))


def with_own_meshes(scene: SceneFile, record: Mapping[str, Any], aims: Aims) -> Shipment:
    """`record` is that of the scene's conversion."""
    path = Path(record["asset"])
    if not path.is_file():
        raise PipelineError(
            f"{scene.path} was converted from {path}, whose meshes the export needs, and that is gone. Put it back."
        )
    if digest_of(scene.path.read_bytes()) != record["sha256"]:
        log.warning(f"{scene.path} has been edited. Only its neural BSDFs are taken, and all else is {path.name}'s.")
    asset = Asset(path)
    materials = _Materials(asset, scene, record, aims)
    names = asset.material_names()
    with console.progress(len(names)) as show:
        for index, name in enumerate(names):
            materials.ship(index, name)
            show(index + 1, repr(name))
    _give_tangent_spaces(materials.shipment.glb)
    if asset.read_from_outside:
        files = ", ".join(sorted(map(str, asset.read_from_outside)))
        log.warning(f"{path.name} uses these files from outside its folder, and the export has a copy: {files}.")
    return materials.shipment
