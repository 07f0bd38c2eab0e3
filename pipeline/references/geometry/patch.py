"""A patch of real geometry as a reference. It is path-traced, so it is noisy.

Its value at (wi, wo, uv) is the radiance that leaves along wi through the point (u, v, 0), under a distant lamp at wo
whose irradiance is 1 on a plane that faces it. For a flat patch, that is f·cos. x lies along u, and y along v.
"""

import copy
import dataclasses
import math
from dataclasses import dataclass

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline import spherical
from pipeline.frameworks.host import new_sampler, on_host
from pipeline.model.encoding import Support
from pipeline.references.base import Facts, Proposal, Reference
from pipeline.references.geometry.periodic import PeriodicScene
from pipeline.references.geometry.tile import Tile
from pipeline.references.simulators.lane_sampler import LaneSampler

RESOLUTION = 256
MAX_BOUNCES = 64
ROULETTE_WEIGHT = 0.25  # A path that has grown darker than this ends at random, and is brightened if it goes on.
# No path can aim a mirror at the lamp. So for paths that leave by a delta lobe, the lamp is a disc of this angle.
LAMP_COSINE = math.cos(math.radians(6))
SUPPORT_PATHS = 2**14
NOTABLE_ALBEDO = 1e-3  # Less than this is light that leaks through the seams between tiles.


@dataclass
class _Path:
    """The state of a path from the viewer.

    Attributes:
        value: The light that has reached it from the lamp so far.
        is_straight: It has not been turned yet.
        is_after_delta: Its last turn was by a delta lobe.
    """

    sampler: LaneSampler
    ray: "mi.Ray3f"
    weight: "mi.Color3f"
    value: "mi.Color3f"
    bounces: "mi.UInt32"
    is_straight: "mi.Bool"
    is_after_delta: "mi.Bool"
    is_alive: "mi.Bool"


