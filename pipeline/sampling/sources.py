"""Where samples come from: a whole material, the slice of one, or a table."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.config import TrainConfig
from pipeline.errors import PipelineError
from pipeline.materials import spherical
from pipeline.materials.inputs import choose_encoding
from pipeline.materials.lobe_fit import Values, fit_lobes
from pipeline.materials.material import Material
from pipeline.materials.measurements import CELL_DEGREES, unmeasured_share
from pipeline.materials.readers.table import Rows
from pipeline.materials.surface import on_host
from pipeline.model.encoding import SLICE, Encoding
from pipeline.model.lobes import Mixture
from pipeline.sampling import directions


class Samples(NamedTuple):
    wi: "mi.Vector3f"
    wo: "mi.Vector3f"
    value: "mi.Color3f"  # f·cos
    is_known: "mi.Bool"


class Source(ABC):
    steps_per_launch = 250  # on a CPU, at most

    def __init__(self, material: Material) -> None:
        self.material = material

    def encoding(self, inputs: str = "features") -> Encoding:
        return choose_encoding(self.material.traits, inputs)

    @abstractmethod
    def draw(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> Samples:
        """One sample for each of the sampler's lanes, traced into the kernel."""

    @abstractmethod
    def held_out(self, count: int, seed: int) -> Rows:
        """About `count` samples that training does not see."""

    @abstractmethod
    def mixture(self, fit: Values) -> Mixture | None:
        """The lobes to render the fit with, if it can be rendered."""

    def caveat(self) -> str | None:
        """What a fit of it cannot know."""
        return None

    def known_at(self, wi: np.ndarray, wo: np.ndarray) -> Rows:
        value, is_known = on_host(self.material.surface.target, wi, wo)
        return Rows(wi, wo, value).at(is_known)


class Whole(Source):
    """A material that can be asked at any pair of directions."""

    def draw(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> Samples:
        wi, wo = directions.training_pair(sampler, self.material, seed)
        return Samples(wi, wo, *self.material.surface.target(wi, wo))

    def held_out(self, count: int, seed: int) -> Rows:
        rng = np.random.default_rng(seed)
        wi, numbers = self.incident_directions(rng, count), rng.random((count, 3))
        own, is_valid = self.own_directions(wi, numbers)
        follows = np.arange(count) % 2 == 0
        wo = np.where(follows[:, None], own, self.cosine_directions(wi, numbers))
        return self.known_at(wi[is_valid | ~follows], wo[is_valid | ~follows])

    def mixture(self, fit: Values) -> Mixture:
        return fit_lobes(self.material.surface, self.material.traits.support, self.material.traits.isotropic)

    def sides(self) -> list[float]:
        """The sides of wi that are worth a look of their own."""
        traits = self.material.traits
        back = traits.support.back and not traits.same_both_sides
        return [side for side, present in ((1.0, traits.support.front), (-1.0, back)) if present]

    def incident_directions(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return spherical.on_side(spherical.cosine_hemisphere(rng.random((count, 2))), rng.choice(self.sides(), count))

    def cosine_directions(self, wi: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """Cosine-distributed on wi's side, or on both if the material transmits."""
        crossing = np.where(self.material.traits.support.transmits & (numbers[:, 2] < 0.5), -1, 1)
        return spherical.on_side(spherical.cosine_hemisphere(numbers), wi[:, 2] * crossing)

    def own_directions(self, wi: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The material's samples, and which of them are valid and not from a delta lobe."""
        wo, weight, is_delta, _ = on_host(self.material.surface.sample, wi, numbers[:, 2], numbers[:, :2])
        return wo, (weight > 0) & ~is_delta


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
        self.packed = mi.Float(np.pad(np.hstack(self.trained_on), ((0, 0), (0, 3))).ravel())  # whole packets of four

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
    if material.table is None:
        return (Slice if config.workload == "slice" else Whole)(material)
    if config.workload == "slice":
        raise PipelineError("experiment=slice needs a material that can be asked at any direction, and not a table.")
    return Table(material, material.table, config.sampling.held_out)


def source_for(material: Material, encoding: Encoding | None) -> Source:
    """Where no config is at hand, a network's encoding says whether it is the slice's."""
    return source_of(material, TrainConfig(workload="slice" if encoding and encoding.output == "linear" else "full"))
