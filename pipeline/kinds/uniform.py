"""A material that is the same everywhere. Its fit is scored at many directions, and shown on a sphere."""

from typing import Any

from pipeline.config import TrainConfig
from pipeline.kinds.base import Kind, Rung, for_device
from pipeline.lobe_fitting.delta_probe import fit_delta
from pipeline.lobe_fitting.lobe_fit import Values, fit_lobes
from pipeline.materials.material import Material
from pipeline.model.calibration import UNCALIBRATED, Calibration
from pipeline.model.delta import Delta
from pipeline.model.encoding import Encoding
from pipeline.model.lobes import Mixture
from pipeline.quality import at_points, plots
from pipeline.quality.albedo import directional_albedo
from pipeline.quality.assessment import SHORT, Assessment, Effort
from pipeline.quality.calibrating import fit_calibration
from pipeline.quality.metrics import Metrics
from pipeline.quality.pair import Pair
from pipeline.quality.sphere import shade_sphere, sphere_metrics

LAMBERTIAN = Rung("none", 1, 1, effort=0.05)
RUNGS = (
    Rung("few", 4, 2, effort=0.375),
    Rung("few", 6, 2, effort=0.375),
    Rung("few", 8, 2, effort=0.5),
    Rung("features", 8, 2, effort=0.5),
    Rung("features", 12, 2, effort=0.75),
    Rung("features", 14, 3, effort=1.25),
    Rung("features", 16, 3, effort=1.25),
    Rung("features", 20, 3, effort=1.25),
    Rung("features", 24, 3, effort=1.25),
)
SATURATED_EXPOSURE = 3.0  # of a small network. A display magnifies the errors of a channel that is nearly zero.
INCIDENT_DEGREES = (0, 30, 60, 80)  # of the lobes that are plotted


class UniformKind(Kind):
    plot_name = "lobes"
    sizes = RUNGS
    diffuse_sizes = (LAMBERTIAN,)

    @staticmethod
    def takes(material: Material, config: TrainConfig) -> bool:
        return True

    def smooth_recipes(self, device: str) -> list[str]:
        material = self.material
        recipes = []
        on_a_gpu = ["cuda"]
        if material.uses_plugin("measured"):
            recipes += ["measured", "saturated"] if material.traits.gamut.is_wide else ["measured"]
            on_a_gpu.append("measured_cuda")
        recipes += self.noise_recipes()
        if material.description and material.description.get("type") == "hair":
            recipes.append("fibre")
        return for_device(device, recipes, *on_a_gpu)

    def small_settings(self, effort: float) -> dict[str, Any]:
        return {"sampling.exposure": SATURATED_EXPOSURE} if self.material.traits.gamut.is_wide else {}

    def calibration(self, pair: Pair) -> Calibration:
        traits = self.material.traits
        if traits.is_noisy or not traits.is_smooth:  # A noisy material's albedo is not known well enough.
            return UNCALIBRATED
        return fit_calibration(pair, self.config.goal.albedo_error)

    def analytic_lobes(self, encoding: Encoding, fit: Values) -> Mixture:
        traits = self.material.traits
        # The fit is a quieter witness than a noisy reference that has no sampling of its own.
        values = fit if traits.is_sparse else None
        return fit_lobes(self.material.surface, traits.support, traits.isotropic, values, self.config.lobes == "few")

    def delta_lobes(self, encoding: Encoding) -> Delta | None:
        return fit_delta(self.material)

    def assess(self, pair: Pair, effort: Effort = SHORT) -> Assessment:
        metrics, albedo = at_points.score_point(pair)
        return self.judged(metrics, albedo, shade_sphere(pair, *effort))

    def screen(self, pair: Pair) -> Metrics:
        albedo = directional_albedo(pair, at_points.ALBEDO_SAMPLES)
        return at_points.with_albedo(sphere_metrics(pair), albedo)

    def plot(self, pair: Pair, metrics: Metrics) -> plots.Plot:
        return plots.Plot(plots.lobe_slices(pair, pair.views(), INCIDENT_DEGREES))
