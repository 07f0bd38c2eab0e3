"""The domain of a photographed sample. It is a texture's, and its texels also tell what the plain maps miss."""

import numpy as np

from pipeline.baking.photographed import bake_photographs
from pipeline.domains.learned_texels import Rates
from pipeline.domains.texture import TextureDomain
from pipeline.model.latent_texture import LatentTexture
from pipeline.references.photographed.sample import FlatSample


class PhotographsDomain(TextureDomain):
    """Its surface is that of the plain maps."""

    finest_fraction = 0.7
    rates = Rates(of_normals=0.003, of_others=0.04)

    @property
    def sample(self) -> FlatSample:
        reference = self.material.surface.reference
        assert isinstance(reference, FlatSample)
        return reference

    def _bake(self) -> LatentTexture:
        return bake_photographs(self.sample, self.grid, self.settings.channels)

    def _describe_texels(self, texture: LatentTexture) -> np.ndarray:
        baked = bake_photographs(self.sample, texture.grid, len(texture.scale))
        return (baked.texels * np.array(baked.scale, np.float32) + np.array(baked.offset, np.float32)).astype(
            np.float16
        )

    def _holds_textures(self) -> bool:
        return False

    def describe(self) -> str:
        capture = self.sample.capture
        return f"{len(capture)} pictures of a flat sample, of {capture.width} × {capture.height} texels"
