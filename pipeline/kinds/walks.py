"""A reference that only scatters rays, and has no value to train on.

Its rays are samples of f·cos, so the network can learn that density by noise-contrastive estimation (Gutmann and
Hyvärinen 2010): it learns to tell the rays from decoys, which are directions drawn from a known density q. The best
guess that a direction is a ray is p / (p + q), where p is f·cos. `training_engines/losses.py` has that loss.
"""

import drjit as dr
import mitsuba as mi

from pipeline.config import TrainConfig
from pipeline.errors import PipelineError
from pipeline.kinds.uniform import UniformKind
from pipeline.materials.material import Material
from pipeline.model.layout import RowKind
from pipeline.references.probing import peak
from pipeline.sampling.all_directions import AllDirections
from pipeline.sampling.dataset import Samples
from pipeline.sampling.directions import incident_direction


class Walks(AllDirections):
    """Each lane gives two rows for one wi: where the ray went, and a decoy. The network's output is divided by q."""

    rows_per_lane = 2

    def require_suitable(self, config: TrainConfig) -> None:
        if config.loss != "contrastive" and self.material.traits.is_smooth:
            raise PipelineError(
                f"loss={config.loss} needs values, and {self.material.name} only scatters rays. Leave it out, or give "
                "the reference an estimate method."
            )

    def draw_rows(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> list[Samples]:
        support = self.material.traits.support
        wi = incident_direction(sampler, support)
        ray = self.material.surface.using(sampler).drawn(wi, sampler.next_1d(), sampler.next_2d())
        counts = ray.is_valid & ~ray.is_delta
        wo = dr.select(counts, dr.normalize(ray.sample.wo), wi)
        decoy = peak.draw(wi, sampler.next_1d(), sampler.next_2d(), support.transmits)

        def row(wo: "mi.Vector3f", target: "mi.Color3f", counts: "mi.Bool", kind: float) -> Samples:
            q = peak.density(wi, wo, support.transmits)
            counts = counts & (q > 0)
            return Samples(wi, wo, dr.select(counts, target, 0), counts, factor=1 / q, kind=kind)

        return [row(wo, ray.weight, counts, RowKind.USUAL), row(decoy.wo, mi.Color3f(0), mi.Bool(True), RowKind.DECOY)]


class WalksKind(UniformKind):
    dataset_type = Walks

    @staticmethod
    def takes(material: Material, config: TrainConfig) -> bool:
        return not material.surface.reference.can_estimate

    def noise_recipes(self) -> list[str]:
        return ["noisy", "walks"]
