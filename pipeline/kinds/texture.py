"""A textured material. Its rival is ordinary MIP mapping, and it is also scored outside its square of uv."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import mitsuba as mi
import numpy as np

from pipeline.baking.normals import normal_count
from pipeline.config import TrainConfig
from pipeline.frameworks.host import on_host
from pipeline.kinds.base import for_device
from pipeline.kinds.mipmapped import MipmappedKind
from pipeline.materials.material import Material
from pipeline.quality import images, swatch
from pipeline.quality.albedo import Albedo, directional_albedo
from pipeline.quality.assessment import SHORT, Assessment, Effort
from pipeline.quality.at_points import DIRECTIONS, TEST_POINTS, with_albedo
from pipeline.quality.metrics import Metrics, psnr_on
from pipeline.quality.pair import Pair
from pipeline.quality.renders import Output, RenderJob
from pipeline.quality.verdict import POOR_PSNR, POOR_RENDER_ERROR
from pipeline.references.rows import Rows
from pipeline.references.textured.textures import Textures
from pipeline.rendering import scenes
from pipeline.rendering.preview import plane_scene

log = logging.getLogger(__name__)

ALBEDO_SAMPLES_AT_A_POINT = 256
OUTSIDE_REACH = 3.0  # in tiles
OUTSIDE_SLACK = 3.0  # in dB, that a texture may lose outside its square
MUCH_SHARPER = 10.0  # dB
LAMP = (0.1, 0.1, 0.8)  # over the swatch
EYE = (0.6, 0.7, 1.5)
RECEDING_TILES = 64
FEW_SAMPLES = 4


class TextureKind(MipmappedKind):
    spare_psnr = -math.inf  # Its error is mostly that of its latents, which a smaller network hardly adds to.

    @staticmethod
    def takes(material: Material, config: TrainConfig) -> bool:
        return material.traits.textured

    def smooth_recipes(self, device: str) -> list[str]:
        recipes = self.recipes_of_levels()
        if normal_count(Textures(self.material.surface)) > 1:
            recipes.append("normals")
        return for_device(device, recipes, "cuda", "texture_cuda")

    def score_rival(self, rows: Rows, level: int) -> Metrics:
        if level == 0 or self.material.traits.is_noisy:
            return Metrics()
        assert rows.point is not None
        with Textures(self.domain.surface).averaged(level):
            averaged, _ = on_host(self.domain.surface_at(rows.point.T).target, rows.wi, rows.wo)
        return Metrics(psnr_of_averaged_maps=psnr_on(rows, averaged))

    def _mean_albedo(self, pair: Pair) -> Albedo:
        """Return the mean of the albedo at some points of level 0."""
        points = self.domain.test_points(TEST_POINTS).values()
        albedos = [directional_albedo(pair.at(*point), ALBEDO_SAMPLES_AT_A_POINT) for point in points]
        reference = np.mean([albedo.reference for albedo in albedos], axis=0)
        fit = np.mean([albedo.fit for albedo in albedos], axis=0)
        noises = [albedo.noise for albedo in albedos if albedo.noise is not None]
        noise = np.linalg.norm(noises, axis=0) / len(noises) if noises else None
        return Albedo(albedos[0].curves, reference, fit, noise)

    def _with_outside(self, metrics: Metrics, pair: Pair) -> Metrics:
        """Add the comparison of the fit where it was trained with the fit all around that square."""
        with self.material.surface.as_given():
            rows = self.dataset.held_out(DIRECTIONS, seed=2, reach=OUTSIDE_REACH)
        psnr = psnr_on(rows, pair.fit_on(rows))
        render_error = self.check_render(pair, level=0, reach=OUTSIDE_REACH).error

        is_as_sharp = psnr >= min(POOR_PSNR, (metrics.psnr or 0) - OUTSIDE_SLACK)
        is_as_bright = (render_error or 0) <= max(POOR_RENDER_ERROR, 2 * (metrics.render_error or 0))
        return metrics.replace(
            psnr_outside=psnr, render_error_outside=render_error, holds_outside=is_as_sharp and is_as_bright
        )

    def assess(self, pair: Pair, effort: Effort = SHORT) -> Assessment:
        albedo = self._mean_albedo(pair)
        metrics = self._with_outside(with_albedo(self.score_levels(pair), albedo), pair)

        # The shading frame's y points to the picture's top. But a bump map's slopes are taken with y along v.
        to_frame = [1, 1, 1] if Textures(self.material.surface).normal == "bump" else [1, -1, 1]
        size = 2 * effort.sphere_size
        wi, wo = (swatch.towards(place, size) * to_frame for place in (EYE, LAMP))
        return self.judged(metrics, albedo, swatch.shade_swatch(pair, self.domain, size, wi, wo))

    def screen(self, pair: Pair) -> Metrics:
        return with_albedo(self.score_values(pair, level=0), self._mean_albedo(pair))

    def hint(self, metrics: Metrics) -> str:
        if metrics.holds_outside is False:
            return "Use it on meshes whose uv stays in that square, or give its textures one tiling and one wrap mode."
        coarser = (metrics.levels or {}).get("1")
        if coarser and (metrics.psnr or 0) < POOR_PSNR < (coarser.psnr or 0) - MUCH_SHARPER:
            return (
                "Its coarser levels fit well, so it has detail that is finer than its texels: raise texture.resolution."
            )
        return super().hint(metrics)

    @contextmanager
    def source_scene(self, height: int) -> Iterator["mi.Scene"]:
        with self.material.surface.as_given():
            yield mi.load_dict(plane_scene(self.material.surface.bsdf, height))

    def fit_scene(self, network: dict[str, Any], height: int) -> "mi.Scene":
        return mi.load_dict(plane_scene(network, height))

    def render_more(self, source: "mi.Scene", fit: "mi.Scene", job: RenderJob, output: Output) -> dict[str, float]:
        """Render a plane that recedes, at so few samples that the source aliases."""
        far_source, far_fit = (
            mi.load_dict(plane_scene(scene.shapes()[0].bsdf(), job.height, RECEDING_TILES)) for scene in (source, fit)
        )
        converged = scenes.render(far_source, max(4 * job.spp, 64 * FEW_SAMPLES), seed=2)
        aliased = scenes.render(far_source, FEW_SAMPLES, seed=0)
        filtered = scenes.render(far_fit, FEW_SAMPLES, seed=0)

        few = f"{FEW_SAMPLES} spp"
        panels = {"converged": converged, f"source, {few}": aliased, f"neural, {few}": filtered}
        output.picture("receding", {label: images.display(image) for label, image in panels.items()})
        psnr = images.psnr(converged, filtered)
        psnr_of_source = images.psnr(converged, aliased)
        log.info(
            f"On a receding plane at {FEW_SAMPLES} samples a pixel, against a converged image: the network "
            f"{psnr:.1f} dB, the source {psnr_of_source:.1f} dB."
        )
        return {"receding_psnr": psnr, "receding_psnr_of_source": psnr_of_source}
