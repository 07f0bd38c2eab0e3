"""Writes a glTF asset as a Mitsuba scene whose materials are `gltf` plugins. It is then converted like any other."""

import base64
import hashlib
import json
import logging
import math
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np
import pygltflib

from pipeline.errors import PipelineError
from pipeline.files import safe_name, write_atomically, writing
from pipeline.references.gltf.asset import KNOWN_EXTENSIONS, Asset, Json, entry
from pipeline.references.gltf.parameters import number, parameter, texture_references, uv_set
from pipeline.references.lobes.image import as_linear
from pipeline.rendering.scenes import SCENE_FILE
from pipeline.scenes import studio
from pipeline.scenes.gltf_meshes import TRIANGLE_MODES, Mesh, Placed, placed_nodes

log = logging.getLogger(__name__)

TURNED_AROUND = np.diag([-1.0, 1, -1, 1])  # glTF's cameras and lights look along -z, and Mitsuba's along +z.
HEIGHT = 576
MAX_DEPTH = 16
LUMENS_PER_WATT = 683
EMISSION_KEYS = ("emissiveFactor", "emissiveTexture")


def scene_file_for(asset_path: Path, out: Path) -> Path:
    """Return where the conversion into `out` keeps the asset's own scene."""
    return out / f"source-{safe_name(asset_path.stem, 40)}" / SCENE_FILE


def _plugin(parent: Element, tag: str, kind: str, **properties: object) -> Element:
    """Add a plugin's element. An array is a colour [3] or a transform."""
    element = SubElement(parent, tag, type=kind)
    for name, value in properties.items():
        if isinstance(value, np.ndarray):
            text = " ".join(f"{number:.9g}" for number in value.ravel())
            if value.ndim == 1:
                SubElement(element, "rgb", name=name, value=text)
            else:
                SubElement(SubElement(element, "transform", name=name), "matrix", value=text)
        else:
            tags = {bool: "boolean", int: "integer", str: "string"}
            text = str(value).lower() if isinstance(value, bool) else str(value)
            SubElement(element, tags.get(type(value), "float"), name=name, value=text)
    return element


def _as_pfm(image: np.ndarray) -> bytes:
    """Return linear RGB [height, width, 3] as a file. Its rows go from the bottom up."""
    return f"PF\n{image.shape[1]} {image.shape[0]}\n-1\n".encode() + image[::-1].astype("<f4").tobytes()


def _signed(scene: bytes) -> bytes:
    """Return the scene with a last line by which it is known to be unedited."""
    return scene + f"\n<!-- {hashlib.sha256(scene).hexdigest()} -->\n".encode()


def _alone(asset: Asset, material: Json) -> bytes:
    """Return a .gltf file with only this material and its images, so that equal materials have equal files."""
    material = json.loads(json.dumps(material))
    for key in ("name", "doubleSided", "extras", *EMISSION_KEYS):
        material.pop(key, None)
    images: dict[int, Json] = {}
    textures: list[Json] = []
    samplers = []
    for reference in texture_references(material):
        image = asset.image_of(reference["index"])
        encoded = base64.b64encode(asset.image_bytes(image)).decode()
        images[image] = {"uri": f"data:application/octet-stream;base64,{encoded}"}
        samplers.append(asset.sampler_of(reference["index"]))
        reference["index"] = len(textures)
        textures.append({"source": list(images).index(image), "sampler": len(textures)})
    lists = {"materials": [material], "textures": textures, "samplers": samplers, "images": list(images.values())}
    return json.dumps({"asset": {"version": "2.0"}} | {key: items for key, items in lists.items() if items}).encode()


