"""The interface of a kind of material. Code outside this package asks a kind what to do, and never which it is."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import mitsuba as mi

from pipeline.config import TrainConfig, defaults
from pipeline.domains.base import Domain
from pipeline.domains.uniform import UniformDomain
from pipeline.errors import PipelineError
from pipeline.lobe_fitting import heads
from pipeline.lobe_fitting.delta_head import fit_delta_head
from pipeline.lobe_fitting.lobe_fit import Values
from pipeline.lobe_fitting.sampling_noise import SamplingNoise
from pipeline.materials.material import Material
from pipeline.model.calibration import UNCALIBRATED, Calibration
from pipeline.model.delta import Delta
from pipeline.model.encoding import Encoding
from pipeline.model.latents import UNIFORM, Latents
from pipeline.model.lobes import Mixture
from pipeline.quality import cost, hints, renders, verdict
from pipeline.quality.albedo import Albedo
from pipeline.quality.assessment import SHORT, Assessment, Effort
from pipeline.quality.images import Preview
from pipeline.quality.metrics import Metrics
from pipeline.quality.pair import Pair
from pipeline.quality.plots import Plot
from pipeline.references.probing.traits import NOTABLE_DELTA_SHARE
from pipeline.rendering.preview import preview_scene
from pipeline.runtime import device_of
from pipeline.sampling.all_directions import AllDirections
from pipeline.sampling.dataset import Dataset

log = logging.getLogger(__name__)

NO_LOBES = Mixture((), (0.0, 0.0, 0.0))
TOLERABLE_NOISE = 1.5  # of analytic lobes, over the material's own
WORTHWHILE_NOISE = 0.7  # of learned lobes, over that of analytic ones, which are cheaper to render


class Rung(NamedTuple):
    """A size of network that `size=auto` tries, and its steps as a fraction of the full-size fit's."""

    inputs: str
    width: int
    depth: int
    effort: float


def for_device(device: str, recipes: list[str], *on_a_gpu: str) -> list[str]:
    """Return the recipes, and on "cuda" these further ones on top."""
    return [*recipes, *on_a_gpu] if device == "cuda" else recipes


class Lobes(NamedTuple):
    """What a renderer needs beside the network."""

    mixture: Mixture | None  # None if the fit cannot be rendered
    delta: Delta | None = None


