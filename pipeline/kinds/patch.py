"""A patch of real geometry. No few bytes can hold its shadows exactly, so it is judged against flat maps.

It repeats exactly, so it is not scored outside its square. And what one of its points shows jumps with wi, so it has no
curve of albedo.
"""

import dataclasses
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.config import TrainConfig
from pipeline.domains.base import Points
from pipeline.domains.patch import PatchDomain
from pipeline.frameworks.host import columns_to_device
from pipeline.kinds.base import for_device
from pipeline.kinds.mipmapped import MipmappedKind
from pipeline.materials.material import Material
from pipeline.quality import images, swatch
from pipeline.quality.assessment import SHORT, Assessment, Effort
from pipeline.quality.flat_render import render_flat
from pipeline.quality.metrics import Metrics, psnr_on
from pipeline.quality.pair import Pair
from pipeline.quality.renders import Output, RenderJob
from pipeline.quality.verdict import is_over, trails
from pipeline.references.geometry.patch import Patch
from pipeline.references.rows import Rows
from pipeline.references.simulators.converged import true_rows
from pipeline.rendering import scenes
from pipeline.rendering.preview import relief_scene, tiled_plane
from pipeline.sampling.all_directions import AllDirections
from pipeline.sampling.directions import random_sign

log = logging.getLogger(__name__)

UNIFORM_FRACTION = 0.2  # of the directions are uniform, so that grazing ones are learned too
GAIN_OVER_FLAT_MAPS = 3.0  # dB
POOR_ALBEDO_ERROR = 0.05
SCORED_ESTIMATES = 64  # of the flat maps, in a row
SHOWN_ESTIMATES = 2  # and in a pixel
LAMP = (-1.5, -0.5, 2.0)  # Depth shows best from the side, under a low lamp.
EYE = (0.9, 2.4, 2.2)
RENDERED_TILES = 4


def _direction(sampler: "mi.Sampler", side: "mi.Float") -> "mi.Vector3f":
    square = sampler.next_2d()
    is_uniform = sampler.next_1d() < UNIFORM_FRACTION
    w = dr.select(is_uniform, mi.warp.square_to_uniform_hemisphere(square), mi.warp.square_to_cosine_hemisphere(square))
    return mi.Vector3f(w.x, w.y, w.z * side)


def _scene_of(surface: dict[str, Any], height: int) -> "mi.Scene":
    return mi.load_dict(relief_scene(surface, height, RENDERED_TILES), parallel=False)


class PatchDirections(AllDirections):
    """Its highlights may lie anywhere, so its directions follow only the cosine."""

    # Its values differ far more from row to row than from path to path.
    noisy_rows = 2048
    noisy_estimates = 128

    def draw_pair(self, sampler: "mi.Sampler", points: Points, seed: "mi.UInt32") -> tuple["mi.Vector3f", ...]:
        support = self.material.traits.support
        side = random_sign(support.front, support.back, sampler)
        crossing = random_sign(support.reflects, support.transmits, sampler)
        return _direction(sampler, side), _direction(sampler, side * crossing)


class PatchKind(MipmappedKind):
    domain: PatchDomain
    domain_type = PatchDomain
    dataset_type = PatchDirections
    subject = "patch"

    @staticmethod
    def takes(material: Material, config: TrainConfig) -> bool:
        return material.traits.textured and isinstance(material.surface.reference, Patch)

    def smooth_recipes(self, device: str) -> list[str]:
        return for_device(device, [*self.recipes_of_levels(), "patch"], "cuda", "texture_cuda", "patch_cuda")

    def score_rival(self, rows: Rows, level: int) -> Metrics:
        assert rows.point is not None
        flat = self.domain.flat_maps()
        points = Points(columns_to_device(rows.point), flat.surface_at(rows.point.T))
        of_maps, _ = flat.mean_rows(points, rows.wi, rows.wo, SCORED_ESTIMATES)
        return Metrics(psnr_of_flat_maps=psnr_on(rows, of_maps.value))

    def assess(self, pair: Pair, effort: Effort = SHORT) -> Assessment:
        size = 2 * effort.sphere_size
        wi, wo = (swatch.towards(place, size) for place in (EYE, LAMP))
        flat = self.domain.flat_maps().surface_at(swatch.pixel_points(self.domain, size).T)
        of_maps = swatch.as_picture(true_rows(flat, wi, wo, SHOWN_ESTIMATES)[0].value, size)
        preview = swatch.shade_swatch(pair, self.domain, size, wi, wo)
        return self.judged(self.score_levels(pair), preview=dataclasses.replace(preview, rivals={"flat maps": of_maps}))

    def screen(self, pair: Pair) -> Metrics:
        return self.score_values(pair, level=0)

    def shortcomings(self, metrics: Metrics) -> list[str]:
        levels = (metrics.levels or {}).values()
        clauses = []
        if any(trails(level.psnr, level.psnr_of_flat_maps, GAIN_OVER_FLAT_MAPS) for level in levels):
            clauses.append(f"a level is not {GAIN_OVER_FLAT_MAPS:g} dB better than flat maps")
        if any(is_over(level.albedo_error, POOR_ALBEDO_ERROR) for level in levels):
            clauses.append(f"a level's albedo is over {POOR_ALBEDO_ERROR:.0%} off")
        return clauses

    @contextmanager
    def source_scene(self, height: int) -> Iterator["mi.Scene"]:
        yield _scene_of(self.domain.patch.tile.repeated(range(RENDERED_TILES), range(RENDERED_TILES)), height)

    def fit_scene(self, network: dict[str, Any], height: int) -> "mi.Scene":
        return _scene_of(tiled_plane(network, RENDERED_TILES), height)

    def render_more(self, source: "mi.Scene", fit: "mi.Scene", job: RenderJob, output: Output) -> dict[str, float]:
        """Render the real geometry, beside the fit on a plane and beside flat maps."""
        rendered = {
            "real geometry": scenes.render(source, job.spp, seed=0),
            "neural, on a plane": scenes.render(fit, job.spp, seed=0),
            "flat maps": render_flat(fit, self.domain.flat_maps().surface_at(np.zeros(3)), job.spp),
        }
        output.picture("relief", {label: images.display(image) for label, image in rendered.items()})
        of_maps = images.psnr(rendered["real geometry"], rendered["flat maps"])
        log.info(f"Flat maps have an image PSNR of {of_maps:.1f} dB. {output.folder / 'relief.png'} shows all three.")
        return {"psnr_of_flat_maps": of_maps}
