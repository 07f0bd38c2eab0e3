"""A table of measurements. Its fit is scored on the rows that training has not seen.

Half of the held-out rows, up to 2,048, are for validation, and the final metrics come from the rest.
"""

from functools import cached_property

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.config import TrainConfig
from pipeline.domains.base import Domain
from pipeline.kinds.base import Kind, Lobes
from pipeline.lobe_fitting.lobe_fit import Values, fit_lobes
from pipeline.materials.material import Material
from pipeline.model.encoding import Encoding
from pipeline.quality import at_points, plots
from pipeline.quality.albedo import directional_albedo, energy_gain
from pipeline.quality.assessment import SHORT, Assessment, Effort
from pipeline.quality.metrics import Metrics, errors_on
from pipeline.quality.pair import Pair
from pipeline.quality.scattering import fit_alone
from pipeline.quality.verdict import POOR_ALBEDO_ERROR, is_over
from pipeline.references.rows import Rows
from pipeline.references.table import CELL_DEGREES, describe_table, unmeasured_fraction
from pipeline.sampling.dataset import Dataset, Samples


class Table(Dataset):
    """Measurements, split into training, validation and test rows. The split is the same for every seed."""

    MAX_VALIDATION_ROWS = 2048
    PACKED_WIDTH = 12  # the nine numbers of a row, padded to whole packets of four

    def __init__(self, material: Material, domain: Domain, held_out: float) -> None:
        """`held_out` is the fraction of the rows that validation and the test have between them."""
        super().__init__(material, domain)
        rows = material.surface.reference.measurements()
        assert rows
        self.rows = rows
        order = np.random.default_rng(0).permutation(len(rows.wi))
        held_out_count = min(max(round(held_out * len(order)), 1), len(order) - 1)
        self.held_out_count = held_out_count
        self.trained_on = rows.at(order[held_out_count:])

        # Validation decides when a run stops, so the final metrics must come from other rows.
        validation_count = min(held_out_count // 2, self.MAX_VALIDATION_ROWS)
        self.tested_on = rows.at(order[validation_count:held_out_count])
        self.validated_on = rows.at(order[:validation_count])
        if validation_count == 0:  # the only row that is held out goes to the test
            self.validated_on = self.trained_on

        columns = np.hstack([self.trained_on.wi, self.trained_on.wo, self.trained_on.value])
        padding = self.PACKED_WIDTH - columns.shape[1]
        self.packed = mi.Float(np.pad(columns, ((0, 0), (0, padding))).ravel())

    def draw(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> Samples:
        # One float has too few bits to index a long table, so two give 16 bits each.
        square = sampler.next_2d()
        bits = mi.UInt32(square.x * 2**16) << 16 | mi.UInt32(square.y * 2**16)
        index = bits % len(self.trained_on.wi)
        row = list(dr.gather(mi.ArrayXf, self.packed, index, shape=(self.PACKED_WIDTH, sampler.wavefront_size())))
        return Samples(
            wi=mi.Vector3f(*row[0:3]), wo=mi.Vector3f(*row[3:6]), value=mi.Color3f(*row[6:9]), is_known=mi.Bool(True)
        )

    def held_out(self, count: int, seed: int, level: int = 0, reach: float = 0.0) -> Rows:
        return self.tested_on.first(count)

    def validation_rows(self, count: int, seed: int) -> Rows:
        return self.validated_on.first(count)

    def known_rows(self, count: int) -> Rows:
        return self.rows

    def describe(self) -> str:
        return describe_table(self.rows, self.material.traits)

    def caveat(self) -> str:
        gaps = unmeasured_fraction(self.trained_on, self.material.traits)
        return (
            f"The metrics come from {len(self.tested_on.wi):,} test rows, and hold only where the table "
            f"has rows. {gaps:.0%} of all pairs of directions have none in their {CELL_DEGREES}° cell: there the fit "
            "is a guess, and a lobe narrower than the rows' spacing cannot be known anywhere."
        )


class TableKind(Kind):
    plot_name = "held_out"
    lacks_pictures = "a table cannot be rendered"

    @staticmethod
    def takes(material: Material, config: TrainConfig) -> bool:
        return material.surface.reference.measurements() is not None

    @cached_property
    def dataset(self) -> Table:
        return Table(self.material, self.domain, self.config.sampling.held_out)

    def fit_lobes(self, encoding: Encoding, fit: Values) -> Lobes:
        traits = self.material.traits
        are_few = self.config.lobes == "few"
        return Lobes(fit_lobes(self.material.surface, traits.support, traits.isotropic, fit, are_few))

    def assess(self, pair: Pair, effort: Effort = SHORT) -> Assessment:
        rows = self.dataset.tested_on
        # Between the rows, only physics can tell a wild guess.
        albedo = directional_albedo(pair, at_points.ALBEDO_SAMPLES, scatter=fit_alone)
        metrics = errors_on(rows, pair.fit_on(rows)).replace(
            held_out_rows=self.dataset.held_out_count,
            test_rows=len(rows.wi),
            energy_gain=energy_gain(albedo.fit),
            left_out=0.0,
        )
        return self.judged(metrics)

    def shortcomings(self, metrics: Metrics) -> list[str]:
        clauses = super().shortcomings(metrics)
        if is_over(metrics.energy_gain, POOR_ALBEDO_ERROR):
            clauses.append(f"the energy gain is over {POOR_ALBEDO_ERROR:.0%}")
        return clauses

    def hint_beyond(self, default: TrainConfig) -> str:
        return "A table may be too sparse or too noisy for this network: try a smaller one, or measure more rows."

    def plot(self, pair: Pair, metrics: Metrics) -> plots.Plot:
        return plots.Plot(plots.held_out_rows(pair, self.dataset.tested_on))