class Kind(ABC):
    """A material under a run's settings, with every decision that depends on what kind of material it is.

    Args:
        latents: Those of the network that is trained or scored, if there is one yet.

    Attributes:
        dataset_type: The class that draws its samples. A kind with another sort of `Dataset` overrides `dataset`.
        steps_per_launch: How many steps one launch should serve at most, by device. Tracing a long kernel takes time.
        plot_name: The name of the file that `plot` is written to.
        subject: What the setting `applies_to` calls such a material.
        spare_psnr: With so many dB over the goal of `size=auto`, a much smaller network would probably do.
        sizes: The `rungs` that suit a glossy material.
        diffuse_sizes: Those that come first if it may be Lambertian, whose network needs no direction.
        lacks_pictures: Why it has no `rungs`, if so.
        render_note: What a render tells the user, if its reference is not the material's source itself.
    """

    dataset_type: ClassVar[type[AllDirections]] = AllDirections
    steps_per_launch: ClassVar[dict[str, int]] = {"cpu": 250, "cuda": 500}
    plot_name: ClassVar[str]
    subject: ClassVar[str] = "uniform"
    spare_psnr: ClassVar[float] = hints.SPARE_PSNR
    sizes: ClassVar[tuple[Rung, ...]] = ()
    diffuse_sizes: ClassVar[tuple[Rung, ...]] = (Rung("none", 8, 1, effort=0.25), Rung("none", 12, 2, effort=0.25))
    lacks_pictures: ClassVar[str] = "this source cannot be rendered"
    render_note: ClassVar[str] = ""

    def __init__(self, material: Material, config: TrainConfig, latents: Latents = UNIFORM) -> None:
        self.material = material
        self.config = config
        self.latents = latents
        self.domain = self.new_domain().with_latents(latents) if latents else self.new_domain()

    @staticmethod
    @abstractmethod
    def takes(material: Material, config: TrainConfig) -> bool:
        """Tell whether a material is of this kind, given that no earlier one of `choice.KINDS` has taken it."""

    def require_suitable(self) -> None:
        """Refuse resolved settings that cannot work with the material, and warn of those that would work badly."""
        applies_to = self.config.applies_to
        if applies_to is not None and self.subject not in applies_to:
            raise PipelineError(
                f"This method does not apply to {self.material.name}, whose kind is {self.subject}. "
                f"It has applies_to=[{','.join(applies_to)}]."
            )
        if self.config.texture.latents == "none":
            self.require_coordinates()
        self.dataset.require_suitable(self.config)

    def require_coordinates(self) -> None:
        """Refuse `texture.latents=none`, unless the network can be given uv and a level."""
        raise PipelineError(
            f"texture.latents=none gives the network uv, and {self.material.name} has no texture. Leave it out."
        )

    # Training.

    def new_domain(self) -> Domain:
        """Return what the material varies over."""
        return UniformDomain(self.material.surface)

    @cached_property
    def dataset(self) -> Dataset:
        """What draws its samples."""
        return self.dataset_type(self.material, self.domain, self.config)

    @property
    def is_slow_to_sample(self) -> bool:
        """Whether drawing its samples takes about as long as training on them, or longer."""
        return self.material.traits.is_noisy

    def recipes(self, device: str) -> list[str]:
        """Return the files in conf/recipe/ that hold its defaults on "cpu" or "cuda". The last one wins."""
        return self.smooth_recipes(device) if self.material.traits.is_smooth else ["delta"]

    def smooth_recipes(self, device: str) -> list[str]:
        """Return the `recipes` of a material that has a smooth part to train on."""
        return for_device(device, [], "cuda")

    def noise_recipes(self) -> list[str]:
        """Return the recipes that make a fit learn the mean of noisy values."""
        traits = self.material.traits
        if not traits.is_noisy:
            return []
        return ["noisy", "sparse"] if traits.is_sparse and not self.material.is_builtin else ["noisy"]

    def rungs(self) -> tuple[Rung, ...]:
        """Return the sizes that `size=auto` tries before the full one, cheapest first. With none, it is refused."""
        if self.sizes and not self.material.is_glossy:
            return self.diffuse_sizes + self.sizes
        return self.sizes

    def small_settings(self, effort: float) -> dict[str, Any]:
        """Return what else a small network needs, that takes this fraction of the full-size fit's steps."""
        return {}

    def calibration(self, pair: Pair) -> Calibration:
        """Return the gains that the setting `calibrate` puts on a trained network."""
        return UNCALIBRATED

    # The lobes beside the network.

    def analytic_lobes(self, encoding: Encoding, fit: Values) -> Mixture:
        """Return sampling lobes that are simple formulas."""
        return heads.fit_sampling_head(self.domain, encoding, self.material.is_glossy, self.config.lobes == "few")

    def delta_lobes(self, encoding: Encoding) -> Delta | None:
        if not self.material.traits.has_delta:
            return None
        return fit_delta_head(self.material, self.domain, encoding)

    def sampling_lobes(self, encoding: Encoding, fit: Values) -> Mixture:
        """Return analytic lobes, or learned ones where those are too noisy and these do better."""
        analytic = self.analytic_lobes(encoding, fit)
        if self.material.traits.is_noisy:  # Its own samples are no standard to hold the lobes to.
            return analytic
        noise = SamplingNoise(self.domain, encoding)
        analytic_noise = noise(analytic)
        if analytic_noise <= TOLERABLE_NOISE:
            return analytic
        learned = heads.fit_learned_lobes(self.domain, encoding, self.config.lobes == "few")
        return learned if noise(learned) < WORTHWHILE_NOISE * analytic_noise else analytic

    def fit_lobes(self, encoding: Encoding, fit: Values) -> Lobes:
        """Return the lobes to render a trained network with. `fit` gives its values."""
        mixture = self.sampling_lobes(encoding, fit) if self.material.traits.is_smooth else NO_LOBES
        return Lobes(mixture, self.delta_lobes(encoding))

    def side_files(self) -> dict[str, bytes]:
        """Return the files that a run keeps beside its model, by their paths in its folder."""
        return {}

    # Scoring.

    @abstractmethod
    def assess(self, pair: Pair, effort: Effort = SHORT) -> Assessment:
        """Score a fit, and draw it beside its reference. It ends by calling `judged`."""

    def screen(self, pair: Pair) -> Metrics:
        """Return at least the PSNR and the albedo errors that `assess` would. `size=auto` asks this of each size."""
        return self.assess(pair).metrics

    def judged(self, metrics: Metrics, albedo: Albedo | None = None, preview: Preview | None = None) -> Assessment:
        """Return the assessment of these results, with its verdict."""
        if shortcomings := self.shortcomings(metrics):
            return Assessment(metrics.replace(verdict="poor"), albedo, preview, shortcomings, self.hint(metrics))
        return Assessment(metrics.replace(verdict="good"), albedo, preview)

    def shortcomings(self, metrics: Metrics) -> list[str]:
        """Return a clause for each way in which a fit with these metrics is poor."""
        return verdict.shortcomings(metrics)

    def hint(self, metrics: Metrics) -> str:
        """Return what to try after a poor fit. `config.steps` is the number of steps that were taken."""
        if (metrics.left_out or 0) > NOTABLE_DELTA_SHARE:
            return "It was stored without its delta lobes. Fit it again, and it keeps them."
        if not self.material.traits.is_smooth:
            return "It has only delta lobes, and no setting changes how those are fitted."
        if self.shortcomings(metrics) and not self.shortcomings(metrics.replace(noise=None)):
            return "Its values are right, but our lobes cannot follow them, so its renders need more samples."
        default = defaults(self.recipes(device_of(mi.variant())))
        return hints.return_to_default(self.config, default) or self.hint_beyond(default)

    def hint_beyond(self, default: TrainConfig) -> str:
        """Return what to try where the default settings are not enough."""
        return f"Try a larger fit: {hints.larger_settings(self.config, default)}."

    def source_bytes(self) -> int | None:
        """Return the memory that a renderer needs for the material itself, if that is known."""
        return cost.source_bytes(self.material)

    # Pictures.

    @abstractmethod
    def plot(self, pair: Pair, metrics: Metrics) -> Plot:
        """Return the plot that `evaluate` draws."""

    @contextmanager
    def source_scene(self, height: int) -> Iterator["mi.Scene"]:
        """Yield the scene that shows the material. By default, it has a sphere for each of some points."""
        surfaces = [point.surface for point in renders.points_shown(self.domain).values()]
        with ExitStack() as stack:
            for surface in surfaces:
                stack.enter_context(surface.as_given())
            bsdfs = [surface.as_bsdf() if surface.is_one_point else surface.bsdf for surface in surfaces]
            yield mi.load_dict(preview_scene(bsdfs, height))

    def fit_scene(self, network: dict[str, Any], height: int) -> "mi.Scene":
        """Return the same scene with the fit, whose plugin is `network`."""
        shown = renders.points_shown(self.domain)
        if len(shown) > 1:
            log.info(f"From left to right: {'; '.join(shown)}.")
        fits = [network | self.latents.settings_at(point.coordinates) for point in shown.values()]
        return mi.load_dict(preview_scene(fits, height))

    def render(self, network: dict[str, Any], job: renders.RenderJob, output: renders.Output) -> dict[str, Any]:
        """Path-trace the fit beside its source. Return what render.json holds."""
        if self.render_note:
            log.info(self.render_note)
        with self.source_scene(job.height) as source:
            fit = self.fit_scene(network, job.height)
            return renders.render_both(source, fit, job.spp, output, self.render_more(source, fit, job, output))

    def render_more(
        self, source: "mi.Scene", fit: "mi.Scene", job: renders.RenderJob, output: renders.Output
    ) -> dict[str, float]:
        """Write any further pictures of the two scenes' materials, and return their figures."""
        return {}
