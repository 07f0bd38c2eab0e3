"""A flat sample that is known by photographs. It is judged on those that are held out, and elsewhere by its maps."""

import math

from pipeline.config import TrainConfig
from pipeline.domains.photographs import PhotographsDomain
from pipeline.kinds.base import for_device
from pipeline.kinds.texture import TextureKind
from pipeline.materials.material import Material
from pipeline.quality.assessment import SHORT, Assessment, Effort
from pipeline.quality.at_points import DIRECTIONS
from pipeline.quality.held_out_photographs import Comparison, plot_directions
from pipeline.quality.metrics import Metrics, psnr_on
from pipeline.quality.pair import Pair
from pipeline.quality.plots import Plot
from pipeline.quality.verdict import POOR_NOISE, is_over, is_under, trails
from pipeline.references.photographed.sample import FlatSample
from pipeline.sampling.photographed import Photographed

POOR_UNSEEN_PSNR = 25.0
SHOWN_IF_NONE_HELD_OUT = 3


class PhotographsKind(TextureKind):
    domain: PhotographsDomain
    domain_type = PhotographsDomain
    dataset: Photographed
    dataset_type = Photographed
    plot_name = "directions"
    spare_psnr = math.inf  # It has no size=auto to suggest.
    sizes = ()
    lacks_pictures = "photographs, or a table with uv, cannot be rendered anew"
    render_note = "Photographs cannot be rendered, so the reference in these pictures is their plain maps."

    @staticmethod
    def takes(material: Material, config: TrainConfig) -> bool:
        return isinstance(material.surface.reference, FlatSample)

    def smooth_recipes(self, device: str) -> list[str]:
        return for_device(device, ["texture", "photographs"], "cuda", "texture_cuda", "photographs_cuda")

    def side_files(self) -> dict[str, bytes]:
        return {f"maps/{name}": content for name, content in self.domain.sample.maps.files().items()}

    def assess(self, pair: Pair, effort: Effort = SHORT) -> Assessment:
        sample = self.domain.sample
        photos = sample.held_out or sample.fitted[:: -(-len(sample.fitted) // SHOWN_IF_NONE_HELD_OUT)]
        comparison = Comparison.of(pair, self.dataset, photos)
        metrics = comparison.metrics.replace(held_out_photographs=len(sample.held_out), left_out=0.0)

        rows = self.dataset.held_out(DIRECTIONS // 2, seed=2)
        unseen = rows.at(~sample.seen.covers(rows.wi, rows.wo))
        if len(unseen.wi):
            metrics = metrics.replace(psnr_unseen=psnr_on(unseen, pair.fit_on(unseen)))
        return self.judged(metrics.replace(noise=self.check_render(pair, level=0).noise), preview=comparison.preview)

    def shortcomings(self, metrics: Metrics) -> list[str]:
        clauses = []
        rivals = {"its plain maps": metrics.psnr_of_plain_maps, "the nearest photograph": metrics.psnr_of_nearest}
        for rival, psnr in rivals.items():
            if trails(metrics.psnr, psnr):
                clauses.append(f"it is further from the photographs than {rival}")
        if is_under(metrics.psnr_unseen, POOR_UNSEEN_PSNR):
            clauses.append("it strays from its plain maps where nothing was seen")
        if is_over(metrics.noise, POOR_NOISE):
            clauses.append(f"it renders with {metrics.noise:.1f} times its plain maps' noise")
        return clauses

    def hint_beyond(self, default: TrainConfig) -> str:
        return f"Check the lamps' places, and that the pictures line up. {super().hint_beyond(default)}"

    def plot(self, pair: Pair, metrics: Metrics) -> Plot:
        return plot_directions(self.material.name, self.domain.sample)
