"""An object in a known scene, whose material is known by photographs. It is judged on those that are held out."""

import math
from typing import ClassVar

from pipeline.config import TrainConfig
from pipeline.kinds.base import Kind, Lobes, Rung, for_device
from pipeline.kinds.texture import TextureKind
from pipeline.lobe_fitting.lobe_fit import Values, fit_lobes
from pipeline.materials.material import Material
from pipeline.model.encoding import Encoding
from pipeline.quality.albedo import directional_albedo, energy_gain
from pipeline.quality.assessment import SHORT, Assessment, Effort
from pipeline.quality.metrics import Metrics
from pipeline.quality.object_photographs import compare_photographs, plot_coverage
from pipeline.quality.pair import Pair
from pipeline.quality.plots import Plot
from pipeline.quality.scattering import fit_alone
from pipeline.quality.verdict import is_over, is_under, trails
from pipeline.references.object_scene.material import PhotographedObject
from pipeline.sampling.object_pixels import ObjectPixels

UNLIKE_PSNR = 25.0
POOR_ENERGY_GAIN = 0.2
ALBEDO_POINTS = 4
ALBEDO_SAMPLES = 512
SHOWN_IF_NONE_HELD_OUT = 2


class ObjectKind(Kind):
    """A uniform object."""

    dataset: ObjectPixels
    dataset_type = ObjectPixels
    steps_per_launch = {"cpu": 100, "cuda": 100}  # noqa: RUF012 - The later bounces get new weights in each launch.
    plot_name = "directions"
    spare_psnr = math.inf
    sizes: ClassVar[tuple[Rung, ...]] = ()
    lacks_pictures = "photographs cannot be rendered anew"
    render_note = "Photographs cannot be rendered anew, so the reference is the plain model."
    is_slow_to_sample = True

    @staticmethod
    def takes(material: Material, config: TrainConfig) -> bool:
        return isinstance(material.surface.reference, PhotographedObject)

    def smooth_recipes(self, device: str) -> list[str]:
        return for_device(device, ["object"], "object_cuda")

    def fit_lobes(self, encoding: Encoding, fit: Values) -> Lobes:
        """The lobes follow the network, which may be far from its plain model."""
        are_few = self.config.lobes == "few"
        return Lobes(fit_lobes(self.material.surface, encoding.support, encoding.is_isotropic, fit, are_few))

    def assess(self, pair: Pair, effort: Effort = SHORT) -> Assessment:
        recovered = self.dataset.object
        photos = recovered.held_out or recovered.fitted[:SHOWN_IF_NONE_HELD_OUT]
        comparison = compare_photographs(pair, recovered, photos)

        # Where nothing was seen, only physics can tell a wild guess.
        points = self.domain.test_points(ALBEDO_POINTS).values()
        albedos = [directional_albedo(pair.at(*point), ALBEDO_SAMPLES, scatter=fit_alone) for point in points]
        metrics = comparison.metrics.replace(
            held_out_photographs=len(recovered.held_out),
            energy_gain=max(energy_gain(albedo.fit) for albedo in albedos),
            left_out=0.0,
        )
        return self.judged(metrics, preview=comparison.preview)

    def shortcomings(self, metrics: Metrics) -> list[str]:
        clauses = []
        if trails(metrics.psnr, metrics.psnr_of_plain_maps):
            clauses.append("it is further from the photographs than its plain model")
        if is_under(metrics.psnr, UNLIKE_PSNR):
            clauses.append(f"its PSNR on the photographs is under {UNLIKE_PSNR:g} dB")
        if is_over(metrics.energy_gain, POOR_ENERGY_GAIN):
            clauses.append(f"the energy gain is over {POOR_ENERGY_GAIN:.0%}")
        return clauses

    def hint(self, metrics: Metrics) -> str:
        return "Check the scene's geometry, cameras and emitters against the photographs, or add photographs."

    def source_bytes(self) -> None:
        return None

    def plot(self, pair: Pair, metrics: Metrics) -> Plot:
        return plot_coverage(self.material.name, self.dataset.object.coverage)


class TexturedObjectKind(ObjectKind, TextureKind):
    """Its texels are baked from the plain model's map of colours."""

    @staticmethod
    def takes(material: Material, config: TrainConfig) -> bool:
        return ObjectKind.takes(material, config) and material.traits.textured

    def smooth_recipes(self, device: str) -> list[str]:
        return [*super().smooth_recipes(device), "object_texture"]

    def fit_lobes(self, encoding: Encoding, fit: Values) -> Lobes:
        return TextureKind.fit_lobes(self, encoding, fit)
