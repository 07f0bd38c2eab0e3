"""A converted Mitsuba scene as an asset: its shapes, materials, cameras and lamps."""

import logging
import math
from pathlib import Path

import mitsuba as mi
import numpy as np

from pipeline.errors import PipelineError
from pipeline.gltf_export import geometry, wrappers
from pipeline.gltf_export.aims import Aims
from pipeline.gltf_export.glb import Glb, as_text
from pipeline.gltf_export.materials import Row, Shipment, description
from pipeline.gltf_export.neural_nodes import model_path, settings_of
from pipeline.readers.descriptions.scene_file import NodeType, SceneFile
from pipeline.references.gltf.asset import Json
from pipeline.references.gltf.networks import NETWORKS
from pipeline.references.gltf.parameters import texture_references
from pipeline.scenes.gltf_lights import TURNED_AROUND, without_scale
from pipeline.scenes.gltf_meshes import Mesh
from pipeline.scenes.gltf_scene import LIGHTS
from pipeline.scenes.survey import WRAPPERS
from pipeline.telemetry import console

log = logging.getLogger(__name__)

KEPT_AROUND = {"mask": "alpha", "normalmap": "normal", "bumpmap": "normal"}  # what a network keeps of its stand-in


def _matte(name: str, albedo: float) -> Json:
    core = {"baseColorFactor": [albedo, albedo, albedo, 1.0], "metallicFactor": 0, "roughnessFactor": 1}
    return {"name": name, "pbrMetallicRoughness": core, "extensions": {"KHR_materials_specular": {"specularFactor": 0}}}


def _placed(to_world: np.ndarray) -> Json:
    return {} if np.array_equal(to_world, np.eye(4)) else {"matrix": to_world.T.ravel().astype(float).tolist()}


def _aimed(to_world: np.ndarray) -> Json:
    """Return the place of a camera or a lamp. A node may mirror, but these may not."""
    rigid = without_scale(to_world.astype(float)) @ TURNED_AROUND
    rigid[:3, 0] *= np.sign(np.linalg.det(rigid))
    return _placed(rigid)


