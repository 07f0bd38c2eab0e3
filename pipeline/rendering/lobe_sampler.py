"""Drawing directions from the fitted lobes, in Dr.Jit."""

from dataclasses import dataclass

import drjit as dr
import mitsuba as mi

from pipeline.backends.traced import DRJIT
from pipeline.model.encoding import Support
from pipeline.model.features import Geometry
from pipeline.model.lobes import KNOTS, Lobe, Mixture, knot_shares


def _visible_normal(wi: "mi.Vector3f", alpha: "mi.Vector2f", square: "mi.Point2f") -> "mi.Vector3f":
    """GGX's visible normals, as spherical caps (Dupuy and Benyoub 2023)."""
    stretch = mi.Vector3f(alpha.x, alpha.y, 1)
    view = dr.normalize(wi * stretch)
    z = (1 - square.y) * (1 + view.z) - view.z
    radius, (sin_phi, cos_phi) = dr.safe_sqrt(1 - z * z), dr.sincos(dr.two_pi * square.x)
    return dr.normalize((view + mi.Vector3f(radius * cos_phi, radius * sin_phi, z)) * stretch)


@dataclass
class LobeSampler:
    """The mixture, restricted to the kinds of scattering that a `BSDFContext` asks for."""

    mixture: Mixture
    support: Support
    reflects: bool
    transmits: bool

    def is_dielectric(self, lobe: Lobe) -> bool:
        return lobe.kind == "ggx" and lobe.transmits and self.support.eta != 1

    def weighted_lobes(self, g: Geometry) -> list[tuple[Lobe, "mi.Float"]]:
        shares = knot_shares(g)
        knots = range(0 if self.support.front else KNOTS, 2 * KNOTS if self.support.back else KNOTS)
        lobes = [
            lobe
            for lobe in self.mixture.lobes
            if self.is_dielectric(lobe) or (self.transmits if lobe.transmits else self.reflects)
        ]
        weights = [sum(shares[knot] * lobe.weights[knot] for knot in knots) for lobe in lobes]
        scale = dr.rcp(sum(weights) + 1e-20)
        return [(lobe, weight * scale) for lobe, weight in zip(lobes, weights, strict=True)]

    def allows(self, g: Geometry) -> "mi.Bool":
        return self.support.contains(g) & dr.select(g.is_transmitted, self.transmits, self.reflects)

    def pdf(self, wi: "mi.Vector3f", wo: "mi.Vector3f") -> "mi.Float":
        g = Geometry(DRJIT, wi, wo, self.support.eta)
        fresnel = None if self.reflects and self.transmits else 1.0
        density = sum(weight * lobe.density(g, fresnel) for lobe, weight in self.weighted_lobes(g))
        return dr.select(self.allows(g), density, 0)

    def sample(self, wi: "mi.Vector3f", choice: "mi.Float", square: "mi.Point2f") -> tuple["mi.Vector3f", "mi.Bool"]:
        """wo, and whether it left on the side that its lobe meant it to."""
        g = Geometry(DRJIT, wi, wi, self.support.eta)
        view = mi.Vector3f(*g.wi)

        # Pick a lobe, and stretch what is left of the random number back to [0, 1).
        alpha, rest, start = mi.Vector2f(1), mi.Float(0), mi.Float(0)
        is_cosine = crosses = mi.Bool(False)
        for lobe, weight in self.weighted_lobes(g):
            picked = choice >= start
            alpha = dr.select(picked, mi.Vector2f(*lobe.alpha), alpha)
            is_cosine, crosses = (
                dr.select(picked, lobe.kind == "cosine", is_cosine),
                dr.select(picked, lobe.transmits, crosses),
            )
            rest, start = dr.select(picked, (choice - start) / weight, rest), start + weight

        normal = mi.Normal3f(_visible_normal(view, alpha, square))
        wo = dr.select(is_cosine, mi.warp.square_to_cosine_hemisphere(square), mi.reflect(view, normal))
        is_mirrored = crosses
        if any(map(self.is_dielectric, self.mixture.lobes)):
            reflected, cos_t, _, eta_ti = mi.fresnel(dr.dot(view, normal), g.eta)
            threshold = reflected if self.reflects and self.transmits else float(self.reflects)
            refracts = crosses & ~is_cosine & (rest >= threshold) & (reflected < 1)
            wo = dr.select(refracts, mi.refract(view, normal, cos_t, eta_ti), wo)
            is_mirrored = crosses & is_cosine
            is_valid = dr.select(refracts, wo.z < 0, wo.z > 0)
        else:
            is_valid = wo.z > 0
        return mi.Vector3f(wo.x, wo.y, dr.select(is_mirrored, -wo.z, wo.z) * g.side), is_valid
