"""How the plugin gets from a hit to the model's point, and from that to its latents."""

from typing import ClassVar

import mitsuba as mi
import numpy as np

from pipeline.errors import PipelineError
from pipeline.model.axes import bump_normal, image_handedness
from pipeline.model.encoding import Encoding
from pipeline.model.latent_relief import InTile, in_tile
from pipeline.model.latents import Latents
from pipeline.references.textured.image_frame import tangents_at
from pipeline.rendering.bindings import BINDINGS
from pipeline.rendering.modes import current_mode


class PointBindings:
    """A binding for each of the latents' parameters, and their texture in the renderer's memory."""

    DRJIT_STRUCT: ClassVar = {"memory": object, "bindings": list}  # where `dr.freeze` looks for what a kernel reads

    def __init__(self, encoding: Encoding, props: "mi.Properties", trainable: bool) -> None:
        self.latents = encoding.latents
        self.y_against_v = encoding.y_against_v
        self.mode = current_mode()
        self.bindings = [
            BINDINGS[parameter.role](parameter, self.latents, props, self.mode)
            for parameter in self.latents.parameters()
        ]
        props.get("level", 0)  # every model accepts it: one with no texture is the same at every level
        self.is_spatially_varying = any(binding.is_spatially_varying for binding in self.bindings)
        self.needs_differentials = any(binding.needs_differentials for binding in self.bindings)
        self.memory = self.mode.upload_texture(self.latents, trainable)
        self.trainable_texture = self.latents.texture if trainable else None

    def in_tile(self, si: "mi.SurfaceInteraction3f") -> InTile:
        """Return how the model's axes lie at a hit."""
        wi = self.mode.vector(si.wi)
        if self.latents.is_tile:
            return in_tile(self.mode.ops, wi, tangents_at(si))
        return InTile(wi, image_handedness(self.mode.ops, tangents_at(si)) if self.y_against_v else None)

    def at(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool", is_from_eye: bool) -> list["mi.Float"]:
        """Return the latents at a hit."""
        point = [number for binding in self.bindings for number in binding.at(si, active, is_from_eye)]
        latents = self.mode.latents_at(self.latents, point, self.in_tile(si).view, self.memory, active)
        if self.latents.bump_uv_size:
            latents[:2] = bump_normal(self.mode.ops, latents[0], latents[1], tangents_at(si), self.latents.bump_uv_size)
        return latents

    def traverse(self, callback: "mi.TraversalCallback") -> None:
        if self.trainable_texture:
            callback.put("latents", self.memory, mi.ParamFlags.Differentiable)
        for binding in self.bindings:
            binding.traverse(callback)

    def parameters_changed(self) -> None:
        texture = self.trainable_texture
        if texture and len(self.memory) != texture.texels.size:
            raise PipelineError(f"latents must have {texture.texels.size} values, and it has {len(self.memory)}.")
        for binding in self.bindings:
            binding.parameters_changed()

    def current(self) -> Latents:
        """Return the latents with whatever an optimizer has changed."""
        latents = self.latents
        texture = self.trainable_texture
        if texture:
            values = 255 * np.array(self.memory).reshape(texture.texels.shape)
            latents = latents.with_texture(texture.requantized(values))
        for binding in self.bindings:
            latents = binding.written_into(latents)
        return latents
