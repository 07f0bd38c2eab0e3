"""The `neural` BSDF plugin."""

import functools
from pathlib import Path
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.backends import traced
from pipeline.errors import PipelineError
from pipeline.files import PathLike
from pipeline.materials.lobe_fit import fit_lobes
from pipeline.materials.surface import Surface
from pipeline.model.features import Geometry
from pipeline.model.model_file import Model, read_model
from pipeline.rendering import energy
from pipeline.rendering.lobe_sampler import LobeSampler
from pipeline.runtime import VARIANTS, llvm_problem

OPTIMISED = " (optimised)"


def read_renderable(path: PathLike) -> Model:
    model = read_model(path)
    if model.mixture is None:
        raise PipelineError(
            f"{path} was trained with experiment=slice, which covers one direction of wi and cannot be rendered. "
            "Train again without it."
        )
    return model


def _components(model: Model) -> dict[bool, int]:
    """The flags of the reflecting (False) and the transmitting (True) component, for those that exist."""
    assert model.mixture
    flags, support = mi.BSDFFlags, model.encoding.support
    is_diffuse = all(lobe.kind == "cosine" for lobe in model.mixture.lobes)
    reflection = flags.DiffuseReflection if is_diffuse else flags.GlossyReflection
    transmission = flags.DiffuseTransmission if is_diffuse else flags.GlossyTransmission
    kinds = {
        False: (+reflection, support.reflects_front, support.reflects_back),
        True: (
            +transmission | +flags.NonSymmetric * (support.eta != 1),
            support.transmits_front,
            support.transmits_back,
        ),
    }
    anisotropy = 0 if model.encoding.is_isotropic else +flags.Anisotropic
    return {
        transmits: kind | +flags.FrontSide * front | +flags.BackSide * back | anisotropy
        for transmits, (kind, front, back) in kinds.items()
        if front or back
    }


