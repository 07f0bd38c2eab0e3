"""What a glTF material becomes on a mesh: a BSDF, and maybe an emitter, a medium, and attributes that they read.

With vertex colours, a material is fitted as it is and in black, and the colour mixes the two.
"""

import copy
import json
from xml.etree.ElementTree import Element

import numpy as np

from pipeline.references.gltf.asset import UNLIT, Asset, Json
from pipeline.references.gltf.networks import NETWORKS, model_file, network_of
from pipeline.references.gltf.parameters import (
    Parameters,
    TexturedValue,
    TextureSource,
    number,
    parameter,
    texture_references,
    tinted,
)
from pipeline.references.textured.image_files import decode
from pipeline.scenes.gltf_meshes import Mesh
from pipeline.scenes.gltf_xml import SceneXml, plugin

NOT_IN_A_BSDF = ("name", "doubleSided", "extras", "emissiveFactor", "emissiveTexture", "occlusionTexture")
SUFFIXES = {b"\x89P": "png", b"\xff\xd8": "jpg", b"RI": "webp"}  # by an image's first bytes
BLACK = (0, 0, 0, 1)  # as a tint


def _without_references(part: object, unwanted: list[Json]) -> object:
    if not isinstance(part, dict):
        return part
    return {key: _without_references(inner, unwanted) for key, inner in part.items() if inner not in unwanted}


def _only_its_holes(material: Json) -> Json:
    """Return a material that reflects nothing, and has this one's alpha."""
    matte = {"KHR_materials_specular": {"specularFactor": 0}}
    core = tinted(material, BLACK)["pbrMetallicRoughness"] | {"metallicFactor": 0, "roughnessFactor": 1}
    core.pop("metallicRoughnessTexture", None)
    alpha: Json = {key: material[key] for key in ("alphaMode", "alphaCutoff") if key in material}
    return {"pbrMetallicRoughness": core, "extensions": matte, **alpha}


def _is_solid(asset: Asset, material: Json) -> bool:
    given = Parameters(asset, material)
    return given.is_solid and not given.transmission.is_zero and UNLIT not in material.get("extensions", {})


def has_culled_backs(asset: Asset, material: Json) -> bool:
    return not (
        material.get("doubleSided") or _is_solid(asset, material)
    )  # Light must meet a solid's back to leave it.


def _to_uv(source: TextureSource) -> np.ndarray:
    """Return a texture's transform as a 4×4 matrix, since Mitsuba's XML loses the offset of a 3×3 one."""
    to_uv = np.eye(4)
    to_uv[:2, [0, 1, 3]] = source.addressing.matrix[:2]
    return to_uv


class MaterialFiles:
    """Writes each material as a small asset of its own, so that equal materials have equal files."""

    def __init__(self, asset: Asset, scene: SceneXml) -> None:
        self.asset = asset
        self.scene = scene
        self.images: dict[int, str] = {}
        self.models: dict[int, str] = {}

    def image(self, index: int) -> str:
        """Return the place of an image. It must decode, so that no other file that an asset names is copied."""
        if index not in self.images:
            content = self.asset.image_bytes(index)
            decode(content, f"{self.asset.path}: image {index}")
            self.images[index] = self.scene.file("materials", content, SUFFIXES.get(content[:2], "image"))
        return self.images[index]

    def model(self, use: Json) -> str:
        """Return the place of the model file of a material's network."""
        if use["network"] not in self.models:
            content = model_file(self.asset, network_of(self.asset, use))
            self.models[use["network"]] = self.scene.file("materials", content, "safetensors")
        return self.models[use["network"]]

    def material(self, material: Json) -> str:
        """Return the place of a .gltf file with only this material's BSDF. It names only the images that are read."""
        material = copy.deepcopy({key: part for key, part in material.items() if key not in NOT_IN_A_BSDF})
        material.get("extensions", {}).pop(NETWORKS, None)
        for key in ("attenuationDistance", "attenuationColor"):  # The shape has a medium for these.
            material.get("extensions", {}).get("KHR_materials_volume", {}).pop(key, None)
        read = {source.index for source in Parameters(self.asset, material).textures().values()}
        unread = [given for given in texture_references(material) if self.asset.image_of(given["index"]) not in read]
        alone = _without_references(material, unread)

        images: list[Json] = []
        textures: list[Json] = []
        samplers = []
        for reference in texture_references(alone):
            image = {"uri": self.image(self.asset.image_of(reference["index"])).removeprefix("materials/")}
            if image not in images:
                images.append(image)
            samplers.append(self.asset.sampler_of(reference["index"]))
            reference["index"] = len(textures)
            textures.append({"source": images.index(image), "sampler": len(textures)})
        lists = {"materials": [alone], "textures": textures, "samplers": samplers, "images": images}
        content = {"asset": {"version": "2.0"}} | {key: items for key, items in lists.items() if items}
        return self.scene.file("materials", json.dumps(content).encode(), "gltf")


