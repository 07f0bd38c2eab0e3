"""The parameters of a glTF material. Each is a factor, which may be multiplied by some channels of a texture."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass

import mitsuba as mi
import numpy as np

from pipeline.references.gltf.asset import Asset, Json
from pipeline.references.lobes.image import Addressing, ImageSource, read_rgba

WRAPS = {10497: "repeat", 33648: "mirror", 33071: "clamp"}  # by OpenGL's numbers
NEAREST = 9728
SPECULAR_GLOSSINESS = "KHR_materials_pbrSpecularGlossiness"


def uv_set(reference: Json) -> int:
    """Return which of a mesh's sets of uv a reference to a texture reads."""
    transform = reference.get("extensions", {}).get("KHR_texture_transform", {})
    return transform.get("texCoord", reference.get("texCoord", 0))


def texture_references(part: object) -> list[Json]:
    """Return every reference to a texture in a material, or in a part of one."""
    if not isinstance(part, dict):
        return []
    own = [inner for key, inner in part.items() if key.endswith("Texture") and isinstance(inner, dict)]
    return own + [found for key, inner in part.items() if key != "extras" for found in texture_references(inner)]


def _base_colour_entries(material: Json) -> tuple[Json, str]:
    """Return the part of a material that has its base colour, and what that colour is called there."""
    if SPECULAR_GLOSSINESS in material.get("extensions", {}):
        return material["extensions"][SPECULAR_GLOSSINESS], "diffuse"
    return material.get("pbrMetallicRoughness", {}), "baseColor"


def tinted(material: Json, rgba: Sequence[float]) -> Json:
    """Return a copy of a material whose base colour and alpha are multiplied by these, as by a vertex colour."""
    material = {"pbrMetallicRoughness": {}} | copy.deepcopy(material)
    part, name = _base_colour_entries(material)
    part[f"{name}Factor"] = np.multiply(part.get(f"{name}Factor", 1), rgba).tolist()
    return material


def addressing_of(asset: Asset, reference: Json) -> Addressing:
    """Return how a reference to a texture finds its texels."""
    transform = reference.get("extensions", {}).get("KHR_texture_transform", {})
    offset_u, offset_v = transform.get("offset", (0, 0))
    scale_u, scale_v = transform.get("scale", (1, 1))
    cosine = math.cos(transform.get("rotation", 0))
    sine = math.sin(transform.get("rotation", 0))
    to_square = (cosine * scale_u, sine * scale_v, offset_u, -sine * scale_u, cosine * scale_v, offset_v)

    sampler = asset.sampler_of(reference["index"])
    wraps = (WRAPS[sampler.get("wrapS", 10497)], WRAPS[sampler.get("wrapT", 10497)])
    return Addressing(tuple(map(float, to_square)), wraps, is_nearest=sampler.get("magFilter") == NEAREST)


@dataclass(unsafe_hash=True)
class TextureSource(ImageSource):
    """Some channels of a texture."""

    asset: Asset
    index: int  # of the image
    channels: str  # such as "rgb" or "g"
    is_srgb: bool
    addressing: Addressing
    uv_set: int
    mesh_uv: "mi.Texture | None" = None  # It gives that set of uv, if the hit's own uv are another.

    def at_hit(self, si: "mi.SurfaceInteraction3f") -> list["mi.Float"]:
        return self.at(si.uv if self.mesh_uv is None else mi.Point2f(self.mesh_uv.eval_3(si).xy))

    def texels(self) -> list[np.ndarray]:
        rgba = read_rgba(self.asset.image_bytes(self.index), f"{self.asset.path}: image {self.index}")
        return [rgba["rgba".index(channel)] for channel in self.channels]


@dataclass(frozen=True)
class TexturedValue:
    """A number or a colour that may vary over the surface: offset + factor · texel."""

    factor: tuple[float, ...]
    texture: TextureSource | None = None
    offset: float = 0.0

    @property
    def is_zero(self) -> bool:
        return not (any(self.factor) or self.offset)

    def at(self, si: "mi.SurfaceInteraction3f") -> list["mi.Float"]:
        texel = self.texture.at_hit(si) if self.texture else [mi.Float(1)] * len(self.factor)
        return [self.offset + factor * channel for factor, channel in zip(self.factor, texel, strict=True)]

    def number(self, si: "mi.SurfaceInteraction3f") -> "mi.Float":
        return self.at(si)[0]

    def colour(self, si: "mi.SurfaceInteraction3f") -> "mi.Color3f":
        return mi.Color3f(*self.at(si))


def number(part: Json, key: str, default: float) -> float:
    value = part.get(key, default)
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise ValueError(f"{key} is {value!r:.60}, which is not a number")
    return float(value)


def parameter(
    asset: Asset, factor: object, reference: Json | None, channels: str, is_srgb: bool = False
) -> TexturedValue:
    """Return a parameter with a number for each channel. If its factor is zero, its texture is never read."""
    factors = np.broadcast_to(np.array(factor, float), len(channels))
    if not np.isfinite(factors).all():
        raise ValueError(f"the factor {factor!r:.60} is not finite")
    if reference is None or not factors.any():
        return TexturedValue(tuple(factors.tolist()))
    image = asset.image_of(reference["index"])
    source = TextureSource(asset, image, channels, is_srgb, addressing_of(asset, reference), uv_set(reference))
    return TexturedValue(tuple(factors.tolist()), source)