class _SceneWriter:
    """Builds the scene's XML, and the files that it names.

    Attributes:
        left_out: What the asset has and the scene lacks.
    """

    def __init__(self, asset: Asset) -> None:
        self.asset = asset
        self.root = Element("scene", version="3.0.0")
        self.files: dict[str, bytes] = {}
        self.left_out = {name for name in asset.gltf.extensionsUsed or () if name not in KNOWN_EXTENSIONS}
        self.names = asset.material_names()
        self.ids: dict[int | None, str] = {}  # of the materials, by their indices
        self.meshes: dict[str, Mesh] = {}
        self.points: list[np.ndarray] = []  # in the world

        _plugin(self.root, "integrator", "path", max_depth=MAX_DEPTH)
        nodes = list(placed_nodes(asset))
        for placed in nodes:
            if placed.node.mesh is not None:
                self._add_mesh(placed)
        if not self.points:
            raise PipelineError(f"{asset.path} has no triangles. Fit its materials with pipeline.train.")
        self._add_camera(next((placed for placed in nodes if placed.node.camera is not None), None))
        self._add_lights(nodes)
        if asset.gltf.animations:
            self.left_out.add("animations")

    def _material_id(self, index: int | None, material: Json) -> str:
        """Return a material's id, and add the material on its first use."""
        if index not in self.ids:
            name = "default" if index is None else self.names[index].replace("$", "_").replace(".", "_").lstrip("_")
            while not name or name in self.ids.values():
                name += f"m{index}"
            self.ids[index] = name
            file = f"materials/{len(self.ids)}-{safe_name(name, 40)}.gltf"
            self.files[file] = _alone(self.asset, material)
            _plugin(self.root, "bsdf", "gltf", filename=file).set("id", name)
        return self.ids[index]

    def _add_emitter(self, shape: Element, material: Json, name: str) -> None:
        strength = material.get("extensions", {}).get("KHR_materials_emissive_strength", {})
        factor = np.multiply(material.get("emissiveFactor", 0), number(strength, "emissiveStrength", 1))
        emission = parameter(self.asset, factor, material.get("emissiveTexture"), "rgb", is_srgb=True)
        if emission.is_zero:
            return
        if not emission.texture:
            _plugin(shape, "emitter", "area", radiance=np.array(emission.factor))
            return

        # Mitsuba samples a textured light through its uv, which may overlap. So only the BSDFs' samples find it.
        file = f"emission/{list(self.ids.values()).index(name)}.pfm"
        if file not in self.files:
            self.files[file] = _as_pfm(as_linear(np.dstack(emission.texture.texels()), is_srgb=True) * emission.factor)
        addressing = emission.texture.addressing
        emitter = _plugin(shape, "emitter", "area", sampling_weight=0.0)
        bitmap = _plugin(
            emitter, "texture", "bitmap", filename=file, to_uv=addressing.matrix, wrap_mode=addressing.wraps[0]
        )
        bitmap.set("name", "radiance")

    def _add_mesh(self, placed: Placed) -> None:
        primitives = entry(self.asset.gltf.meshes, placed.node.mesh, "mesh").primitives
        for position, primitive in enumerate(primitives):
            self._note_what_is_left_out(placed.node, primitive)
            if primitive.mode not in TRIANGLE_MODES:
                continue
            material = {} if primitive.material is None else self.asset.material(primitive.material)
            file = f"meshes/{placed.node.mesh}-{position}.ply"
            if file not in self.meshes:
                sets = map(uv_set, texture_references({**material, "occlusionTexture": None}))
                self.meshes[file] = Mesh.of(self.asset, primitive, min(sets, default=0))
                self.files[file] = self.meshes[file].as_ply()
            mesh = self.meshes[file]
            handedness = np.linalg.det(placed.to_world)
            if not (len(mesh.triangles) and handedness):  # It has nothing to show.
                continue

            name = self._material_id(primitive.material, material)
            is_flat = mesh.normals is None
            facing = {"face_normals": is_flat, "flip_normals": is_flat and bool(handedness < 0)}
            shape = _plugin(self.root, "shape", "ply", filename=file, to_world=placed.to_world, **facing)
            SubElement(shape, "ref", id=name)
            self._add_emitter(shape, material, name)
            self.points.append(mesh.positions @ placed.to_world[:3, :3].T + placed.to_world[:3, 3])

    def _note_what_is_left_out(self, node: pygltflib.Node, primitive: pygltflib.Primitive) -> None:
        is_present = {
            "points and lines": primitive.mode not in TRIANGLE_MODES,
            "vertex colours": getattr(primitive.attributes, "COLOR_0", None) is not None,
            "morph targets": bool(primitive.targets),
            "skinning": node.skin is not None,
        }
        self.left_out.update(name for name in is_present if is_present[name])

    def _add_camera(self, placed: Placed | None) -> None:
        points = np.vstack(self.points)
        to_world = _without_scale(placed.to_world) if placed else studio.camera_to_world(points)
        reach = float(np.linalg.norm(points - to_world[:3, 3], axis=1).max())
        clipping = {"near_clip": reach * 1e-4, "far_clip": reach * 10}
        camera = entry(self.asset.gltf.cameras, placed.node.camera, "camera") if placed else None

        if camera and camera.orthographic:
            # Mitsuba's view is two units wide, and as high as its film says.
            half_width = abs(camera.orthographic.xmag)
            aspect = half_width / abs(camera.orthographic.ymag)
            to_world = to_world @ np.diag([half_width, half_width, 1, 1])
            sensor = _plugin(self.root, "sensor", "orthographic", to_world=to_world @ TURNED_AROUND, **clipping)
        else:
            degrees = math.degrees(camera.perspective.yfov) if camera else studio.FIELD_OF_VIEW
            aspect = (camera and camera.perspective.aspectRatio) or studio.ASPECT
            view = {"to_world": to_world @ TURNED_AROUND, "fov": degrees, "fov_axis": "y"}
            sensor = _plugin(self.root, "sensor", "perspective", **view, **clipping)
        _plugin(sensor, "film", "hdrfilm", width=round(HEIGHT * aspect), height=HEIGHT)
        _plugin(sensor, "sampler", "independent", sample_count=64)

    def _add_light(self, light: Json, to_world: np.ndarray) -> None:
        power = np.multiply(light.get("color", (1, 1, 1)), number(light, "intensity", 1) / LUMENS_PER_WATT)
        place = _without_scale(to_world) @ TURNED_AROUND
        if light["type"] == "directional":
            _plugin(self.root, "emitter", "directional", irradiance=power, to_world=place)
        elif light["type"] == "spot":
            inner = math.degrees(number(light.get("spot", {}), "innerConeAngle", 0))
            outer = math.degrees(number(light.get("spot", {}), "outerConeAngle", math.pi / 4))
            _plugin(self.root, "emitter", "spot", intensity=power, to_world=place, beam_width=inner, cutoff_angle=outer)
        else:
            _plugin(self.root, "emitter", "point", intensity=power, to_world=place)

    def _add_lights(self, nodes: list[Placed]) -> None:
        lights = (self.asset.gltf.extensions or {}).get("KHR_lights_punctual", {}).get("lights", [])
        for placed in nodes:
            use = (placed.node.extensions or {}).get("KHR_lights_punctual")
            if use:
                self._add_light(entry(lights, use["light"], "light"), placed.to_world)
        if self.root.find("emitter") is None:
            self.files["studio.pfm"] = _as_pfm(studio.environment())
            _plugin(self.root, "emitter", "envmap", filename="studio.pfm")


def _without_scale(to_world: np.ndarray) -> np.ndarray:
    """Return the nearest transform that only turns and moves."""
    left, _, right = np.linalg.svd(to_world[:3, :3])
    rigid = to_world.copy()
    rigid[:3, :3] = left @ right
    return rigid


def write_gltf_scene(asset_path: Path, scene_file: Path) -> None:
    """Write an asset as a Mitsuba scene, with its meshes and materials in folders beside it."""
    folder = scene_file.parent
    if scene_file.exists():
        old = scene_file.read_bytes()
        if old != _signed(old.rpartition(b"\n<!--")[0]):
            raise PipelineError(f"{scene_file} has been edited, and this would overwrite it. Give it as the scene.")
    asset = Asset(asset_path)
    with asset.naming_mistakes():
        scene = _SceneWriter(asset)
    if scene.left_out:
        log.warning(f"These parts of {asset_path.name} are left out of the scene: {', '.join(sorted(scene.left_out))}.")

    ElementTree.indent(scene.root, "    ")
    for name, content in (scene.files | {scene_file.name: _signed(ElementTree.tostring(scene.root, "utf-8"))}).items():
        with writing(folder / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / name, content)