class Dressing:
    """A material on one mesh. `eye` refers to the camera, if that looks through the mesh.

    Attributes:
        plugins: What goes inside the shape's element.
        base: A reference to the material's own BSDF, without what the mesh adds.
        uv: The set that the shape is given as its own uv, if it needs any.
        mesh_attributes: What else the plugins read at its vertices, by name.
    """

    def __init__(self, files: MaterialFiles, material: Json, name: str, mesh: Mesh, eye: Element | None) -> None:
        self.files = files
        self.scene = files.scene
        self.material = material
        self.mesh = mesh
        self.eye = eye
        self.mesh_attributes: dict[str, np.ndarray] = {}
        self.is_unlit = UNLIT in material.get("extensions", {})
        self.given = Parameters(files.asset, material)
        self.emission = self.given.base_colour if self.is_unlit else self._emission()
        if "occlusionTexture" in material:
            self.scene.left_out.add("occlusion maps (a path tracer finds its own shadows)")

        # The shape's own uv give its tangents, so those of a normal map come first.
        preferred = [self.given.normal, self.given.coat_normal, self.given.anisotropy]
        sources = [part.texture for part in preferred if part] + [
            *self.given.textures().values(),
            self.emission.texture,
        ]
        self.network = material.get("extensions", {}).get(NETWORKS)
        self.uv_set = next((source.uv_set for source in sources if source), 0)
        if self.network:
            self.uv_set = self.network.get("texCoord", 0)
        self.uv = mesh.uv(self.uv_set) if any(sources) or "TEXCOORD_0" in mesh.attributes else None

        colours = mesh.attributes["COLOR_0"]
        self.has_colours = bool((colours[:, :3] < 1).any())
        self.has_alphas = self.given.alpha_mode != "OPAQUE" and bool((colours[:, 3] < 1).any())
        self.is_solid = _is_solid(files.asset, material)
        self.plugins = [
            element for element in (self._surface(name), self._emitter(), self._medium()) if element is not None
        ]

    def _emission(self) -> TexturedValue:
        strength = self.material.get("extensions", {}).get("KHR_materials_emissive_strength", {})
        factor = np.multiply(self.material.get("emissiveFactor", 0), number(strength, "emissiveStrength", 1))
        return parameter(self.files.asset, factor, self.material.get("emissiveTexture"), "rgb", is_srgb=True)

    def _attribute(self, name: str, values: np.ndarray) -> Element:
        """Give the mesh an attribute [V, 1] or [V, 3], and return the texture that reads it."""
        self.mesh_attributes[name] = values
        return self.scene.shared(plugin("texture", "mesh_attribute", name=f"vertex_{name}"), f"vertex_{name}")

    def _vertex_colour(self) -> Element | None:
        return self._attribute("color", self.mesh.attributes["COLOR_0"][:, :3]) if self.has_colours else None

    def _other_uv(self, uv_set: int) -> Element | None:
        """Return the texture that gives a set of uv, or None if the shape's own are the same."""
        uv = self.mesh.uv(uv_set)
        if np.array_equal(uv, self.mesh.uv(self.uv_set)):
            return None
        return self._attribute(f"uv{uv_set}", np.pad(uv, ((0, 0), (0, 1))))

    def _texture(self, source: TextureSource | None, **properties: object) -> Element:
        if source:
            properties = {"channels": source.channels} | properties
            properties |= {
                "filename": self.files.image(source.index),
                "to_uv": _to_uv(source),
                "wrap_u": source.addressing.wraps[0],
                "wrap_v": source.addressing.wraps[1],
                "filter_type": "nearest" if source.addressing.is_nearest else "bilinear",
                "uv": self._other_uv(source.uv_set),
            }
        return self.scene.shared(plugin("texture", "gltf_texture", **properties), "gltf_texture")

    def _opacity(self) -> Element | None:
        if self.given.alpha_mode == "OPAQUE":
            return None
        alphas = self._attribute("alpha", self.mesh.attributes["COLOR_0"][:, 3:]) if self.has_alphas else None
        cutoff = self.given.alpha_cutoff if self.given.alpha_mode == "MASK" else None
        return self._texture(self.given.alpha.texture, scale=self.given.alpha.factor[0], vertices=alphas, cutoff=cutoff)

    def _bsdf(self, material: Json, name: str) -> Element:
        sets = sorted({source.uv_set for source in Parameters(self.files.asset, material).textures().values()})
        other_uv = {f"uv_{uv_set}": self._other_uv(uv_set) for uv_set in sets}
        return self.scene.shared(plugin("bsdf", "gltf", filename=self.files.material(material), **other_uv), name)

    def _neural(self, use: Json, name: str) -> Element:
        """Return the network that takes the material's place."""
        settings = {key: np.array(x) if isinstance(x, list) else x for key, x in use.get("settings", {}).items()}
        network = network_of(self.files.asset, use)
        settings |= {
            "filename": self.files.model(use),
            "min_level": network.get("latents", {}).get("firstLevel") or None,
        }
        bsdf = self.scene.shared(plugin("bsdf", "neural", **settings), name)
        if self.material.get("doubleSided") and not (network["hasBack"] or network["isCutOut"] or network["refracts"]):
            bsdf = self.scene.shared(plugin("bsdf", "twosided", bsdf=bsdf), f"{name} on both sides")
        return bsdf

    def _surface(self, name: str) -> Element:
        """Return the material's BSDF, inside a `gltf_surface` if the mesh adds anything to it."""
        given = self.given
        material = _only_its_holes(self.material) if self.is_unlit else self.material
        added: dict[str, object] = {}
        # A mask cuts the product of all the alphas, so the material gives up its own.
        if self.has_alphas or (self.network and "alpha" in self.network.get("keeps", ())):
            material = material | {"alphaMode": "OPAQUE"}
            added["opacity"] = self._opacity()
        self.base = base = self._neural(self.network, name) if self.network else self._bsdf(material, name)
        if given.normal and self.network and "normal" in self.network.get("keeps", ()):
            added["normals"] = self._texture(given.normal.texture, channels="xyz", scale=float(given.normal_scale))
        if self.has_colours and not self.is_unlit:
            added["tint"] = self._vertex_colour()
            added["black"] = self._bsdf(tinted(material, BLACK), f"{name} in black")
        if has_culled_backs(self.files.asset, self.material):
            added["single_sided"] = True
            added["culled_for_lamps"] = self.scene.has_lamps
            added["eye"] = self.eye
            self.scene.needs_volpath |= self.scene.has_lamps
        needs_tangents = given.normal or given.coat_normal or not given.anisotropy.is_zero
        if needs_tangents and self.mesh.has_own_tangents(self.uv_set):
            added["tangent"] = self._attribute("tangent", self.mesh.attributes["TANGENT"][:, :3])
            added["handedness"] = self._attribute("handedness", self.mesh.attributes["TANGENT"][:, 3:])

        self.scene.needs_volpath |= given.alpha_mode != "OPAQUE" or not (given.transmission.is_zero or self.is_solid)
        if not added:
            return base
        return self.scene.shared(plugin("bsdf", "gltf_surface", base=base, **added), f"{name} on a mesh")

    def _emitter(self) -> Element | None:
        if self.emission.is_zero:
            return None
        radiance = np.array(self.emission.factor)
        colours = self._vertex_colour() if self.is_unlit else None
        is_tinted = self.emission.texture is not None or colours is not None
        opacity = self._opacity()
        is_double_sided = bool(self.material.get("doubleSided"))
        if not is_tinted and opacity is None and not is_double_sided:
            return plugin("emitter", "area", radiance=radiance)

        # Much of a textured light is dark, so only the BSDFs' samples look for it.
        is_textured = is_tinted or self.has_alphas or self.given.alpha.texture is not None
        return plugin(
            "emitter",
            "gltf_emission",
            radiance=radiance,
            tint=self._texture(self.emission.texture, vertices=colours) if is_tinted else None,
            opacity=opacity,
            double_sided=is_double_sided,
            sampling_weight=0.0 if is_textured else None,
        )

    def _medium(self) -> Element | None:
        """Return what absorbs light inside a solid: after its attenuation distance, its colour is left."""
        volume = self.material.get("extensions", {}).get("KHR_materials_volume", {})
        left = np.clip(volume.get("attenuationColor", (1, 1, 1)), 1e-6, 1 - 1e-6)
        if not (self.is_solid and number(volume, "attenuationDistance", 0) > 0 and left.min() < 0.999):
            return None
        self.scene.needs_volpath = True
        density = -np.log(left) / volume["attenuationDistance"]
        scale = float(density.max())  # Mitsuba takes a colour only up to 1.
        medium = plugin("medium", "homogeneous", albedo=0.0, sigma_t=density / scale, scale=scale)
        inside = self.scene.shared(medium, "gltf_volume")
        inside.set("name", "interior")
        return inside
