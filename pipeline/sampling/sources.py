"""The slice, a table, and the choice of a source."""

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.config import TrainConfig
from pipeline.errors import PipelineError
from pipeline.materials import spherical
from pipeline.materials.lobe_fit import Values, fit_lobes
from pipeline.materials.material import Material
from pipeline.materials.measurements import CELL_DEGREES, unmeasured_share
from pipeline.materials.readers.table import Rows
from pipeline.model.encoding import SLICE, Encoding
from pipeline.model.lobes import Mixture
from pipeline.sampling.source import Samples, Source
from pipeline.sampling.textured import Textured
from pipeline.sampling.varying import Varied
from pipeline.sampling.whole import Whole


class Slice(Source):
    """The minimal workload: wi is the normal, and wo is anywhere."""

    steps_per_launch = 100

    def encoding(self, inputs: str = "features") -> Encoding:
        return SLICE

    def draw(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> Samples:
        wi, wo = mi.Vector3f(0, 0, 1), mi.warp.square_to_uniform_sphere(sampler.next_2d())
        return Samples(wi, wo, *self.material.surface.target(wi, wo))

    def held_out(self, count: int, seed: int) -> Rows:
        wo = spherical.uniform_sphere(np.random.default_rng(seed), count)
        return self.known_at(np.tile(np.array([0, 0, 1], np.float32), (count, 1)), wo)

    def mixture(self, fit: Values) -> None:
        return None


class Table(Source):
    """Measurements. The rows that are held out are the same for every seed, so that runs compare."""

    def __init__(self, material: Material, rows: Rows, held_out: float) -> None:
        super().__init__(material)
        order = np.random.default_rng(0).permutation(len(rows.wi))
        count = min(max(round(held_out * len(order)), 1), len(order) - 1)
        self.kept_back, self.trained_on = rows.at(order[:count]), rows.at(order[count:])
        self.packed = mi.Float(
            np.pad(np.hstack(self.trained_on[:3]), ((0, 0), (0, 3))).ravel()
        )  # whole packets of four

    def draw(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> Samples:
        count, square = len(self.trained_on.wi), sampler.next_2d()  # one float has too few bits for a long table
        index = (mi.UInt32(square.x * 2**16) << 16 | mi.UInt32(square.y * 2**16)) % count
        row = list(dr.gather(mi.ArrayXf, self.packed, index, shape=(12, sampler.wavefront_size())))
        return Samples(mi.Vector3f(*row[:3]), mi.Vector3f(*row[3:6]), mi.Color3f(*row[6:9]), mi.Bool(True))

    def held_out(self, count: int, seed: int) -> Rows:
        return self.kept_back.at(np.arange(min(count, len(self.kept_back.wi))))

    def mixture(self, fit: Values) -> Mixture:
        return fit_lobes(self.material.surface, self.material.traits.support, self.material.traits.isotropic, fit)

    def caveat(self) -> str:
        gaps = unmeasured_share(self.trained_on, self.material.traits)
        return (
            f"The figures come from {len(self.kept_back.wi):,} rows that are held out, and hold only where the table "
            f"has rows. {gaps:.0%} of all pairs of directions have none in their {CELL_DEGREES}° cell: there the fit "
            "is a guess, and a lobe narrower than the rows' spacing cannot be known anywhere."
        )


def source_of(material: Material, config: TrainConfig) -> Source:
    if material.traits.textured or material.variety:
        if config.workload == "slice":
            raise PipelineError(
                "experiment=slice needs one uniform material. sampling.uv=[u,v] picks a texture's point."
            )
        return Varied(material, material.variety) if material.variety else Textured(material, config.texture)
    if material.table is None:
        return (Slice if config.workload == "slice" else Whole)(material)
    if config.workload == "slice":
        raise PipelineError("experiment=slice needs a material that can be asked at any direction, and not a table.")
    return Table(material, material.table, config.sampling.held_out)


def source_for(material: Material, encoding: Encoding | None) -> Source:
    """Where no config is at hand, a network's encoding says whether it is the slice's."""
    return source_of(material, TrainConfig(workload="slice" if encoding and encoding.output == "linear" else "full"))
