"""Writes a glTF asset as a Mitsuba scene whose materials are `gltf` plugins. It is then converted like any other."""

import copy
import hashlib
import itertools
import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from pipeline.errors import PipelineError
from pipeline.files import safe_name, write_atomically
from pipeline.ownership import Outputs
from pipeline.references.gltf.accessors import DRACO
from pipeline.references.gltf.asset import (
    IMAGE_EXTENSIONS,
    MATERIAL_EXTENSIONS,
    MESHOPT_EXTENSIONS,
    UNLIT,
    Asset,
    Json,
    as_json,
    entry,
)
from pipeline.references.gltf.networks import NETWORKS
from pipeline.rendering.scenes import SCENE_FILE
from pipeline.scenes import gltf_lights, studio
from pipeline.scenes.gltf_culling import looked_through
from pipeline.scenes.gltf_materials import Dressing, MaterialFiles, has_culled_backs
from pipeline.scenes.gltf_meshes import TRIANGLE_MODES, Mesh, Primitive
from pipeline.scenes.gltf_nodes import INSTANCING, VISIBILITY, Nodes, Placed
from pipeline.scenes.gltf_xml import SceneXml, as_pfm, plugin

log = logging.getLogger(__name__)

LIGHTS = "KHR_lights_punctual"
KNOWN_EXTENSIONS = (
    *MATERIAL_EXTENSIONS,
    *IMAGE_EXTENSIONS,
    *(DRACO, INSTANCING, LIGHTS, NETWORKS, UNLIT, VISIBILITY),
    *("KHR_texture_transform", "KHR_mesh_quantization", "KHR_xmp_json_ld"),
)
WITH_FALLBACK = (*MESHOPT_EXTENSIONS, "KHR_texture_basisu")  # An asset that does not require these has a plain copy.
MAX_DEPTH = 16
# Mitsuba renders one mesh faster than instances, so a node's copies are joined while they have this few vertices.
FEW_VERTICES = 2**20
MAX_JOINED_VERTICES = 2**24
ONCE = (np.eye(4)[None], np.ones((1, 4)))  # for a mesh that is in the world already


def scene_file_for(asset_path: Path, out: Path) -> Path:
    """Return where the conversion into `out` keeps the asset's own scene."""
    return out / f"source-{safe_name(asset_path.stem, 40)}" / SCENE_FILE


def _signed(scene: bytes) -> bytes:
    """Return the scene with a last line by which it is known to be unedited."""
    return scene + f"\n<!-- {hashlib.sha256(scene).hexdigest()} -->\n".encode()


def _points(primitive: Primitive) -> np.ndarray:
    """Return a primitive's vertices [N, 3] in the world. For very many, the corners of each copy's box stand in."""
    points = primitive.mesh.positions
    copies = len(primitive.to_world)
    if copies > 1 and copies * len(points) > FEW_VERTICES:
        points = np.array(list(itertools.product(*zip(points.min(axis=0), points.max(axis=0), strict=True))))
    return primitive.in_world(points).reshape(-1, 3)


class _Shape(NamedTuple):
    """A mesh whose file and plugins are in the scene."""

    file: str
    dressing: Dressing

    def element(self, to_world: np.ndarray | None = None) -> Element:
        is_flat = "NORMAL" not in self.dressing.mesh.attributes
        element = plugin("shape", "ply", filename=self.file, to_world=to_world, face_normals=is_flat)
        element.extend(self.dressing.plugins)
        return element