class Parameters:
    """All the parameters of one material, with the specification's defaults."""

    def __init__(self, asset: Asset, material: Json) -> None:
        def extension(name: str) -> Json:
            return material.get("extensions", {}).get(f"KHR_materials_{name}", {})

        def named(part: Json, name: str, default: float, channels: str, is_read: bool = True) -> TexturedValue:
            """Return the parameter whose keys are NAMEFactor and NAMETexture. Colours are stored in sRGB."""
            reference = part.get(f"{name}Texture") if is_read else None
            return parameter(asset, part.get(f"{name}Factor", default), reference, channels, is_srgb=channels == "rgb")

        def normal_map(reference: Json | None) -> TexturedValue | None:
            return parameter(asset, 1, reference, "rgb") if reference else None

        core, colour_name = _base_colour_entries(material)
        *rgb, alpha = core.get(f"{colour_name}Factor", (1, 1, 1, 1))
        colour_texture = core.get(f"{colour_name}Texture")
        packed = core.get("metallicRoughnessTexture")
        self.base_colour = parameter(asset, rgb, colour_texture, "rgb", is_srgb=True)
        self.metallic = parameter(asset, core.get("metallicFactor", 1), packed, "b")
        self.roughness = parameter(asset, core.get("roughnessFactor", 1), packed, "g")
        self.normal = normal_map(material.get("normalTexture"))
        self.normal_scale = number(material.get("normalTexture", {}), "scale", 1)

        self.alpha_mode = material.get("alphaMode", "OPAQUE")
        if self.alpha_mode not in ("OPAQUE", "MASK", "BLEND"):
            raise ValueError(f"the alpha mode {self.alpha_mode!r} is none of OPAQUE, MASK and BLEND")
        self.alpha_cutoff = number(material, "alphaCutoff", 0.5)
        is_opaque = self.alpha_mode == "OPAQUE"
        self.alpha = TexturedValue((1.0,)) if is_opaque else parameter(asset, alpha, colour_texture, "a")

        self.ior = number(extension("ior"), "ior", 1.5)
        self.specular = named(extension("specular"), "specular", 1, "a")
        self.specular_colour = named(extension("specular"), "specularColor", 1, "rgb")
        self.transmission = named(extension("transmission"), "transmission", 0, "r")
        self.is_solid = number(extension("volume"), "thicknessFactor", 0) > 0
        if SPECULAR_GLOSSINESS in material.get("extensions", {}):
            self._read_specular_glossiness(asset, core)

        coat = extension("clearcoat")
        self.coat = named(coat, "clearcoat", 0, "r")
        self.coat_roughness = named(coat, "clearcoatRoughness", 0, "g", is_read=not self.coat.is_zero)
        self.coat_normal = None if self.coat.is_zero else normal_map(coat.get("clearcoatNormalTexture"))
        self.coat_normal_scale = number(coat.get("clearcoatNormalTexture", {}), "scale", 1)

        self.sheen_colour = named(extension("sheen"), "sheenColor", 0, "rgb")
        self.sheen_roughness = named(extension("sheen"), "sheenRoughness", 0, "a", not self.sheen_colour.is_zero)

        film = extension("iridescence")
        self.iridescence = named(film, "iridescence", 0, "r")
        self.film_ior = number(film, "iridescenceIor", 1.3)
        self.thinnest_film = number(film, "iridescenceThicknessMinimum", 100)
        self.thickest_film = number(film, "iridescenceThicknessMaximum", 400)
        self.film_thickness = named(film, "iridescenceThickness", 1, "g", is_read=not self.iridescence.is_zero)

        brushing = extension("anisotropy")
        self.anisotropy = parameter(
            asset, brushing.get("anisotropyStrength", 0), brushing.get("anisotropyTexture"), "b"
        )
        self.anisotropy_rotation = number(brushing, "anisotropyRotation", 0)
        self.anisotropy_direction = TexturedValue((1.0, 0.5))  # as a texture would encode the tangent
        if self.anisotropy.texture:
            self.anisotropy_direction = parameter(asset, 1, brushing["anisotropyTexture"], "rg")

    def _read_specular_glossiness(self, asset: Asset, part: Json) -> None:
        """Read the older model as a dielectric. As KHR_materials_ior says, an index of 0 leaves F0 to its colour."""
        packed = part.get("specularGlossinessTexture")
        glossiness = parameter(asset, part.get("glossinessFactor", 1), packed, "a")
        self.roughness = TexturedValue((-glossiness.factor[0],), glossiness.texture, offset=1.0)
        self.metallic = TexturedValue((0.0,))
        self.ior = 0.0
        self.specular_colour = parameter(asset, part.get("specularFactor", 1), packed, "rgb", is_srgb=True)

    def textures(self) -> dict[str, TextureSource]:
        """Return the textures, by the names of their parameters."""
        parameters = {name: value for name, value in vars(self).items() if isinstance(value, TexturedValue)}
        return {name: value.texture for name, value in parameters.items() if value.texture}
