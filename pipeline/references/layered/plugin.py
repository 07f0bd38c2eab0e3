"""The Mitsuba BSDF `layered`.

`sample` follows one ray, and `eval` joins a walk from wi with a path from wo. Russian roulette ends dim and very long
walks without losing light. An approximate `pdf` is all that a path tracer's weights need.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

import drjit as dr
import mitsuba as mi

from pipeline.errors import PipelineError
from pipeline.references.layered.connection import Connection
from pipeline.references.layered.exits import MIRROR, SMOOTH_TRANSMISSION
from pipeline.references.layered.layer import Layer, bsdf_property
from pipeline.references.layered.stack import Interface, Stack, negated
from pipeline.references.layered.walk import Walk
from pipeline.references.simulators.lane_sampler import LaneSampler, handed_seed

MAX_LAYERS = 8
# The parts of the density that `pdf` gives: the top interface's own, the base's as if it were bare, and the cosine.
BASE_PDF_WEIGHT = 0.45
COSINE_PDF_WEIGHT = 0.45


def _components(interfaces: list["mi.BSDF"], scatters: bool) -> list[int]:
    """Return the kinds of lobe that a stack of these interfaces has, from its top one to its base."""
    flags = mi.BSDFFlags

    def has(bsdf: "mi.BSDF", lobes: int) -> bool:
        return bool(int(bsdf.flags()) & lobes)

    is_blurred = scatters or any(has(bsdf, +flags.Smooth) for bsdf in interfaces)
    transmits = has(interfaces[-1], +flags.Transmission)
    has_back = has(interfaces[-1], +flags.BackSide)
    is_present = {
        flags.GlossyReflection: is_blurred,
        flags.GlossyTransmission: is_blurred and transmits,
        flags.DeltaReflection: has(interfaces[0], MIRROR | SMOOTH_TRANSMISSION) or has(interfaces[-1], MIRROR),
        flags.DeltaTransmission: all(has(bsdf, SMOOTH_TRANSMISSION) for bsdf in interfaces),
    }
    shared = +flags.FrontSide
    if has_back:
        shared |= +flags.BackSide
    if transmits:
        shared |= +flags.NonSymmetric
    for bsdf in interfaces:
        shared |= int(bsdf.flags()) & (+flags.Anisotropic | +flags.SpatiallyVarying)
    return [+lobe | shared for lobe, present in is_present.items() if present]


@contextmanager
def _without_gradients() -> Iterator[None]:
    """Dr.Jit's own scope cannot decorate a method."""
    with dr.suspend_grad():
        yield


def _is_wanted(ctx: "mi.BSDFContext", wi: "mi.Vector3f", wo: "mi.Vector3f") -> "mi.Bool":
    """Tell whether the context asks for the smooth component that this pair of directions belongs to."""
    crosses = wi.z * wo.z < 0
    reflects = ctx.is_enabled(mi.BSDFFlags.GlossyReflection, 0)
    transmits = ctx.is_enabled(mi.BSDFFlags.GlossyTransmission, 1)
    return (crosses & transmits) | (negated(crosses) & reflects)


