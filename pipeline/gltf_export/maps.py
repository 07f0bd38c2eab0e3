"""A stand-in's parameters as glTF holds them: factors, and images that are no finer than the goal needs."""

import dataclasses
import io
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from pipeline.gltf_export.glb import Glb
from pipeline.gltf_export.shading import Values
from pipeline.model.gamut import decode_srgb, encode_srgb
from pipeline.model.latent_texture import Grid
from pipeline.model.ops import NUMPY
from pipeline.references.gltf.asset import Json
from pipeline.references.gltf.parameters import NEAREST, WRAPS
from pipeline.references.lobes.image import Addressing
from pipeline.references.textured.image_files import decode

DIRECTIONS = ("normal", "coat_normal", "anisotropy_direction")  # No factor scales these.
STEPS = (22, 16, 12, 9, 6, 4, 2)  # to which a JPEG may round its coefficients
SMALLEST_SIDE = 64  # to which an image is halved. One that small costs next to nothing.
LINEAR, TRILINEAR = 9729, 9987  # filters, by OpenGL's numbers


class Slot(NamedTuple):
    """A texture of a glTF material."""

    extension: str | None  # after KHR_materials_
    key: str
    channels: dict[str, str]  # of the image, for each parameter that it holds

    @property
    def is_of_normals(self) -> bool:
        return self.key.lower().endswith("normaltexture")


SLOTS = (
    Slot(None, "baseColorTexture", {"base_colour": "rgb", "alpha": "a"}),
    Slot(None, "metallicRoughnessTexture", {"roughness": "g", "metallic": "b"}),
    Slot(None, "normalTexture", {"normal": "rgb"}),
    Slot("transmission", "transmissionTexture", {"transmission": "r"}),
    Slot("anisotropy", "anisotropyTexture", {"anisotropy_direction": "rg", "anisotropy": "b"}),
    Slot("specular", "specularColorTexture", {"specular_colour": "rgb"}),
    Slot("clearcoat", "clearcoatTexture", {"coat": "r"}),
    Slot("clearcoat", "clearcoatRoughnessTexture", {"coat_roughness": "g"}),
    Slot("clearcoat", "clearcoatNormalTexture", {"coat_normal": "rgb"}),
    Slot("sheen", "sheenColorTexture", {"sheen_colour": "rgb"}),
    Slot("iridescence", "iridescenceTexture", {"iridescence": "r"}),
    Slot("iridescence", "iridescenceThicknessTexture", {"film_thickness": "g"}),
)


def centres(grid: Grid, texels: np.ndarray | None = None) -> np.ndarray:
    """Return the uv [N, 2] of all texels, or of some. They are numbered row by row."""
    rows, columns = np.divmod(np.arange(grid.width * grid.height) if texels is None else texels, grid.width)
    return np.column_stack(grid.from_square((columns + 0.5) / grid.width, (rows + 0.5) / grid.height))


