"""The domain of a photographed sample. It is a texture's, and its texels also tell what the plain maps miss."""

from functools import cached_property

import numpy as np

from pipeline.baking.photographed import bake_photographs
from pipeline.domains.texture import TextureDomain
from pipeline.model.latent_texture import Grid, LatentTexture
from pipeline.references.photographed.sample import FlatSample
from pipeline.references.textured.textures import require_size


class PhotographsDomain(TextureDomain):
    """Its surface is that of the plain maps."""

    finest_fraction = 0.7
    is_polished = False  # The maps are never so smooth.

    @property
    def sample(self) -> FlatSample:
        reference = self.material.surface.reference
        assert isinstance(reference, FlatSample)
        return reference

    @cached_property
    def grid(self) -> Grid:
        sides = (self.sample.capture.width, self.sample.capture.height)
        longest = self.settings.resolution or max(sides)
        width, height = (max(round(side * longest / max(sides)), 1) for side in sides)
        require_size(width, height, "The latent texture")
        return Grid(width, height)

    def _bake(self) -> LatentTexture:
        return bake_photographs(self.sample, self.grid, self.settings.channels)

    def _describe_texels(self, texture: LatentTexture) -> np.ndarray:
        baked = bake_photographs(self.sample, texture.grid, len(texture.scale))
        return (baked.texels * np.array(baked.scale, np.float32) + np.array(baked.offset, np.float32)).astype(
            np.float16
        )

    def _holds_textures(self) -> bool:
        """Level 0 would learn more noise than it gains, unless a table's scattered rows have left it little to bake."""
        return self.sample.capture.directions is None

    def describe(self) -> str:
        capture = self.sample.capture
        return f"{len(capture)} pictures of a flat sample, of {capture.width} × {capture.height} texels"