@functools.cache
def _plugin_class(variant: str) -> type:
    class NeuralBSDF(mi.BSDF):  # each variant has its own mi.BSDF
        """A material that `pipeline.train` fitted (`neural`).

        filename (string): a model.safetensors, or the folder of a run.
        trainable (boolean, default false): makes the scene parameter `weights` differentiable. Otherwise the weights
            are compiled into the kernel, which renders several times faster.
        """

        def __init__(self, props: "mi.Properties", model: Model | None = None) -> None:
            super().__init__(props)
            if not model and "filename" not in props:
                raise PipelineError(
                    'The neural BSDF needs a filename: {"type": "neural", "filename": "model.safetensors"}.'
                )
            self.path = Path(str(mi.file_resolver().resolve(props.get("filename", ""))))
            self.model = model or read_renderable(self.path)
            self.trainable = bool(props.get("trainable", False))
            self.size = len(self.model.flat_weights())
            self.constants = None if self.trainable else self.model.flat_weights()  # to compile in
            self.weights = traced.resident(mi.Float(self.model.flat_weights()))
            assert self.model.mixture
            self.albedo = mi.Color3f(*self.model.mixture.albedo)
            dr.make_opaque(self.albedo)
            self.m_components = list(_components(self.model).values())
            self.m_flags = functools.reduce(int.__or__, self.m_components)

        def traverse(self, callback: "mi.TraversalCallback") -> None:
            callback.put(
                "weights",
                self.weights,
                mi.ParamFlags.Differentiable if self.trainable else mi.ParamFlags.NonDifferentiable,
            )

        def parameters_changed(self, keys: Any = None) -> None:
            if len(self.weights) != self.size:
                raise PipelineError(f"weights must have {self.size} values, and it has {len(self.weights)}.")
            self.weights[:] = traced.resident(self.weights)
            if self.constants is not None:  # a frozen function's replays change the weights behind Python's back
                self.constants = None if dr.flag(dr.JitFlag.FreezingScope) else np.array(self.weights)
            with dr.suspend_grad():
                self.albedo = energy.reflected_albedo(self._scatter, self.model.encoding.support)
            dr.make_opaque(self.albedo)

        def _scatter(self, wi: "mi.Vector3f", *numbers: Any) -> tuple["mi.Vector3f", "mi.Color3f"]:
            si = dr.zeros(mi.SurfaceInteraction3f)
            si.wi = wi
            bs, weight = self.sample(mi.BSDFContext(), si, *numbers)
            return bs.wo, weight

        def _sampler(self, ctx: "mi.BSDFContext") -> LobeSampler | None:
            enabled = {
                transmits: ctx.is_enabled(mi.BSDFFlags(flags & +mi.BSDFFlags.Smooth), index)
                for index, (transmits, flags) in enumerate(_components(self.model).items())
            }
            if not (self.model.mixture and any(enabled.values())):
                return None
            return LobeSampler(
                self.model.mixture, self.model.encoding.support, enabled.get(False, False), enabled.get(True, False)
            )

        def _network(self, inputs: list["mi.Float"], scale: "mi.Float") -> "mi.Color3f":
            if self.constants is not None and not dr.flag(dr.JitFlag.FreezingScope):  # a replay would keep them
                affine = traced.unrolled(self.constants.item)
                # A branch, so that a packet with no light to scatter skips the network.
                return dr.if_stmt(
                    (inputs, scale),
                    scale > 0,
                    lambda inputs, scale: traced.predict(affine, self.model.graph, inputs, scale),
                    lambda *_: mi.Color3f(0),
                    mode="symbolic",
                )
            affine = (traced.cooperative if variant.startswith("llvm") else traced.gathered)(self.weights)
            return traced.predict(affine, self.model.graph, inputs, scale)

        def eval(
            self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool" = True
        ) -> "mi.Color3f":
            if not (sampler := self._sampler(ctx)):
                return mi.Color3f(0)
            wo = mi.Vector3f(wo)
            inputs, scale = self.model.encoding.encode(traced.DRJIT, si.wi, wo)
            g = Geometry(traced.DRJIT, si.wi, wo, sampler.support.eta)
            if ctx.mode == mi.TransportMode.Importance:  # the fit includes the compression of refracted radiance
                scale *= dr.select(g.is_transmitted, g.eta * g.eta, 1)
            active = sampler.allows(g) & active
            return dr.select(
                active, self._network([dr.select(active, x, 0) for x in inputs], dr.select(active, scale, 0)), 0
            )

        def pdf(
            self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool" = True
        ) -> "mi.Float":
            sampler = self._sampler(ctx)
            return dr.select(active, sampler.pdf(si.wi, mi.Vector3f(wo)), 0) if sampler else mi.Float(0)

        def eval_pdf(
            self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool" = True
        ) -> tuple["mi.Color3f", "mi.Float"]:
            return self.eval(ctx, si, wo, active), self.pdf(ctx, si, wo, active)

        def sample(
            self,
            ctx: "mi.BSDFContext",
            si: "mi.SurfaceInteraction3f",
            sample1: "mi.Float",
            sample2: "mi.Point2f",
            active: "mi.Bool" = True,
        ) -> tuple["mi.BSDFSample3f", "mi.Color3f"]:
            bs = dr.zeros(mi.BSDFSample3f)
            if not (sampler := self._sampler(ctx)):
                return bs, mi.Color3f(0)
            bs.wo, is_valid = sampler.sample(si.wi, mi.Float(sample1), mi.Point2f(sample2))
            bs.pdf = self.pdf(ctx, si, bs.wo, is_valid & active)

            g = Geometry(traced.DRJIT, si.wi, bs.wo, sampler.support.eta)
            first, last = (mi.UInt32(self.m_components[index] & +mi.BSDFFlags.Smooth) for index in (0, -1))
            bs.eta = dr.select(g.is_transmitted, g.eta, 1)
            bs.sampled_type = dr.select(g.is_transmitted, last, first)
            bs.sampled_component = dr.select(g.is_transmitted, mi.UInt32(len(self.m_components) - 1), 0)
            return bs, self.eval(ctx, si, bs.wo, bs.pdf > 0) / dr.select(bs.pdf > 0, bs.pdf, 1)

        def eval_diffuse_reflectance(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool" = True) -> "mi.Color3f":
            """The reflected albedo under uniform light, which is what a denoiser wants."""
            return dr.select(active, self.albedo, 0)

        def save(self, path: PathLike) -> None:
            """Write the weights as they are now to an ordinary model file, with sampling lobes that suit them."""
            encoding = self.model.encoding
            mixture = fit_lobes(Surface(self), encoding.support, encoding.is_isotropic)
            record = self.model.material
            material = {"name": f"{record['name'].removesuffix(OPTIMISED)}{OPTIMISED}", "fingerprint": None}
            material |= {"source": record["source"]} if "source" in record else {}
            self.model.with_weights(self.weights.numpy()).replace(mixture=mixture, material=material).save(path)
            energy.warn_of_gain(energy.largest_albedo(self, encoding.support))

        def to_string(self) -> str:
            return f'NeuralBSDF[filename="{self.path}", layers={self.model.sizes}, trainable={self.trainable}]'

    return NeuralBSDF


def save_with_new_lobes(model: Model, path: PathLike) -> None:
    """For a model whose weights have changed. It runs in the current variant."""
    _plugin_class(mi.variant())(mi.Properties(), model).save(path)


def register() -> None:
    """Make `{"type": "neural", "filename": ...}` load in the current variant. This does not import PyTorch."""
    variant = mi.variant()
    if variant not in VARIANTS:
        raise PipelineError(
            f"The neural BSDF cannot run in the variant {variant}. Call mi.set_variant with one of "
            f"{', '.join(VARIANTS)} before pipeline.register()."
        )
    if variant.startswith("llvm") and (problem := llvm_problem()):
        raise PipelineError(problem)
    mi.register_bsdf("neural", _plugin_class(variant))
