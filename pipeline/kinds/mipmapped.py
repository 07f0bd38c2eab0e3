"""What the kinds that lie over uv have in common. Their fits are scored at each MIP level, beside a simpler rival."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from pipeline.config import TrainConfig
from pipeline.domains.texture import TextureDomain
from pipeline.errors import PipelineError
from pipeline.frameworks.host import to_host
from pipeline.kinds.base import Kind, Rung
from pipeline.quality import domain_plots, hints, render_check
from pipeline.quality.at_points import DIRECTIONS
from pipeline.quality.metrics import Metrics, errors_on, psnr_on
from pipeline.quality.pair import Pair
from pipeline.quality.plots import Plot
from pipeline.references.rows import Rows
from pipeline.references.textured.textures import Textures

RUNGS = (
    Rung("few", 12, 2, effort=0.8),
    Rung("few", 14, 3, effort=4.0),
    Rung("few", 16, 3, effort=4.0),
    Rung("few", 20, 3, effort=2.0),
    Rung("features", 28, 3, effort=1.3),
)
LEAST_REUSE = 4
REUSE_PER_EFFORT = 3.75
CHANNEL_STEP = 4
MAX_CHANNELS = 16
SCORED_LEVELS = 7  # The coarser ones get only the render check.


class MipmappedKind(Kind):
    domain: TextureDomain
    domain_type: ClassVar[type[TextureDomain]] = TextureDomain
    steps_per_launch: ClassVar = {"cpu": 100, "cuda": 100}  # The latents learn once in each launch.
    plot_name = "levels"
    subject = "textured"
    sizes: ClassVar[tuple[Rung, ...]] = RUNGS
    is_slow_to_sample = True

    def require_coordinates(self) -> None:
        if not self.config.model._target_:
            raise PipelineError(
                "texture.latents=none gives uv to a network of your own, which must encode it. Add +model._target_, "
                "as in docs/extending.md."
            )
        if self.material.traits.has_delta:
            raise PipelineError(
                f"{self.material.name} has delta lobes, such as a mirror's or a hole's. Those are fitted to our "
                "latents, so it cannot take texture.latents=none."
            )

    def new_domain(self) -> TextureDomain:
        return self.domain_type(self.material, self.config.texture)

    def recipes(self, device: str) -> list[str]:
        recipes = super().recipes(device)
        return [*recipes, "coordinates"] if self.config.texture.latents == "none" else recipes

    def recipes_of_levels(self) -> list[str]:
        """Return the recipes that every kind over uv starts from."""
        return [*(self.noise_recipes() or ["levels"]), "texture"]

    def _fewest_channels(self) -> int:
        """Return how many bytes of a texel hold the material's normal and all its other textures."""
        most = self.config.texture.channels
        textures = Textures(self.material.surface)
        if not (self.material.is_builtin and textures.count):  # Nothing is known of what varies.
            return most
        needed = textures.count + (2 if textures.normal else 0)
        return min(needed + -needed % CHANNEL_STEP, most)

    def small_settings(self, effort: float) -> dict[str, Any]:
        return {
            "optimizer.lr": 0.014,
            "texture.channels": self._fewest_channels(),
            "texture.focus": 0.0,  # It has no room for what finer latents at a coarse level could tell it.
            # It trains on a sample far sooner than a texture gives one, so more steps only pass over them more often.
            "sampling.reuse": max(round(REUSE_PER_EFFORT * effort), LEAST_REUSE),
        }

    @abstractmethod
    def score_rival(self, rows: Rows, level: int) -> Metrics:
        """Return the PSNR that a simpler method has on the rows of a level."""

    def score_values(self, pair: Pair, level: int) -> Metrics:
        """Return the errors of the values at a level, and the rival's."""
        with self.material.surface.as_given():
            # A coarse texel's true value takes many taps, so fewer of them are drawn.
            rows = self.dataset.held_out(4 * DIRECTIONS >> min(level, 5), seed=2, level=level)
            rival = self.score_rival(rows, level)
        fit = pair.fit_on(rows)
        return errors_on(rows, fit).replace(psnr=psnr_on(rows, fit), **rival.as_dict())

    def check_render(self, pair: Pair, level: int, reach: float = 0.0) -> render_check.RenderCheck:
        if not pair.model:  # Only a model has a `sample`.
            return render_check.RenderCheck()
        rng = np.random.default_rng(6)
        rays = render_check.Rays.draw(rng, render_check.RAYS, self.material.traits.faces())
        # Each ray meets one texel of its point's block, so the mean over rays is the mean over the block.
        points = self.domain.held_out(rng, render_check.RAYS, level, reach)
        coordinates = to_host(points.coordinates, render_check.RAYS)
        with self.material.surface.as_given():
            return render_check.check_render(pair.model, points.surface, rays, coordinates)

    def score_levels(self, pair: Pair) -> Metrics:
        """Score each level. The headline metrics are those of level 0."""
        checks = [self.check_render(pair, level) for level in range(len(self.domain.grid.sizes))]
        levels = {}
        for level, check in enumerate(checks[:SCORED_LEVELS]):
            of_values = self.score_values(pair, level)
            levels[str(level)] = of_values.replace(render_error=check.error, albedo_error=check.albedo_error)
        coarse = max((check.error or 0.0 for check in checks[1:]), default=0.0) if pair.model else None
        return levels["0"].replace(noise=checks[0].noise, left_out=0.0, levels=levels, render_error_coarse=coarse)

    def hint_beyond(self, default: TrainConfig) -> str:
        settings = hints.larger_settings(self.config, default, {"texture.channels": MAX_CHANNELS})
        of_resolution = "" if self.config.texture.resolution is None else ", or a higher texture.resolution"
        return f"Try a larger fit: {settings}{of_resolution}."

    def plot(self, pair: Pair, metrics: Metrics) -> Plot:
        return domain_plots.plot_levels(pair, self.domain, metrics)
