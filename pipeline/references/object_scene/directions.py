"""The numbers and the directions with which a pixel's light is traced."""

import drjit as dr
import mitsuba as mi

from pipeline.model.layout import PIXEL_ROWS

STRATA = PIXEL_ROWS // 4  # lanes give one estimate of a pixel: a lane has two rows, and a pixel two estimates
GOLDEN_FRACTION = (5**0.5 - 1) / 2
ROUNDS = 8  # of the hash
ALMOST_ONE = 1 - 2.0**-24
NARROW_ALPHA = 0.008  # One lobe is always at least this sharp, for a coat that a plain model has missed.
WIDEST_ALPHA = 0.9


class HashedNumbers:
    """Random numbers from 0 to 1. All lanes with the same key get the same ones."""

    def __init__(self, key: "mi.UInt32", seed: "mi.UInt32") -> None:
        self.key = mi.sample_tea_32(key, seed, ROUNDS)[0]
        self.drawn = 0

    def next_1d(self) -> "mi.Float":
        self.drawn += 1
        return mi.sample_tea_float32(self.key, mi.UInt32(self.drawn), ROUNDS)

    def next_2d(self) -> "mi.Point2f":
        return mi.Point2f(self.next_1d(), self.next_1d())


def on_lattice(index: "mi.UInt32", count: int, shift: "mi.Point2f") -> "mi.Point2f":
    """Return one of `count` points that cover the square evenly. With a random shift, each is uniform by itself."""
    point = mi.Point2f(mi.Float(index) / count, mi.Float(index) * GOLDEN_FRACTION) + shift
    return dr.minimum(point - dr.floor(point), ALMOST_ONE)


class Guide:
    """Draws wo for a material that is roughly known: from a cosine, and from three GGX lobes about its roughness."""

    def __init__(self, alpha: "mi.Float") -> None:
        narrow = dr.minimum(alpha / 3, NARROW_ALPHA)
        wide = dr.minimum(3 * alpha, WIDEST_ALPHA)
        self.alphas = [narrow, dr.sqrt(narrow * wide), wide]

    def sample(self, wi: "mi.Vector3f", square: "mi.Point2f") -> "mi.Vector3f":
        lobe = dr.floor(4 * square.x)
        square = mi.Point2f(4 * square.x - lobe, square.y)
        alpha = dr.select(lobe == 0, self.alphas[0], dr.select(lobe == 1, self.alphas[1], self.alphas[2]))
        normal, _ = mi.MicrofacetDistribution(mi.MicrofacetType.GGX, alpha, True).sample(wi, square)
        return dr.select(lobe == 3, mi.warp.square_to_cosine_hemisphere(square), mi.reflect(wi, normal))

    def pdf(self, wi: "mi.Vector3f", wo: "mi.Vector3f") -> "mi.Float":
        h = dr.normalize(wi + wo)
        total = wo.z * dr.inv_pi
        for alpha in self.alphas:
            total += mi.MicrofacetDistribution(mi.MicrofacetType.GGX, alpha, True).pdf(wi, h) / (4 * dr.dot(wi, h))
        return dr.select((wi.z > 0) & (wo.z > 0), total / 4, 0)
