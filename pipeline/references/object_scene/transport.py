"""The light that reaches the object, traced by Mitsuba. With it, a pixel is a weighted sum of the material's values.

That holds for the first bounce from the camera. Where a path meets the object again, it takes the best guess so far.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.frameworks.host import on_host, to_host, uploaded
from pipeline.references.object_scene.cameras import Cameras
from pipeline.references.object_scene.directions import STRATA, Guide, HashedNumbers, on_lattice
from pipeline.references.rows import Rows

CANDIDATES = 3  # points on emitters are drawn for one row, since many lie behind the surface or far from its lobe
MOST_BOUNCES = 32
SURE_BOUNCES = 2  # Russian roulette starts after these.
MOST_LANES = 2**19  # at a time

Shader = Callable[["mi.Vector3f", "mi.Vector3f", "mi.Point2f"], "mi.Color3f"]  # f·cos, of wi, wo and uv


class Guess(NamedTuple):
    """What the material is taken to be. `value` shades the later bounces, and `guide` only steers the samples."""

    value: Shader
    guide: Guide


class Arrival(NamedTuple):
    wo: "mi.Vector3f"
    light: "mi.Color3f"


class Paths(NamedTuple):
    """Two terms for each lane: one towards an emitter, and one along the guide. Directions are on the front side.

    A pixel is the mean over its lanes of the sum of `light` × f·cos.
    """

    wi: "mi.Vector3f"
    uv: "mi.Point2f"
    terms: list[Arrival]
    returns: "mi.Bool"  # The path has met the object again.

    def shaded(self, value: Shader, lanes: int) -> np.ndarray:
        """Return the radiance [pixels, 3] with a material, if each pixel has so many lanes."""
        total = sum(term.light * value(self.wi, term.wo, self.uv) for term in self.terms)
        dr.eval(total)
        return to_host(total, dr.width(total)).reshape(-1, lanes, 3).mean(axis=1)

    def as_rows(self, radiance: np.ndarray, is_textured: bool) -> Rows:
        """Return them as pixels with this radiance [N, 3]. Each run of 2 × STRATA terms is an estimate of its own."""
        count = dr.width(self.wi)

        def both(*arrays: "mi.Vector3f") -> np.ndarray:
            return np.stack([to_host(array, count) for array in arrays], axis=1).reshape(len(radiance), -1, 3)

        point = mi.Vector3f(self.uv.x, self.uv.y, 0)
        return Rows(
            wi=both(self.wi, self.wi),
            wo=both(*(term.wo for term in self.terms)),
            value=radiance,
            point=both(point, point) if is_textured else None,
            light=both(*(term.light for term in self.terms)) * (len(radiance) / count),
        )


def _balance(density: "mi.Float", other: "mi.Float") -> "mi.Float":
    """Return the weight of multiple importance sampling."""
    return dr.select(density > 0, density / (density + other), 0)


class KnownScene:
    """A scene of which all is known but one material.

    Args:
        stand_ins: The BSDFs that hold that material's place. They are never evaluated.
        max_depth: As Mitsuba's integrators have it, so -1 is no limit.
    """

    def __init__(self, scene: "mi.Scene", stand_ins: Sequence["mi.BSDF"], max_depth: int = -1) -> None:
        self.scene = scene
        self.cameras = Cameras(scene)
        self.stand_ins = stand_ins
        self.is_two_sided = any(mi.has_flag(bsdf.flags(), mi.BSDFFlags.BackSide) for bsdf in stand_ins)
        self.bounces = MOST_BOUNCES if max_depth < 0 else min(max_depth - 1, MOST_BOUNCES)

    def _is_object(self, si: "mi.SurfaceInteraction3f") -> "mi.Bool":
        bsdf = si.bsdf()
        matches = mi.Bool(False)
        for stand_in in self.stand_ins:
            matches |= bsdf == mi.BSDFPtr(stand_in)
        return si.is_valid() & matches

    def _turned(self, si: "mi.SurfaceInteraction3f", w: "mi.Vector3f") -> "mi.Vector3f":
        """Mirror a local direction, if the object is seen from behind and is the same there. This undoes itself."""
        return mi.Vector3f(w.x, w.y, dr.mulsign(w.z, si.wi.z)) if self.is_two_sided else w

    def _shows_material(self, si: "mi.SurfaceInteraction3f") -> "mi.Bool":
        return (
            self._is_object(si) & (self._turned(si, si.wi).z > 0) & (si.emitter(self.scene) == dr.zeros(mi.EmitterPtr))
        )

    def _follow(
        self, origin: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool"
    ) -> tuple["mi.SurfaceInteraction3f", "mi.Color3f", "mi.Float"]:
        """Return what a local direction hits, the light that is emitted there, and the emitters' density for it."""
        hit = self.scene.ray_intersect(origin.spawn_ray(origin.to_world(wo)), active)
        towards = mi.DirectionSample3f(self.scene, hit, origin)
        density = self.scene.pdf_emitter_direction(origin, towards, active)
        return hit, towards.emitter.eval(hit, active), density

    def _scattered(
        self, si: "mi.SurfaceInteraction3f", bounces: int, guess: Guess, key: "mi.UInt32", active: "mi.Bool"
    ) -> tuple["mi.Color3f", "mi.Bool"]:
        """Path-trace the light that a surface scatters to its viewer. Also tell whether the path met the object."""
        context = mi.BSDFContext()

        def bounce(
            si: "mi.SurfaceInteraction3f",
            throughput: "mi.Color3f",
            total: "mi.Color3f",
            depth: "mi.UInt32",
            has_met: "mi.Bool",
            active: "mi.Bool",
        ) -> tuple:
            numbers = HashedNumbers(key, depth)
            is_object = self._is_object(si) & active
            wi = self._turned(si, si.wi)

            def of_object(wo: "mi.Vector3f") -> tuple["mi.Color3f", "mi.Float"]:
                density = guess.guide.pdf(wi, wo)
                counts = is_object & (density > 0)
                value = dr.if_stmt((wi, wo, si.uv), counts, guess.value, lambda *_: mi.Color3f(0), mode="symbolic")
                return value, density

            # The light that comes straight from an emitter, and the way on.
            towards, light = self.scene.sample_emitter_direction(si, numbers.next_2d(), True, active)
            to_light = si.to_local(towards.d)
            square = numbers.next_2d()
            value, density, sample, weight = si.bsdf().eval_pdf_sample(
                context, si, to_light, numbers.next_1d(), square, active & ~is_object
            )
            value, density = dr.select(is_object, of_object(self._turned(si, to_light)), (value, density))
            share = dr.select(towards.delta, 1, _balance(towards.pdf, density))
            total += dr.select(active & (towards.pdf > 0), throughput * value * light * share, 0)

            guided = guess.guide.sample(wi, square)
            value, density = of_object(guided)
            throughput *= dr.select(is_object, dr.select(density > 0, value / density, 0), weight)
            wo = dr.select(is_object, self._turned(si, guided), sample.wo)
            density = dr.select(is_object, density, sample.pdf)
            is_delta = ~is_object & mi.has_flag(sample.sampled_type, mi.BSDFFlags.Delta)

            # The light that the way on meets.
            active &= dr.max(throughput) > 0
            hit, emitted, of_emitters = self._follow(si, wo, active)
            total += dr.select(active, throughput * emitted * dr.select(is_delta, 1, _balance(density, of_emitters)), 0)

            survival = dr.select(depth < SURE_BOUNCES, 1, dr.minimum(dr.max(throughput), 0.95))
            active &= hit.is_valid() & (depth + 1 < bounces) & (numbers.next_1d() < survival)
            return hit, throughput / survival, total, depth + 1, has_met | is_object, active

        start = (si, mi.Color3f(1), mi.Color3f(0), mi.UInt32(0), mi.Bool(False), active & si.is_valid() & (bounces > 0))
        _, _, total, _, has_met, _ = dr.while_loop(start, lambda *state: state[-1], bounce, mode="symbolic")
        return total, has_met

    def _towards_emitters(
        self,
        si: "mi.SurfaceInteraction3f",
        guide: Guide,
        squares: list["mi.Point2f"],
        choices: HashedNumbers,
        active: "mi.Bool",
    ) -> Arrival:
        """Choose one of some points on emitters, by how much light it promises (Talbot et al. 2005)."""
        wi = self._turned(si, si.wi)
        chosen = (mi.Point3f(0), mi.Vector3f(0, 0, 1), mi.Color3f(0))
        all_promise = mi.Float(0)
        for square in squares:
            towards, light = self.scene.sample_emitter_direction(si, square, False, active)
            wo = self._turned(si, si.to_local(towards.d))
            density = guide.pdf(wi, wo)
            light *= dr.select(towards.delta, 1, _balance(CANDIDATES * towards.pdf, density)) / CANDIDATES
            promise = dr.select(active & (towards.pdf > 0), dr.sum(abs(light)) * density, 0)
            all_promise += promise
            replaces = choices.next_1d() * all_promise < promise
            chosen = dr.select(replaces, (towards.p, wo, light / promise), chosen)

        point, wo, light = chosen
        is_lit = all_promise > 0
        is_lit &= ~self.scene.ray_test(si.spawn_ray_to(point), is_lit)
        return Arrival(wo, dr.select(is_lit, light * all_promise, 0))

    def trace(
        self, place: "mi.Vector3f", lane: "mi.UInt32", seed: "mi.UInt32", guess: Guess, active: "mi.Bool"
    ) -> Paths:
        """Trace the pixels at `place`. Each run of STRATA lanes must have one pixel, and covers its light evenly."""
        stratum = lane % STRATA
        shared = HashedNumbers(lane // STRATA, seed)
        own = HashedNumbers(lane, ~seed)

        # Odd factors shuffle the strata, so that a place on the film is not tied to a direction.
        point, weight = self.cameras.within(place, on_lattice(5 * stratum % STRATA, STRATA, shared.next_2d()))
        si = self.scene.ray_intersect(self.cameras.ray(point, own.next_2d(), active), active)
        active = active & self._shows_material(si)
        wi = self._turned(si, si.wi)

        shift = shared.next_2d()
        squares = [on_lattice(stratum + n * STRATA, CANDIDATES * STRATA, shift) for n in range(CANDIDATES)]
        direct = self._towards_emitters(si, guess.guide, squares, own, active)

        wo = guess.guide.sample(wi, on_lattice(stratum, STRATA, shared.next_2d()))
        density = guess.guide.pdf(wi, wo)
        goes_on = active & (density > 0)
        hit, emitted, of_emitters = self._follow(si, self._turned(si, wo), goes_on)
        scattered, returns = self._scattered(hit, self.bounces - 1, guess, own.key, goes_on)
        guided = Arrival(wo, (emitted * _balance(density, CANDIDATES * of_emitters) + scattered) / density)

        # A term without light still needs directions at which a network has a value.
        normal = mi.Vector3f(0, 0, 1)
        terms = []
        for term, counts in ((direct, active), (guided, goes_on)):
            counts = counts & dr.all(dr.isfinite(term.light))
            terms.append(Arrival(dr.select(counts, term.wo, normal), dr.select(counts, term.light * weight, 0)))
        return Paths(dr.select(active, wi, normal), dr.select(active, si.uv, 0), terms, returns)

    # For the work before and after training.

    def paths(self, places: np.ndarray, lanes: int, guess: Guess, seed: int = 0) -> Paths:
        """Trace so many lanes, a multiple of STRATA, for each of the pixels at places [N, 3]."""
        lane = dr.arange(mi.UInt32, len(places) * lanes)
        table = uploaded(mi.Float, places.astype(np.float32).ravel())
        place = dr.gather(mi.Vector3f, table, lane // dr.opaque(mi.UInt32, lanes))
        paths = self.trace(place, lane, dr.opaque(mi.UInt32, seed), guess, mi.Bool(True))
        dr.eval(paths.wi, paths.uv, paths.returns, *map(list, paths.terms))
        return paths

    def in_blocks(self, function: Callable[[np.ndarray], np.ndarray], places: np.ndarray, lanes: int = 1) -> np.ndarray:
        """Call a function on few enough of the places [N, 3] at a time, if it traces so many lanes for each."""
        size = MOST_LANES // lanes
        return np.concatenate([function(places[first : first + size]) for first in range(0, len(places), size)])

    def surface_at(self, places: np.ndarray) -> np.ndarray:
        """Return the object's uv [N, 2] at these points [N, 3] of the films. It is NaN where they do not show it."""

        def uv(place: "mi.Vector3f") -> "mi.Point2f":
            si = self.scene.ray_intersect(self.cameras.ray(place, mi.Point2f(0.5), mi.Bool(True)))
            return dr.select(self._shows_material(si), si.uv, dr.nan)

        return self.in_blocks(lambda block: on_host(uv, block), places)

    def radiance_at(self, places: np.ndarray, guess: Guess) -> np.ndarray:
        """Return one estimate [N, 3] of the radiance at these points [N, 3] of the films, whatever they show."""

        def radiance(place: "mi.Vector3f") -> "mi.Color3f":
            numbers = HashedNumbers(dr.arange(mi.UInt32, dr.width(place)), mi.UInt32(0))
            si = self.scene.ray_intersect(self.cameras.ray(place, numbers.next_2d(), mi.Bool(True)))
            scattered, _ = self._scattered(si, self.bounces, guess, numbers.key, mi.Bool(True))
            return si.emitter(self.scene).eval(si) + scattered

        return np.nan_to_num(self.in_blocks(lambda block: on_host(radiance, block), places), posinf=0)
