"""Samples of a photographed material. Most lie near the photographs' directions, and the rest follow the plain maps.

The first are crowded into few of all directions, and there they outnumber the others by far. So the network follows the
photographs where they show the material, and fades to the maps where they do not.
"""

import dataclasses

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.config import TrainConfig, defaults
from pipeline.domains.base import RUN_LENGTH, Points
from pipeline.domains.photographs import PhotographsDomain
from pipeline.errors import PipelineError
from pipeline.frameworks.host import on_host
from pipeline.materials.material import Material
from pipeline.model.encoding import Encoding
from pipeline.model.latents import Latents
from pipeline.model.layout import RowKind
from pipeline.references.photographed.capture import MISSING
from pipeline.references.rows import Rows
from pipeline.sampling.all_directions import AllDirections
from pipeline.sampling.dataset import Samples

MAPS_FRACTION = 0.3  # of the samples, if the photographs show next to none of the directions
LEAST_MAPS_FRACTION = 0.03
MOVED_FRACTION = 0.2  # of the others are seen from a little aside,
VIEW_SPREAD = 0.15  # by so many radians,
REVERSED_FRACTION = 0.4  # and of those, so many have the lamp and the camera exchanged.
SQRT_3_FRACTION = 0xBB67AE85  # in 32 bits
OF_THE_VIEW = ("theta_i", "cos_o")  # These inputs tell how far a pair of directions is from a view from above.


def _angles(cosines: np.ndarray) -> str:
    """Return the range of their angles, in words."""
    least, most = np.rint(np.degrees(np.arccos(np.clip([cosines.max(), cosines.min()], 0, 1))))
    return f"{least:.0f}°" if least == most else f"{least:.0f}° to {most:.0f}°"


