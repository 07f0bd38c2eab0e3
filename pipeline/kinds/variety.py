"""Families and collections: many uniform materials in one network, which is scored at some of them."""

from typing import ClassVar

from pipeline.config import TrainConfig
from pipeline.domains.collection import CollectionDomain
from pipeline.domains.family import FamilyDomain
from pipeline.domains.variety import Variety
from pipeline.kinds.base import Kind, Rung, for_device
from pipeline.lobe_fitting import heads
from pipeline.lobe_fitting.lobe_fit import Values
from pipeline.materials.material import Material
from pipeline.model.encoding import Encoding
from pipeline.model.lobes import Mixture
from pipeline.quality import at_points, domain_plots
from pipeline.quality.assessment import SHORT, Assessment, Effort
from pipeline.quality.metrics import Metrics
from pipeline.quality.pair import Pair
from pipeline.quality.plots import Plot
from pipeline.quality.sphere import shade_sphere

RUNGS = (
    Rung("few", 12, 2, effort=1.0),
    Rung("few", 16, 2, effort=1.0),
    Rung("few", 20, 3, effort=1.0),
    Rung("features", 28, 3, effort=1.0),
)
THINNING = 4  # Each point is scored with so many times fewer samples than a uniform material.


class VarietyKind(Kind):
    steps_per_launch: ClassVar = {"cpu": 500, "cuda": 500}
    sizes = RUNGS

    def new_domain(self) -> Variety:
        assert self.material.variety
        return self.material.variety

    def analytic_lobes(self, encoding: Encoding, fit: Values) -> Mixture:
        """The flags of one member say nothing of the others, so any may be glossy."""
        return heads.fit_sampling_head(self.domain, encoding, True, self.config.lobes == "few")

    def assess(self, pair: Pair, effort: Effort = SHORT) -> Assessment:
        """The preview shows the worst of the points."""
        pairs = {name: pair.at(*point) for name, point in self.domain.test_points(at_points.TEST_POINTS).items()}
        each = {name: at_points.score_point(pairs[name], THINNING)[0] for name in pairs}
        worst = max(each, key=lambda name: each[name].smape or 0)
        return self.judged(at_points.combined(each), preview=shade_sphere(pairs[worst], *effort))

    def source_bytes(self) -> None:
        """It stands for many materials."""


class FamilyKind(VarietyKind):
    domain: FamilyDomain
    plot_name = "ranges"
    subject = "family"

    @staticmethod
    def takes(material: Material, config: TrainConfig) -> bool:
        return isinstance(material.variety, FamilyDomain)

    def smooth_recipes(self, device: str) -> list[str]:
        return for_device(device, [*self.noise_recipes(), "family"], "cuda")

    def plot(self, pair: Pair, metrics: Metrics) -> Plot:
        return domain_plots.plot_ranges(pair, self.domain)


class CollectionKind(VarietyKind):
    plot_name = "members"
    subject = "collection"

    @staticmethod
    def takes(material: Material, config: TrainConfig) -> bool:
        return isinstance(material.variety, CollectionDomain)

    def smooth_recipes(self, device: str) -> list[str]:
        return for_device(device, [*self.noise_recipes(), "collection"], "cuda", "collection_cuda")

    def plot(self, pair: Pair, metrics: Metrics) -> Plot:
        return domain_plots.plot_members(self.material.name, metrics)