class SceneAsset:
    """Builds the asset of a scene, in `shipment`. The materials that its conversion kept are fitted into `out`."""

    def __init__(self, scene: SceneFile, out: Path, aims: Aims) -> None:
        self.scene = scene
        self.glb = Glb()
        self.shipment = Shipment(self.glb, aims)
        self.left_out: set[str] = set()
        self.names = scene.names()
        self.materials: dict[object, int] = {}
        self.groups: dict[int, list[int]] = {}  # the meshes of each shapegroup
        self.nodes: list[int] = []

        shapes = [x for x in scene.held(0, NodeType.Shape) if scene.plugin_name(x) != "shapegroup"]
        self.kept_models = self._fit_kept_materials(out)
        with console.progress(len(shapes)) as show:
            for done, shape in enumerate(shapes, start=1):
                self._add_shape(shape)
                show(done, "shapes")
        if not self.nodes:
            raise PipelineError(f"{scene.path} has no shape that glTF can hold. Export one of its runs with run=.")
        for index in scene.children(0).values():
            if scene.nodes[index].type == NodeType.Sensor:
                self._add_camera(index)
            elif scene.nodes[index].type == NodeType.Emitter:
                self._add_lamp(index)
        self.glb.document["scene"] = self.glb.add("scenes", {"nodes": self.nodes})
        if scene.all_of(NodeType.Medium):
            self.left_out.add("media")
        if self.left_out:
            log.warning(f"These parts of the scene are left out of the asset: {', '.join(sorted(self.left_out))}.")

    def _add_node(self, node: Json) -> None:
        self.nodes.append(self.glb.add("nodes", node))

    # Materials.

    def _fit_kept_materials(self, out: Path) -> dict[int, Path]:
        """A stand-in is fitted to a network, so each material that has none gets one first."""
        bsdfs = [bsdf for shape in self.scene.all_of(NodeType.Shape) for bsdf in self.scene.held(shape, NodeType.BSDF)]
        if all(self.scene.plugin_name(self._layers(bsdf)[-1]) == "neural" for bsdf in bsdfs):
            return {}
        from pipeline.scenes.conversion import fit_the_rest  # It imports PyTorch.

        entries = fit_the_rest(self.scene.path, out).entries
        self.left_out |= {
            f"the material {entry.name!r} ({entry.outcome})"
            for entry in entries.values()
            if not entry.model and entry.kind != "neural"
        }
        return {index: out / entry.model for index, entry in entries.items() if entry.model}

    def _layers(self, bsdf: int) -> list[int]:
        """Return a BSDF's wrappers from the outside in, and lastly its core."""
        inner = self.scene.held(bsdf, NodeType.BSDF)
        if self.scene.plugin_name(bsdf) not in WRAPPERS or not inner:
            return [bsdf]
        if len(set(inner)) > 1:
            self.left_out.add("the backs of materials that have two different sides")
        return [bsdf, *self._layers(inner[0])]

    def _core(self, name: str, core: int | None, keeps: list[str], is_lamp: bool) -> Json:
        if core is not None and self.scene.plugin_name(core) == "neural":
            path = model_path(self.scene, core)
            return self.shipment.fitted(
                name, path, settings_of(self.scene, core, self.shipment.model(path)), keeps=keeps
            )
        if core in self.kept_models:
            return self.shipment.fitted(name, self.kept_models[core], {}, keeps=keeps)

        # These are the defaults of a shape in Mitsuba.
        if core is not None and self.scene.held(core, NodeType.BSDF):
            self.left_out.add(f"the material {name!r}, which cannot be fitted whole")
        material = _matte(name, 0.0 if is_lamp else 0.5)
        self.shipment.rows.append(Row(name, description(material), None, len(as_text(material)), None, None))
        return material

    def _wrap(self, material: Json, wrapper: int, mesh: Mesh) -> None:
        scene = self.scene
        kind = self.scene.plugin_name(wrapper)
        if KEPT_AROUND.get(kind) == "normal" and "normalTexture" in material:
            self.left_out.add("a normal map inside another")
        if kind == "twosided":
            material["doubleSided"] = True
        elif kind == "mask":
            opacity = wrappers.sampled(scene, wrapper, "opacity", 0.5, "eval_1")
            wrappers.add_mask(self.glb, material, self.shipment.stand_in_of(material), opacity)
        elif kind == "normalmap":
            wrappers.add_normal_map(self.glb, material, wrappers.sampled(scene, wrapper, "normalmap", 0), mesh)
        elif kind == "bumpmap":
            heights = wrappers.sampled(scene, wrapper, None, 0, "eval_1")
            wrappers.add_bump_map(self.glb, material, heights, scene.nodes[wrapper].props.get("scale", 1.0), mesh)

    def _material(self, shape: int, mesh: Mesh) -> int:
        """Return the index of a shape's material, which also holds its emission."""
        bsdf = next(iter(self.scene.held(shape, NodeType.BSDF)), None)
        emitters = self.scene.held(shape, NodeType.Emitter)
        radiance = wrappers.sampled(self.scene, emitters[0], "radiance", 1.0, "eval") if emitters else None
        key = (bsdf, radiance and radiance.texels.tobytes())
        if key in self.materials:
            return self.materials[key]

        layers = [] if bsdf is None else self._layers(bsdf)
        around = layers[:-1]
        keeps = sorted({KEPT_AROUND[kind] for kind in map(self.scene.plugin_name, around) if kind in KEPT_AROUND})
        name = ("default" if bsdf is None else self.names[bsdf]) + " emitting" * bool(emitters)
        material = self._core(name, layers[-1] if layers else None, keeps, is_lamp=bool(emitters))
        before = len(self.glb.binary)
        for wrapper in reversed(around):
            self._wrap(material, wrapper, mesh)
        if radiance:
            wrappers.add_emission(self.glb, material, radiance)
            material["doubleSided"] = False  # Mitsuba's lamps shine only from their fronts.
        row = self.shipment.rows[-1]
        self.shipment.rows[-1] = row._replace(stand_in_bytes=row.stand_in_bytes + len(self.glb.binary) - before)
        self.materials[key] = self.glb.add("materials", material)
        return self.materials[key]

    # Shapes.

    def _mesh(self, shape: int, to_world: np.ndarray | None = None) -> list[int]:
        """Add a shape's mesh, and return its index in a list. That is empty if the shape has no triangles."""
        properties = self.scene.nodes[shape].props
        loaded = self.scene.loaded(shape, has_children=False)
        mesh = geometry.mesh_of(loaded, properties)
        if mesh is None or not len(mesh.triangles):
            self.left_out.add(
                f"shapes of the type {self.scene.plugin_name(shape)}" if mesh is None else "shapes with no area"
            )
            return []
        mesh = mesh if to_world is None else mesh.moved(to_world)
        index = self._material(shape, mesh)
        material = self.glb.document["materials"][index]
        needs_uv = bool(texture_references(material)) or NETWORKS in material.get("extensions", {})
        primitive = geometry.primitive(self.glb, mesh, geometry.needs_tangents(material), needs_uv)
        return [self.glb.add("meshes", {"primitives": [primitive | {"material": index}]})]

    def _add_shape(self, shape: int) -> None:
        properties = self.scene.nodes[shape].props
        named = {"name": properties.id()} if properties.id() else {}
        if self.scene.plugin_name(shape) != "instance":
            for mesh in self._mesh(shape):
                self._add_node(named | {"mesh": mesh})
            return

        to_world = np.array(properties.get("to_world", mi.ScalarTransform4f()).matrix, float)
        (group,) = self.scene.children(shape).values()
        members = list(self.scene.children(group).values())
        axes = to_world[:3, :3] / np.linalg.norm(to_world[:3, :3], axis=0)
        if not np.allclose(axes.T @ axes, np.eye(3), atol=1e-5):  # A node cannot shear, so the vertices are moved.
            meshes = [mesh for member in members for mesh in self._mesh(member, to_world)]
            to_world = np.eye(4)
        elif (meshes := self.groups.get(group, [])) == []:
            meshes = self.groups[group] = [mesh for member in members for mesh in self._mesh(member)]
        for mesh in meshes:
            self._add_node(named | {"mesh": mesh} | _placed(to_world))

    # Cameras and lamps.

    def _add_camera(self, index: int) -> None:
        if self.scene.plugin_name(index) not in ("perspective", "thinlens"):
            self.left_out.add(f"sensors of the type {self.scene.plugin_name(index)}")
            return
        sensor = self.scene.loaded(index)
        width, height = sensor.film().size()
        half_width = math.tan(math.radians(np.array(mi.traverse(sensor)["x_fov"]).item()) / 2)
        lens = {"yfov": 2 * math.atan(half_width * height / width), "aspectRatio": width / height}
        lens |= {"znear": sensor.near_clip(), "zfar": sensor.far_clip()}
        camera = self.glb.add("cameras", {"type": "perspective", "perspective": lens})
        self._add_node({"camera": camera} | _aimed(np.array(sensor.world_transform().matrix).reshape(4, 4)))

    def _add_lamp(self, index: int) -> None:
        kind = self.scene.plugin_name(index)
        if kind not in ("point", "spot", "directional"):
            self.left_out.add(f"emitters of the type {kind}")
            return
        properties = self.scene.nodes[index].props
        key = "irradiance" if kind == "directional" else "intensity"
        power = np.maximum(wrappers.sampled(self.scene, index, key, 1.0, "eval").texels.mean(axis=(0, 1)), 1e-20)
        light: Json = {"type": kind, "color": (power / power.max()).tolist(), "intensity": float(power.max())}
        if kind == "spot":
            outer = min(math.radians(properties.get("cutoff_angle", 20.0)), math.pi / 2)
            inner = math.radians(properties["beam_width"]) if "beam_width" in properties else 0.75 * outer
            light["spot"] = {"innerConeAngle": min(inner, 0.999 * outer), "outerConeAngle": outer}

        to_world = np.array(self.scene.loaded(index).world_transform().matrix, float).reshape(4, 4)
        if "position" in properties:
            to_world[:3, 3] = properties["position"]
        lights = self.glb.document.setdefault("extensions", {}).setdefault(LIGHTS, {"lights": []})["lights"]
        lights.append(light)
        self._add_node({"extensions": {LIGHTS: {"light": len(lights) - 1}}} | _aimed(to_world))