def plugin_class(variant: str) -> type:
    flags = mi.BSDFFlags

    class Layered(mi.BSDF):  # Each variant has its own mi.BSDF.
        """A coat over a slab over a base (`layered`). docs/simulations.md is its manual.

        coat (BSDF): Any that transmits, usually `dielectric` or `roughdielectric`.
        optical_depth (number, colour or texture; default 0): The slab's extinction times its thickness.
        albedo (number, colour or texture; default 0): The probability that a collision in the slab scatters.
        g (number or texture; default 0): The mean cosine of the slab's Henyey-Greenstein phase function.
        base (BSDF): Any, another `layered` included.

        `eval` and `sample` are unbiased random estimates. `pdf` is only an approximation of the density of `sample`,
        which is all that multiple importance sampling needs.
        """

        is_noisy = True

        def __init__(self, props: "mi.Properties") -> None:
            super().__init__(props)
            self.layer = Layer.read(props)
            self.base = bsdf_property(props, "base")
            if isinstance(self.layer.coat, Layered):
                raise PipelineError("layered: the coat is itself layered. Nest layers through the base instead.")

            # One walk goes through all nested layers.
            is_nested = isinstance(self.base, Layered)
            self.layers = [self.layer, *(self.base.layers if is_nested else [])]
            self.bottom = self.base.bottom if is_nested else self.base
            if len(self.layers) > MAX_LAYERS:
                raise PipelineError(f"layered: it is past the limit of {MAX_LAYERS} coats.")

            self.scatters = any(layer.scatters for layer in self.layers)
            self.m_components = _components([*(layer.coat for layer in self.layers), self.bottom], self.scatters)
            self.m_flags = functools.reduce(int.__or__, self.m_components)
            if any(texture.is_spatially_varying() for layer in self.layers for texture in layer.textures().values()):
                self.m_flags |= +flags.SpatiallyVarying

        def traverse(self, callback: "mi.TraversalCallback") -> None:
            for name, part in {"coat": self.layer.coat, **self.layer.textures(), "base": self.base}.items():
                callback.put(name, part, mi.ParamFlags.NonDifferentiable)

        def _stack(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool") -> Stack:
            bsdfs = [*(layer.coat for layer in self.layers), self.bottom]
            slabs = [layer.slab_at(si, active) for layer in self.layers]
            return Stack([Interface(bsdf, si) for bsdf in bsdfs], slabs, self.scatters)

        @_without_gradients()
        def eval(
            self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool" = True
        ) -> "mi.Spectrum":
            if not mi.has_flag(self.m_flags, flags.Smooth):
                return mi.UnpolarizedSpectrum(0)
            wo = mi.Vector3f(wo)
            stack = self._stack(si, active)
            transmits = mi.has_flag(self.m_flags, flags.Transmission)
            is_wanted = active & _is_wanted(ctx, si.wi, wo)

            # Mitsuba gives `eval` no random numbers, so they are made from the hit and the directions.
            sampler = LaneSampler.seeded_by(*si.wi, *wo, *si.p, handed_seed())
            light = Connection(stack, wo, is_above=True, sampler=sampler)
            is_lit = is_wanted & (wo.z > 0) & ((si.wi.z > 0) | transmits)
            value = Walk(stack, sampler, light=light).follow(si.wi, is_lit).value

            if transmits:
                light = Connection(stack, wo, is_above=False, sampler=sampler)
                value = value + Walk(stack, sampler, light=light).follow(si.wi, is_wanted & (wo.z < 0)).value
                if ctx.mode == mi.TransportMode.Radiance:
                    eta = dr.select(si.wi.z > 0, self._eta(stack), 1 / self._eta(stack))
                    value = dr.select(si.wi.z * wo.z < 0, value / (eta * eta), value)
            elif mi.has_flag(self.bottom.flags(), flags.BackSide):
                value = value + self.bottom.eval(ctx, si, wo, active & (si.wi.z < 0))
            return dr.select(dr.isfinite(value), value, 0)

        def _eta(self, stack: Stack) -> "mi.Float":
            """Return the index of refraction under the stack, over that above it."""
            eta = mi.Float(1)
            for interface in stack.interfaces:
                sample, _ = interface.sample(mi.Vector3f(0, 0, -1), 0.999, mi.Point2f(0.5), +flags.Transmission)
                eta = eta * dr.select(sample.eta > 0, sample.eta, 1)
            return eta

        def pdf(
            self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool" = True
        ) -> "mi.Float":
            if not mi.has_flag(self.m_flags, flags.Smooth):
                return mi.Float(0)
            wo = mi.Vector3f(wo)
            is_above = (si.wi.z > 0) & (wo.z > 0)
            density = self.layer.coat.pdf(ctx, si, wo, active & is_above)
            density = dr.select(is_above, density, 0) + BASE_PDF_WEIGHT * self.bottom.pdf(ctx, si, wo, active)
            density += COSINE_PDF_WEIGHT * dr.abs(wo.z) * dr.inv_pi
            has_a_back = mi.has_flag(self.m_flags, flags.BackSide)
            return dr.select(active & (is_above | has_a_back), density, 0)

        @_without_gradients()
        def sample(
            self,
            ctx: "mi.BSDFContext",
            si: "mi.SurfaceInteraction3f",
            sample1: "mi.Float",
            sample2: "mi.Point2f",
            active: "mi.Bool" = True,
        ) -> tuple["mi.BSDFSample3f", "mi.Spectrum"]:
            numbers = mi.Vector3f(sample1, *mi.Point2f(sample2))
            sampler = LaneSampler.seeded_by(*numbers, *si.wi, handed_seed())
            ray = Walk(self._stack(si, active), sampler, first_numbers=numbers).follow(si.wi, active)

            # Find which of its components the walk has turned out to be.
            sample = dr.zeros(mi.BSDFSample3f)
            crosses = si.wi.z * ray.direction.z < 0
            is_valid = mi.Bool(False)
            for index, component in enumerate(self.m_components):
                lobe = component & +flags.All
                is_this = (ray.is_delta == bool(lobe & +flags.Delta)) & (crosses == bool(lobe & +flags.Transmission))
                sample.sampled_component = dr.select(is_this, mi.UInt32(index), sample.sampled_component)
                sample.sampled_type = dr.select(is_this, mi.UInt32(lobe), sample.sampled_type)
                is_valid |= is_this & ctx.is_enabled(flags(lobe), index)
            is_valid &= (dr.max(ray.weight) > 0) & dr.all(dr.isfinite(ray.weight))

            sample.wo = ray.direction
            sample.eta = dr.select(crosses, ray.eta, 1.0)
            sample.pdf = dr.select(
                is_valid, dr.select(ray.is_delta, 1.0, self.pdf(ctx, si, ray.direction, active)), 0.0
            )
            compression = sample.eta * sample.eta if ctx.mode == mi.TransportMode.Radiance else 1
            return sample, dr.select(is_valid, ray.weight / compression, 0)

        def eval_diffuse_reflectance(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool" = True) -> "mi.Spectrum":
            """Return a rough guess of its colour, for a denoiser: the base, as seen straight through the slabs."""
            colour = self.bottom.eval_diffuse_reflectance(si, active)
            for layer in reversed(self.layers):
                slab = layer.slab_at(si, active)
                colour = dr.lerp(slab.albedo, colour, dr.exp(-2 * slab.optical_depth))
            return colour

        def to_string(self) -> str:
            return f"Layered[coat={self.layer.coat}, base={self.base}]"

    return Layered
