"""The `gltf_texture` plugin."""

from pathlib import Path

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.files import require_file
from pipeline.references.gltf.asset import MAX_BYTES
from pipeline.references.gltf.material import decoded_normal
from pipeline.references.lobes.image import Addressing, Image, read_rgba


def _image(props: "mi.Properties") -> Image:
    path = Path(str(mi.file_resolver().resolve(props["filename"])))
    require_file(path, MAX_BYTES)
    *rgb, alpha = read_rgba(path.read_bytes(), str(path))
    to_square = np.array(props["to_uv"].matrix)[:2, [0, 1, 3]]
    wraps = (props["wrap_u"], props["wrap_v"])
    addressing = Addressing(tuple(to_square.ravel().tolist()), wraps, is_nearest=props["filter_type"] == "nearest")
    channels = props["channels"]
    return Image([alpha] if channels == "a" else rgb, addressing, is_srgb=channels == "rgb")


def plugin_class(variant: str) -> type:
    """Return the plugin's class for the variant that is set."""

    class GltfTexture(mi.Texture):
        """A colour or an alpha as glTF makes it: an image times a vertex colour (`gltf_texture`). Each is optional.

        filename (string): the image. With it go `channels` ("rgb", "a", or "xyz" for a normal map), `to_uv`,
            `wrap_u`, `wrap_v` and `filter_type`.
        uv (texture): a `mesh_attribute` with the image's set of uv, if that is not the hit's own.
        vertices (texture): a `mesh_attribute` with the vertex colour or alpha.
        scale (number, default 1): a factor of an alpha, or of a normal's x and y.
        cutoff (number): makes an alpha 0 below this value, and 1 from there on.
        """

        def __init__(self, props: "mi.Properties") -> None:
            super().__init__(props)
            self.image = _image(props) if "filename" in props else None
            self.uv = props.get("uv")
            self.vertices = props.get("vertices")
            self.scale = props.get("scale", 1.0)
            self.cutoff = props.get("cutoff")

        def _factors(self, si: "mi.SurfaceInteraction3f") -> list[tuple["mi.Texture", "mi.SurfaceInteraction3f"]]:
            """Return the textures whose product this is, each with the hit at which it is read."""
            factors = [] if self.vertices is None else [(self.vertices, si)]
            if self.image:
                moved = mi.SurfaceInteraction3f(si)
                moved.uv = self.image.bitmap_uv(si.uv if self.uv is None else mi.Point2f(self.uv.eval_3(si).xy))
                factors.append((self.image.bitmaps[0], moved))
            return factors

        def eval(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool" = True) -> "mi.UnpolarizedSpectrum":
            colour = mi.UnpolarizedSpectrum(1)
            for texture, hit in self._factors(si):
                colour = colour * texture.eval(hit, active)
            return colour

        def eval_1(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool" = True) -> "mi.Float":
            alpha = mi.Float(self.scale)
            for texture, hit in self._factors(si):
                alpha = alpha * texture.eval_1(hit, active)
            return dr.clip(alpha, 0, 1) if self.cutoff is None else dr.select(alpha >= self.cutoff, mi.Float(1), 0.0)

        def eval_3(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool" = True) -> "mi.Color3f":
            """Return a normal map's unit normal. Its x follows u, and its y runs against v."""
            assert self.image
            texture, hit = self._factors(si)[-1]
            return mi.Color3f(decoded_normal(texture.eval_3(hit, active), self.image.addressing, self.scale))

        def is_spatially_varying(self) -> bool:
            return self.image is not None or self.vertices is not None

        def to_string(self) -> str:
            return "GltfTexture[]"

    return GltfTexture