@dataclass(frozen=True)
class Placement:
    """How images lie over uv. Viewers differ on what a mirrored one does to normals, so that is flipped instead."""

    grid: Grid
    flips: tuple[int, ...]  # the axes of a texture's array that are reversed in an image

    @classmethod
    def of(cls, grid: Grid) -> "Placement":
        a, b, c, d, e, f = grid.to_uv
        if a * e - b * d > 0:
            return cls(grid, ())
        if a < 0:
            return cls(dataclasses.replace(grid, to_uv=(-a, -b, 1 - c, d, e, f)), (1,))
        return cls(dataclasses.replace(grid, to_uv=(a, b, c, -d, -e, 1 - f)), (0,))

    def sampler(self) -> Json:
        wrap = next(number for number, name in WRAPS.items() if name == self.grid.wrap)
        return {
            "magFilter": NEAREST if self.grid.is_nearest else LINEAR,
            "minFilter": TRILINEAR,
            "wrapS": wrap,
            "wrapT": wrap,
        }

    def transform(self) -> Json:
        """Return what a reference to a texture adds to its index. glTF has no shear, so that is lost."""
        a, b, c, d, e, f = self.grid.to_uv
        if (a, b, c, d, e, f) == Grid.to_uv:
            return {}
        parts = {"offset": [c, f], "rotation": math.atan2(-d, a), "scale": [math.hypot(a, d), math.hypot(b, e)]}
        return {"extensions": {"KHR_texture_transform": parts}}

    def turned(self, direction: np.ndarray, onto_surface: bool) -> np.ndarray:
        """Return directions [..., 2 or 3] from the surface's axes in the image's, or the other way."""
        turn = np.array(Addressing(self.grid.to_uv).onto_surface(*np.eye(2)), np.float32)
        if np.array_equal(turn, np.eye(2)):
            return direction
        xy = (direction[..., :2] - 0.5) @ (turn.T if onto_surface else turn) + 0.5
        return np.concatenate([xy, direction[..., 2:]], axis=-1)

    def sampled(self, texels: np.ndarray, uv: np.ndarray, linear: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return an image [height, width, channels] at uv [N, 2]. Its texels are made linear before they are mixed."""
        grid = dataclasses.replace(self.grid, width=texels.shape[1], height=texels.shape[0])
        corners = grid.corners(NUMPY, *grid.to_square(*uv.T), level=0.0)
        terms = [weight[:, None] * linear(texels[y.astype(int), x.astype(int)]) for x, y, weight in corners]
        return np.sum(terms, axis=0)


def encoded(image: Image.Image, step: int | None) -> bytes:
    """Return a JPEG that rounds to this step, or without one a PNG.

    A JPEG usually spares the low frequencies, as suits a photograph. One step for all gives data the least error.
    """
    file = io.BytesIO()
    if step:
        image.save(file, "JPEG", qtables=[[step] * 64], subsampling=0, optimize=True)
    else:
        image.save(file, "PNG")
    return file.getvalue()


def as_image(fractions: np.ndarray) -> Image.Image:
    texels = np.rint(255 * np.clip(fractions, 0, 1)).astype(np.uint8)
    return Image.fromarray(texels[..., 0] if texels.shape[2] == 1 else texels)


class Map:
    """The image of one slot. Each of its parameters is a factor times some of its channels.

    Attributes:
        factors: Of each parameter that the slot holds.
        file: The image as it will be shipped, which is to be chosen from `files`.
        texels: Its bytes [height, width, channels], as a viewer decodes them.
    """

    def __init__(self, slot: Slot, values: Values, placement: Placement) -> None:
        self.slot = slot
        self.placement = placement
        held = {name: values[name] for name in slot.channels if name in values}
        self.factors = {name: 1.0 if name in DIRECTIONS else float(value.max()) for name, value in held.items()}

        # A constant is its factor times 1, so it needs no channel of its own if it is zero or an alpha.
        stored = [name for name, x in held.items() if self.factors[name] > 0 and not (name == "alpha" and x.size == 1)]
        is_grey = len(stored) == 1 and slot.channels[stored[0]] in ("r", "g", "b")
        self.channels = {name: [0] if is_grey else ["rgba".index(x) for x in slot.channels[name]] for name in stored}
        shape = np.broadcast_shapes(*(value.shape[:2] for value in held.values()))
        fractions = np.ones((*shape, 1 if is_grey else 4 if "alpha" in stored else 3), np.float32)
        for name, channels in self.channels.items():
            value = placement.turned(held[name], onto_surface=False) if name in DIRECTIONS else held[name]
            value = value / np.float32(self.factors[name])
            fractions[..., channels] = encode_srgb(value) if name.endswith("colour") else value
        self.image = as_image(np.flip(fractions, placement.flips))
        self.file = b""
        self.texels = np.atleast_3d(np.asarray(self.image))

    def take(self, file: bytes) -> None:
        self.file = file
        self.texels = np.atleast_3d(decode(file, "a stand-in's map"))

    def at(self, uv: np.ndarray) -> Values:
        """Return its parameters [N, channels] as a viewer finds them at uv [N, 2]."""
        values = {name: np.full((len(uv), len(self.slot.channels[name])), x) for name, x in self.factors.items()}
        for name, channels in self.channels.items():
            linear = decode_srgb if name.endswith("colour") else np.asarray
            fractions = self.placement.sampled(self.texels, uv, lambda x: linear(x[:, channels] / 255))  # noqa: B023
            values[name] *= self.placement.turned(fractions, onto_surface=True) if name in DIRECTIONS else fractions
        return values

    def reference_in(self, glb: Glb) -> Json:
        """Add its file to an asset, and return what a material names it by."""
        return {"index": glb.texture(self.file, self.placement.sampler())} | self.placement.transform()

    def files(self) -> Iterator[bytes]:
        """Yield the ways to store it, from about the smallest to the exact one."""
        halvings = max(max(self.image.size) // SMALLEST_SIDE, 1).bit_length() - 1
        for level in range(halvings, -1, -1):
            size = [max(side >> level, 1) for side in self.image.size]
            # Each channel is averaged by itself, since Pillow would weight the colours by their alpha.
            bands = [band.resize(size, Image.Resampling.BOX) for band in self.image.split()] if level else []
            image = Image.merge(self.image.mode, bands) if level else self.image
            is_lossless = self.image.mode == "RGBA" or max(size) <= SMALLEST_SIDE
            if is_lossless:
                yield encoded(image, None)
            else:
                yield from (
                    encoded(image, step) for step in (STEPS[1::2] if level == 1 else STEPS[3::3] if level else STEPS)
                )
        if not is_lossless:
            yield encoded(self.image, None)