class Patch(Reference):
    """The light of a tile that repeats without end."""

    is_builtin = True

    def __init__(self, tile: Tile, name: str, digest: str | None) -> None:
        self.tile = tile
        self.geometry = PeriodicScene(tile, name)
        self.digest = digest
        self.facts = Facts(
            is_noisy=True,
            is_textured=True,
            resolution=RESOLUTION,
            support=self._measure_support(),
            isotropic=False,
            mirror_symmetric=False,
            same_both_sides=False,
            reciprocal=False,
        )

    def _measure_support(self) -> Support:
        rng = np.random.default_rng(0)
        wi = spherical.uniform_sphere(rng, SUPPORT_PATHS)

        def scatter(wi: "mi.Vector3f", uv: "mi.Point2f") -> tuple["mi.Float", "mi.Float"]:
            path = self._follow(wi, uv, new_sampler(0, SUPPORT_PATHS))
            return path.ray.d.z, dr.select(path.is_straight, 0, dr.max(path.weight))

        height, weight = on_host(scatter, wi, rng.random((SUPPORT_PATHS, 2)))
        is_front = wi[:, 2] > 0
        crosses = wi[:, 2] * height < 0
        quadrants = (is_front & ~crosses, ~is_front & ~crosses, is_front & crosses, ~is_front & crosses)
        albedos = [2 * float(np.mean(weight * quadrant)) for quadrant in quadrants]
        return Support(*(albedo > min(NOTABLE_ALBEDO, max(albedos) / 10) for albedo in albedos))

    # Following a path.

    def _from_lamp(self, hit: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool") -> "mi.Color3f":
        value = hit.bsdf().eval(mi.BSDFContext(), hit, hit.to_local(wo), active)
        is_lit = active & (dr.max(value) > 0)
        return dr.select(self.geometry.escapes(hit.spawn_ray(wo), is_lit), value, 0)

    def _bounce(self, path: _Path, wo: "mi.Vector3f | None") -> _Path:
        sampler = copy.copy(path.sampler)
        hit, escapes = self.geometry.intersect(path.ray)
        is_hit = hit.is_valid()
        value = path.value if wo is None else path.value + path.weight * self._from_lamp(hit, wo, is_hit)

        sample, factor = hit.bsdf().sample(mi.BSDFContext(), hit, sampler.next_1d(), sampler.next_2d(), is_hit)
        direction = hit.to_world(sample.wo)
        # A shading normal may send a ray through a surface that only reflects.
        really_crosses = dr.dot(hit.n, direction) * dr.dot(hit.n, path.ray.d) > 0
        weight = dr.select(really_crosses == (hit.wi.z * sample.wo.z < 0), path.weight * factor, 0)

        survival = dr.minimum(dr.max(weight) / ROULETTE_WEIGHT, 1)
        survives = (sampler.next_1d() < survival) & (path.bounces < MAX_BOUNCES)
        return _Path(
            sampler=sampler,
            ray=dr.select(is_hit, hit.spawn_ray(direction), path.ray),
            weight=dr.select(escapes, path.weight, dr.select(is_hit & survives, weight / survival, 0)),
            value=value,
            bounces=path.bounces + 1,
            is_straight=path.is_straight & (~is_hit | mi.has_flag(sample.sampled_type, mi.BSDFFlags.Null)),
            is_after_delta=dr.select(is_hit, mi.has_flag(sample.sampled_type, mi.BSDFFlags.Delta), path.is_after_delta),
            is_alive=is_hit & survives,
        )

    def _follow(
        self, wi: "mi.Vector3f", uv: "mi.Point2f", sampler: "mi.Sampler", wo: "mi.Vector3f | None" = None
    ) -> _Path:
        """Return the path as it leaves. With wo, each of its points is also connected to the lamp."""
        path = _Path(
            sampler=LaneSampler.seeded_by(*sampler.next_2d()),
            ray=self.geometry.ray_through(uv, wi),
            weight=mi.Color3f(1),
            value=mi.Color3f(0),
            bounces=mi.UInt32(0),
            is_straight=mi.Bool(True),
            is_after_delta=mi.Bool(False),
            is_alive=mi.Bool(True),
        )
        (path,) = dr.while_loop((path,), lambda path: path.is_alive, lambda path: (self._bounce(path, wo),))
        return path

    # The reference's interface.

    def estimate(self, si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", sampler: "mi.Sampler") -> "mi.Color3f":
        path = self._follow(si.wi, si.uv, sampler, wo)
        sees_lamp = path.is_after_delta & ~path.is_straight & (dr.dot(path.ray.d, wo) > LAMP_COSINE)
        return path.value + dr.select(sees_lamp, path.weight / (2 * math.pi * (1 - LAMP_COSINE)), 0)

    def propose(
        self, si: "mi.SurfaceInteraction3f", choice: "mi.Float", square: "mi.Point2f", sampler: "mi.Sampler"
    ) -> Proposal:
        """A ray that passes through a gap is a sample of the null lobe."""
        path = self._follow(si.wi, si.uv, sampler)
        flags = mi.BSDFFlags
        crosses = si.wi.z * path.ray.d.z < 0
        if_turned = dr.select(crosses, mi.UInt32(+flags.GlossyTransmission), mi.UInt32(+flags.GlossyReflection))

        sample = dr.zeros(mi.BSDFSample3f)
        sample.wo = dr.select(path.is_straight, -si.wi, path.ray.d)
        sample.pdf = dr.select(path.is_straight, 1, self.proposal_pdf(si, sample.wo))
        sample.eta = mi.Float(1)
        sample.sampled_type = dr.select(path.is_straight, mi.UInt32(+flags.Null), if_turned)
        return Proposal(sample, path.weight)

    def proposal_pdf(self, si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f") -> "mi.Float":
        return dr.abs(wo.z) * dr.inv_pi

    def lobe_flags(self) -> int:
        return super().lobe_flags() | +mi.BSDFFlags.Null

    def held_parameters(self) -> "mi.SceneParameters":
        return mi.traverse(self.geometry.scene)

    def fingerprint(self) -> str | None:
        return self.digest


class FlatMaps(Reference):
    """The best that maps can do for a patch: its surface as seen from straight above, with no shadow or bounce."""

    is_builtin = True

    def __init__(self, patch: Patch) -> None:
        self.patch = patch
        self.facts = dataclasses.replace(patch.facts, support=Support())

    def estimate(self, si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", sampler: "mi.Sampler") -> "mi.Color3f":
        geometry = self.patch.geometry
        hit, _ = geometry.intersect(geometry.ray_through(si.uv, mi.Vector3f(0, 0, 1)))
        hit.wi = hit.to_local(si.wi)
        return hit.bsdf().eval(mi.BSDFContext(), hit, hit.to_local(wo), hit.is_valid() & (si.wi.z > 0) & (wo.z > 0))
