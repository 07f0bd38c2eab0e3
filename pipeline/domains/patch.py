"""The domain of a patch of real geometry. It has no texels of its own, so even level 0 is the mean over one of ours."""

import copy
from functools import cached_property

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.baking.relief import bake_relief, describe_relief
from pipeline.domains.base import Points
from pipeline.domains.learned import LearnedLatents, LearningPlan
from pipeline.domains.learned_texels import Rates
from pipeline.domains.texture import TextureDomain
from pipeline.model.latent_texture import Grid, LatentTexture
from pipeline.model.latents import Latents
from pipeline.references.geometry.patch import RESOLUTION, FlatMaps, Patch
from pipeline.references.probing.traits import Probed
from pipeline.references.textured.textures import require_size

BETWEEN_FRACTION = 0.3  # of the coarse samples lie between two levels


class PatchDomain(TextureDomain):
    """Its points are (u, v, level), where the view's ray crosses z = 0."""

    finest_fraction = 0.3
    unbaked_finest_fraction = 0.4
    rates = Rates(of_normals=0.012, of_others=0.025)
    _lies_along_uv = True

    @property
    def patch(self) -> Patch:
        reference = self.material.surface.reference
        assert isinstance(reference, Patch)
        return reference

    @cached_property
    def grid(self) -> Grid:
        side = self.settings.resolution or RESOLUTION
        require_size(side, side, "The latent texture")
        return Grid(side, side)

    def _bake(self) -> LatentTexture:
        return bake_relief(self.patch, self.grid, self.settings.channels)

    def _describe_texels(self, texture: LatentTexture) -> np.ndarray:
        return describe_relief(self.patch, texture.grid)

    def learned_part(self, latents: Latents, plan: LearningPlan) -> LearnedLatents | None:
        """Baking knows nothing of light that bounces, so all levels are learned, however few samples they get."""
        return super().learned_part(latents, plan._replace(samples=None))

    def _uv_within(self, point: "mi.Vector3f", place: "mi.Point2f") -> tuple["mi.Float", "mi.Float"]:
        block = dr.minimum(dr.exp2(point.z) / self.grid.width, 1)
        return point.x + (place.x - 0.5) * block, point.y + (place.y - 0.5) * block

    def draw(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> Points:
        """Parallax takes a look-up anywhere between the texels, so their centres get no more samples than the rest."""
        square, level, _ = self._draw_place(sampler, seed, BETWEEN_FRACTION)
        point = mi.Vector3f(*square, level)
        return Points(list(point), self.within(point, sampler.next_2d()))

    def flat_maps(self) -> "PatchDomain":
        """Return the domain of the best that flat maps can do for the patch."""
        flat = copy.copy(self)
        material = self.material
        flat.material = Probed(material.name, material.surface.replace(reference=FlatMaps(self.patch)), material.traits)
        return flat

    def describe(self) -> str:
        return f"a patch of geometry, {self.patch.geometry.top - self.patch.geometry.bottom:.3g} of its width deep"