class _SceneWriter:
    """Builds the scene of an asset, in `scene`."""

    def __init__(self, asset: Asset) -> None:
        self.asset = asset
        unknown = {*(asset.gltf.extensionsUsed or ()), *(asset.gltf.extensionsRequired or ())} - {*KNOWN_EXTENSIONS}
        asset.refuse_required(unknown)
        self.nodes = Nodes(asset)
        visible = [placed for placed in self.nodes.in_scene if placed.is_visible]
        self.scene = SceneXml(has_lamps=any(LIGHTS in (placed.node.extensions or {}) for placed in visible))
        self.scene.left_out = unknown - {*WITH_FALLBACK}
        self.materials = MaterialFiles(asset, self.scene)
        self.names = asset.material_names()
        self.meshes: dict[object, Mesh] = {}  # each primitive in its own space, by its indices and morph weights
        self.unmoved: dict[object, _Shape] = {}  # the same, once they are in the scene
        self.dressings: dict[int | None, list[Dressing]] = {}  # of each material, by its index

        with_meshes = (placed for placed in visible if placed.node.mesh is not None)
        primitives = [primitive for placed in with_meshes for primitive in self._primitives(placed)]
        if not primitives:
            raise PipelineError(f"{asset.path} has no triangles. Fit its materials with pipeline.train.")
        self._add_primitives_and_camera(primitives)
        self._add_lights(visible)
        integrator = "volpath" if self.scene.needs_volpath else "path"
        self.scene.root.insert(0, plugin("integrator", integrator, max_depth=MAX_DEPTH))
        if asset.gltf.animations:
            self.scene.left_out.add("animations")

    def _material(self, index: int | None) -> Json:
        return {} if index is None else self.asset.material(index)

    def _primitives(self, placed: Placed) -> Iterator[Primitive]:
        """Yield what a node draws."""
        node = placed.node
        source = entry(self.asset.gltf.meshes, node.mesh, "mesh")
        weights = tuple(node.weights or source.weights or ())
        to_world, colours = self.nodes.copies(placed)
        has_area = np.linalg.matrix_rank(to_world[:, :3, :3]) >= 2  # A scale of zero is a way to hide a mesh.
        for position, primitive in enumerate(source.primitives):
            if primitive.mode not in TRIANGLE_MODES:
                self.scene.left_out.add("points and lines")
                continue
            if "POSITION" not in as_json(primitive.attributes):
                continue
            key = (node.mesh, position, weights)
            if key not in self.meshes:
                self.meshes[key] = Mesh.of(self.asset, primitive, weights)
            mesh = self.meshes[key]
            if not len(mesh.triangles):
                continue
            if node.skin is not None and "JOINTS_0" in mesh.attributes:  # Its joints alone place it.
                skinned = mesh.skinned(self.nodes.joints(node.skin))
                yield Primitive((key, node.skin), skinned, primitive.material, *ONCE)
            elif has_area.any():
                yield Primitive(key, mesh, primitive.material, to_world[has_area], colours[has_area])

    def _camera(self, points: np.ndarray) -> tuple[Element, np.ndarray]:
        """Return the sensor of a scene with these points [N, 3], and its place as `looked_through` takes it."""
        placed = next((placed for placed in self.nodes.in_scene if placed.node.camera is not None), None)
        camera = entry(self.asset.gltf.cameras, placed.node.camera, "camera") if placed else None
        to_world = placed.to_world if placed else studio.camera_to_world(points)
        return gltf_lights.sensor(camera, to_world, points), to_world[:, 2 if camera and camera.orthographic else 3]

    def _add_primitives_and_camera(self, primitives: list[Primitive]) -> None:
        """Add them. The faces that the camera looks through become shapes of their own, whose BSDFs know the camera."""
        sensor, eye = self._camera(np.vstack([_points(primitive) for primitive in primitives]))
        materials = {primitive.material for primitive in primitives}
        single_sided = {index for index in materials if has_culled_backs(self.asset, self._material(index))}
        for primitive, is_through in zip(primitives, looked_through(primitives, single_sided, eye), strict=True):
            if not is_through.any():
                self._add_copies(primitive)
                continue
            self._add_copies(primitive.only(is_through), eye=self.scene.shared(copy.deepcopy(sensor), "gltf_camera"))
            if not is_through.all():
                self._add_copies(primitive.only(~is_through))
        if self.scene.root.find("sensor") is None:
            self.scene.root.append(sensor)

    def _shape(self, mesh: Mesh, material: int | None, eye: Element | None) -> _Shape:
        name = "default" if material is None else self.names[material]
        dressing = Dressing(self.materials, self._material(material), name, mesh, eye)
        self.dressings.setdefault(material, []).append(dressing)
        return _Shape(self.scene.file("meshes", mesh.as_ply(dressing.uv, dressing.mesh_attributes), "ply"), dressing)

    def _add_copies(self, primitive: Primitive, eye: Element | None = None) -> None:
        """Add a primitive under each transform: as its own file if Mitsuba can move that, and otherwise moved by us."""
        key, mesh, material, to_world, colours = primitive
        vertices = len(to_world) * len(mesh.positions)

        # Mitsuba's transform needs an inverse, and changes neither a triangle's winding nor an attribute.
        is_plain = (np.linalg.det(to_world) > 0).all() and (colours == 1).all()
        if is_plain and (len(to_world) == 1 or vertices > FEW_VERTICES):
            place = (key, eye is None)
            if place not in self.unmoved:
                self.unmoved[place] = self._shape(mesh, material, eye)
            if "tangent" not in self.unmoved[place].dressing.mesh_attributes:
                self._add_unmoved(self.unmoved[place], to_world)
                return
        if len(to_world) > 1 and vertices > MAX_JOINED_VERTICES:
            raise PipelineError(
                f"{self.asset.path} has coloured or mirrored instances of a mesh with {vertices:,} vertices in all, "
                f"and the limit for those is {MAX_JOINED_VERTICES:,}. Export fewer."
            )
        self.scene.root.append(self._shape(mesh.copied(to_world, colours), material, eye).element())

    def _add_unmoved(self, shape: _Shape, to_world: np.ndarray) -> None:
        if len(to_world) == 1 or not shape.dressing.emission.is_zero:  # Mitsuba has no instances of lights.
            self.scene.root.extend([shape.element(matrix) for matrix in to_world])
            return
        group = plugin("shape", "shapegroup")
        group.append(shape.element())
        reference = self.scene.shared(group, "gltf_instanced")
        self.scene.root.extend([plugin("shape", "instance", group=reference, to_world=matrix) for matrix in to_world])

    def _add_lights(self, nodes: list[Placed]) -> None:
        lights = (self.asset.gltf.extensions or {}).get(LIGHTS, {}).get("lights", [])
        for placed in nodes:
            if use := (placed.node.extensions or {}).get(LIGHTS):
                self.scene.root.append(gltf_lights.lamp(entry(lights, use["light"], "light"), placed.to_world))
        if not self.scene.has_lamps:
            self.scene.files["studio.pfm"] = as_pfm(studio.environment())
            self.scene.root.append(plugin("emitter", "envmap", filename="studio.pfm"))