class Photographed(AllDirections):
    """Its `held_out` rows are those of the plain maps. `pixels_of` gives rows of the photographs themselves."""

    domain: PhotographsDomain

    def __init__(self, material: Material, domain: PhotographsDomain, config: TrainConfig) -> None:
        super().__init__(material, domain, config)
        self.sample = domain.sample
        self.keeps_negatives |= self.marks_coarse_rows  # One texel's correction may outweigh the mean of its block.
        self.covered = self.sample.seen.covered_fraction

    def require_suitable(self, config: TrainConfig) -> None:
        super().require_suitable(config)
        if config.sampling.uv:
            raise PipelineError(
                "sampling.uv does not apply to photographs. Fit them, and then one point of their maps/."
            )
        if config.sampling.held_out != defaults().sampling.held_out:
            raise PipelineError("sampling.held_out is for a table's rows. Hold out photographs with +bsdf.held_out=N.")

    def encoding(self, inputs: str = "features", latents: Latents | None = None) -> Encoding:
        encoding = super().encoding(inputs, latents)
        return dataclasses.replace(encoding, features=OF_THE_VIEW * (inputs == "features") + encoding.features)

    def _at_pixels(self, points: Points, is_seen: "mi.Bool") -> tuple[Points, "mi.UInt32"]:
        """Return the points, with those of level 0 moved to the centres of pixels, and a pixel in each one's block."""
        capture = self.sample.capture
        sizes = (capture.width, capture.height)
        column, row = (
            dr.minimum(dr.floor((x - dr.floor(x)) * size), size - 1)
            for x, size in zip(points.surface.uv, sizes, strict=True)
        )
        u, v, level = points.coordinates
        is_centred = is_seen & (level == 0)
        u = dr.select(is_centred, (column + 0.5) / capture.width, u)
        v = dr.select(is_centred, (row + 0.5) / capture.height, v)
        return points._replace(coordinates=[u, v, level]), mi.UInt32(row) * capture.width + mi.UInt32(column)

    def draw(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> Samples:
        # A run of lanes shares its kind of sample, so that whole SIMD packets skip the blend.
        run = dr.arange(mi.UInt32, sampler.wavefront_size()) // RUN_LENGTH + seed
        maps_fraction = dr.opaque(mi.Float, max(MAPS_FRACTION * (1 - self.covered), LEAST_MAPS_FRACTION))
        is_seen = mi.Float(run * SQRT_3_FRACTION) * 2.0**-32 > maps_fraction
        points, texel = self._at_pixels(self.domain.draw(sampler, seed), is_seen)
        pixel = self.sample.seen.draw(sampler.next_1d(), texel)

        choice = sampler.next_1d() / MOVED_FRACTION
        is_moved = choice < 1
        aside = mi.warp.square_to_std_normal(sampler.next_2d()) * dr.select(is_moved, VIEW_SPREAD, 0)
        view = dr.normalize(pixel.wi + mi.Vector3f(aside.x, aside.y, 0))
        is_reversed = choice < REVERSED_FRACTION
        seen_pair = (dr.select(is_reversed, pixel.wo, view), dr.select(is_reversed, view, pixel.wo))
        any_pair = self.draw_pair(sampler, points, seed)
        wi, wo = (dr.select(is_seen, *both) for both in zip(seen_pair, any_pair, strict=True))

        # At a coarse level, one texel's correction is an unbiased estimate of the block's.
        value, is_known = self.domain.target(points, wi, wo, sampler)
        value += points.surface.where(
            is_seen, lambda: self.sample.seen.correction(pixel, wi, wo, is_moved), otherwise=mi.Color3f(0)
        )
        is_coarse = self.domain.is_coarse(points) & self.marks_coarse_rows
        kind = dr.select(is_coarse, RowKind.COARSE, RowKind.USUAL)
        return Samples(wi, wo, value, is_known, points.coordinates, kind=kind, site=points.site)

    def pixels_of(self, photos: np.ndarray, texels: np.ndarray) -> tuple[Rows, np.ndarray, np.ndarray]:
        """Return pixels [N] as rows, the factor [N, 1] that turns f·cos into their radiance, and their flags [N]."""
        capture = self.sample.capture
        wi, wo, falloff = on_host(lambda *at: tuple(capture.traced.lit(*map(mi.UInt32, at))), photos, texels)
        row, column = np.divmod(texels, capture.width)
        point = np.column_stack([(column + 0.5) / capture.width, (row + 0.5) / capture.height, np.zeros(len(texels))])
        pixels = capture.pixels[photos, row, column].astype(np.float32)
        light = self.sample.maps.strength * falloff[:, None]
        return Rows(wi, wo, pixels[:, :3] / light, point), light, pixels[:, 3]

    def validation_rows(self, count: int, seed: int) -> Rows:
        """They are pixels of the photographs that are fitted, since the others must not decide when a run stops."""
        rng = np.random.default_rng(seed)
        chosen = rng.integers(len(self.sample.fitted), size=count)
        texels = rng.choice(self.sample.capture.spread_texels(count).ravel(), count)
        rows, _, flags = self.pixels_of(np.array(self.sample.fitted)[chosen], texels)
        rows = rows._replace(value=rows.value / self.sample.seen.lamp_gains[chosen, None])
        return rows.at(flags == 0 if (flags == 0).any() else flags != MISSING)

    def describe(self) -> str:
        return self.domain.describe()

    def caveat(self) -> str:
        sample = self.sample
        pairs = sample.seen.pairs
        widest = np.degrees(np.arccos(np.clip((pairs[:, :3] * pairs[:, 3:]).sum(axis=1).min(), -1, 1)))
        text = (
            f"Its cameras are {_angles(pairs[:, 2])} off its normal, its lamps {_angles(pairs[:, 5])}, and the two are "
            f"at most {widest:.0f}° apart. The other directions, {1 - self.covered:.0%} of all pairs, were never seen, "
            "and there the fit follows plain maps."
        )
        if not sample.knows_strength:
            text += " Its brightness is a guess: to fix that, give +bsdf.grey_card=[u,v] or +bsdf.lamp_strength=E."
        return text