def dressings_of(asset: Asset) -> dict[int | None, list[Dressing]]:
    """Return what each material becomes on each mesh of the asset's scene, by the material's index."""
    with asset.naming_mistakes():
        return _SceneWriter(asset).dressings


def write_gltf_scene(asset_path: Path, scene_file: Path) -> None:
    """Write an asset as a Mitsuba scene, with its meshes and materials in folders beside it."""
    folder = scene_file.parent
    if scene_file.exists():
        old = scene_file.read_bytes()
        if old != _signed(old.rpartition(b"\n<!--")[0]):
            raise PipelineError(f"{scene_file} has been edited, and this would overwrite it. Give it as the scene.")
    asset = Asset(asset_path)
    with asset.naming_mistakes():
        scene = _SceneWriter(asset).scene
    if scene.left_out:
        log.warning(f"These parts of {asset_path.name} are left out of the scene: {', '.join(sorted(scene.left_out))}.")
    if asset.read_from_outside:
        files = ", ".join(sorted(map(str, asset.read_from_outside)))
        log.warning(f"{asset_path.name} uses these files from outside its folder, and the scene has a copy: {files}.")

    ElementTree.indent(scene.root, "    ")
    Outputs(folder, "convert").write(scene.files)
    write_atomically(scene_file, _signed(ElementTree.tostring(scene.root, "utf-8")))


@contextmanager
def as_temporary_scene(asset_path: Path) -> Iterator[Path]:
    """Yield the file of an asset's Mitsuba scene, which lasts as long as the block."""
    with tempfile.TemporaryDirectory() as folder:
        write_gltf_scene(asset_path, Path(folder, SCENE_FILE))
        yield Path(folder, SCENE_FILE)
