"""The `neural` BSDF plugin."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.backends import arrays, traced
from pipeline.errors import PipelineError
from pipeline.files import PathLike
from pipeline.fitting.lobe_fit import fit_lobes
from pipeline.model.encoding import EXP_MAX, EXP_SHIFT
from pipeline.model.latents import Codes
from pipeline.model.model_file import Model, read_model
from pipeline.model.scatterer import Scatterer, components
from pipeline.references.surface import Surface
from pipeline.rendering import camera, energy
from pipeline.rendering.colour import lifted
from pipeline.rendering.points import is_scalar, points_for
from pipeline.runtime import llvm_problem

OPTIMISED = " (optimised)"
NEEDS_DIFFERENTIALS = 0x20000  # a BSDF flag that Mitsuba's Python bindings leave out


def read_renderable(path: PathLike) -> Model:
    model = read_model(path)
    if model.mixture is None:
        raise PipelineError(
            f"{path} was trained with experiment=slice, which covers one direction of wi and cannot be rendered. "
            "Train again without it."
        )
    return model


def _flags(model: Model) -> list[int]:
    """Of each of its components."""
    assert model.mixture
    flags, support = mi.BSDFFlags, model.encoding.support
    is_diffuse = all(lobe.kind == "cosine" for lobe in model.mixture.lobes)
    reflection = flags.DiffuseReflection if is_diffuse else flags.GlossyReflection
    transmission = flags.DiffuseTransmission if is_diffuse else flags.GlossyTransmission
    anisotropy, faces = 0 if model.encoding.is_isotropic else +flags.Anisotropic, model.delta and model.delta.faces
    kinds: dict[str, Any] = {
        "reflection": (+reflection | anisotropy, (support.reflects_front, support.reflects_back)),
        "transmission": (
            +transmission | anisotropy | +flags.NonSymmetric * (support.eta != 1),
            (support.transmits_front, support.transmits_back),
        ),
        "mirror": (+flags.DeltaReflection, faces),
        "refraction": (+flags.DeltaTransmission | +flags.NonSymmetric, faces),
        "null": (+flags.Null, faces),
    }
    present = (kinds[name] for name in components(model))
    return [kind | +flags.FrontSide * front | +flags.BackSide * back for kind, (front, back) in present]


def _with_opaque_lobes(model: Model) -> Model:
    def opaque(numbers: tuple[float, ...]) -> Any:
        return tuple(dr.opaque(mi.Float, x) for x in numbers)

    assert model.mixture
    lobes = (dataclasses.replace(x, alpha=opaque(x.alpha), weights=opaque(x.weights)) for x in model.mixture.lobes)
    return model.replace(mixture=dataclasses.replace(model.mixture, lobes=tuple(lobes)))


@functools.cache
def _plugin_class(variant: str) -> type:
    types = +mi.BSDFFlags.All  # which leaves out sides and the like

    class NeuralBSDF(mi.BSDF):  # each variant has its own mi.BSDF
        """A material that `pipeline.train` fitted (`neural`).

        filename (string): a model.safetensors, or the folder of a run.
        trainable (boolean, default false): makes the scene parameter `weights` differentiable, and a textured model's
            `latents`. Otherwise the weights are compiled into the kernel, which renders several times faster.
        shared (boolean, default false): reads the weights from memory, so that models of one shape share their code.
        level (number or "auto", the default), pixel_angle (number): a textured model's MIP level.
        member (string): of a collection; or a blend, as "name: 0.3, other: 0.7".
        A family takes each of its parameters as a number, a colour or a texture.
        """

        def __init__(self, props: "mi.Properties", model: Model | None = None) -> None:
            super().__init__(props)
            if not model and "filename" not in props:
                raise PipelineError(
                    'The neural BSDF needs a filename: {"type": "neural", "filename": "model.safetensors"}.'
                )
            self.path = Path(str(mi.file_resolver().resolve(props.get("filename", ""))))
            self.model = model or read_renderable(self.path)
            self.trainable, self.shared = (bool(props.get(key, False)) for key in ("trainable", "shared"))
            if self.trainable and "_ad_" not in variant:
                raise PipelineError(f"trainable needs a variant with _ad_ in its name, and this is {variant}.")
            self.points = points_for(self.model.encoding.latents, props, self.trainable)
            self.size = len(self.model.flat_weights())
            is_compiled_in = is_scalar() or not (self.trainable or self.shared)
            self.constants = self.model.flat_weights() if is_compiled_in else None
            assert self.model.mixture
            self.albedo = mi.Color3f(*self.model.mixture.albedo)
            if not is_scalar():
                self.weights = traced.resident(mi.Float(self.model.flat_weights()))
                dr.make_opaque(self.albedo)
            # Its numbers are data too where code is shared: a literal would set this material's apart.
            self.traced_model = _with_opaque_lobes(self.model) if self.shared and not is_scalar() else self.model
            varies = +mi.BSDFFlags.SpatiallyVarying * self.points.is_spatially_varying
            varies |= NEEDS_DIFFERENTIALS * self.points.needs_differentials
            self.m_components = [flags | varies for flags in _flags(self.model)]
            self.m_flags = functools.reduce(int.__or__, self.m_components, 0)

        def traverse(self, callback: "mi.TraversalCallback") -> None:
            if not is_scalar():
                flags = mi.ParamFlags.Differentiable if self.trainable else mi.ParamFlags.NonDifferentiable
                callback.put("weights", self.weights, flags)
                self.points.traverse(callback)

        def parameters_changed(self, keys: Any = None) -> None:
            self.points.parameters_changed()
            if is_scalar() or (keys and "weights" not in keys):
                return
            if len(self.weights) != self.size:
                raise PipelineError(f"weights must have {self.size} values, and it has {len(self.weights)}.")
            self.weights[:] = traced.resident(self.weights)
            if self.constants is not None:  # a frozen function's replays change the weights behind Python's back
                self.constants = None if dr.flag(dr.JitFlag.FreezingScope) else np.array(self.weights)
            if not self.model.encoding.latents and self.model.encoding.support.reflects:
                with dr.suspend_grad():
                    self.albedo = energy.reflected_albedo(self._scatter_smoothly, self.model.encoding.support)
                dr.make_opaque(self.albedo)

        def _scatter_smoothly(self, wi: "mi.Vector3f", choice: Any, square: Any) -> tuple["mi.Vector3f", "mi.Color3f"]:
            scatterer = Scatterer(self.model, traced.DRJIT, traced.run, wi, wanted=("reflection", "transmission"))
            wo, pdf, *_ = scatterer.sample(choice, square)
            return mi.Vector3f(*wo), self._value(scatterer, wo, pdf > 0) / dr.select(pdf > 0, pdf, 1)

        def _at(
            self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", active: Any, detached: bool = False
        ) -> Scatterer:
            """Sampling is `detached`: as in Mitsuba's own BSDFs under `prb`, gradients come through the value alone."""
            named = enumerate(zip(components(self.model), self.m_components, strict=True))
            wanted = [name for index, (name, flags) in named if ctx.is_enabled(mi.BSDFFlags(flags & types), index)]
            is_radiance = ctx.mode == mi.TransportMode.Radiance
            latents = self.points.at(si, active, is_from_eye=is_radiance)
            if is_scalar():
                return Scatterer(
                    self.model, arrays.SCALAR, arrays.run, np.array(si.wi, float), latents, wanted, is_radiance
                )
            latents = dr.detach(latents) if detached else latents
            return Scatterer(self.traced_model, traced.DRJIT, traced.run, si.wi, latents, wanted, is_radiance)

        def _value(self, scatterer: Scatterer, wo: Any, active: "mi.Bool") -> "mi.Color3f":
            if not scatterer.is_smooth:
                return mi.Color3f(0)
            (inputs, scale), graph = scatterer.arguments(wo), self.model.graph

            def network(inputs: list["mi.Float"], scale: "mi.Float") -> "mi.Color3f":
                if is_scalar():
                    y = map(float, arrays.run(graph, self.constants, inputs))  # type: ignore[arg-type]
                elif self.constants is not None and not dr.flag(dr.JitFlag.FreezingScope):  # a replay would keep them
                    y = traced.run(graph, self.constants, inputs)  # type: ignore[assignment]
                else:
                    y = traced.run_in_memory(graph, self.weights, inputs)  # type: ignore[assignment]
                return dr.exp(dr.minimum(mi.Color3f(*y) + EXP_SHIFT, EXP_MAX)) * scale

            if is_scalar():
                return network(inputs, float(scale)) if active and scale > 0 else mi.Color3f(0)
            active = (scale > 0) & active
            inputs, scale = [dr.select(active, x, 0) for x in inputs], dr.select(active, scale, 0)
            if self.trainable or dr.flag(dr.JitFlag.FreezingScope) or dr.grad_enabled(inputs):
                return dr.select(active, network(inputs, scale), 0)
            # A branch, so that a packet with no light to scatter skips the network.
            value = dr.if_stmt((inputs, scale), active, network, lambda *_: mi.Color3f(0), mode="symbolic")
            return dr.select(active, value, 0)

        def eval(
            self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool" = True
        ) -> Any:
            return lifted(self._value(self._at(ctx, si, active), _vector(wo), active), si)

        def pdf(
            self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool" = True
        ) -> "mi.Float":
            return dr.select(active, mi.Float(self._at(ctx, si, active, detached=True).pdf(_vector(wo))), 0.0)

        def eval_pdf(
            self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool" = True
        ) -> tuple[Any, "mi.Float"]:
            return self.eval(ctx, si, wo, active), self.pdf(ctx, si, wo, active)

        def sample(
            self,
            ctx: "mi.BSDFContext",
            si: "mi.SurfaceInteraction3f",
            sample1: "mi.Float",
            sample2: "mi.Point2f",
            active: "mi.Bool" = True,
        ) -> tuple["mi.BSDFSample3f", Any]:
            bs, scatterer = dr.zeros(mi.BSDFSample3f), self._at(ctx, si, active, detached=True)
            if not scatterer.wanted:
                return bs, lifted(mi.Color3f(0), si)
            choice, *square = _vector((sample1, *mi.Point2f(sample2)))
            drawn = scatterer.sample(choice, square)
            bs.wo, bs.pdf = mi.Vector3f(*map(mi.Float, drawn.wo)), dr.select(active, mi.Float(drawn.pdf), 0.0)
            bs.eta, bs.sampled_component = mi.Float(drawn.eta), mi.UInt32(drawn.component)
            for index, flags in enumerate(self.m_components):
                bs.sampled_type = dr.select(bs.sampled_component == index, flags & types, bs.sampled_type)

            is_drawn, is_delta = bs.pdf > 0, mi.Bool(drawn.is_delta)
            smooth = self._value(self._at(ctx, si, active), drawn.wo, is_drawn & mi.Bool(~drawn.is_delta))
            delta = mi.Color3f(*map(mi.Float, drawn.delta_weight))
            return bs, lifted(dr.select(is_drawn & is_delta, delta, smooth / dr.select(is_drawn, bs.pdf, 1.0)), si)

        def _delta_weight(self, scatterer: Scatterer, kind: str) -> "mi.Color3f":
            weights = (mi.Color3f(*map(mi.Float, lobe.weight)) for lobe in scatterer.deltas if lobe.kind == kind)
            return next(weights, mi.Color3f(0))

        def eval_null_transmission(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool" = True) -> Any:
            if "null" not in components(self.model):
                return lifted(mi.Color3f(0), si)
            return lifted(dr.select(active, self._delta_weight(self._at(mi.BSDFContext(), si, active), "null"), 0), si)

        def eval_diffuse_reflectance(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool" = True) -> Any:
            """The reflected albedo, which is what a denoiser wants."""
            scatterer = self._at(mi.BSDFContext(), si, active)
            smooth = mi.Color3f(*map(mi.Float, scatterer.albedo)) if self.model.encoding.latents else self.albedo
            return lifted(dr.select(active, smooth + self._delta_weight(scatterer, "mirror"), 0), si)

        def save(self, path: PathLike) -> None:
            """Write the weights and latents as they are now to an ordinary model file."""
            if not (mi.is_rgb and not is_scalar()):
                raise PipelineError(f"save needs an llvm_ or cuda_ RGB variant, and this is {variant}.")
            encoding, record = (
                dataclasses.replace(self.model.encoding, latents=self.points.current()),
                self.model.material,
            )
            material = {"name": f"{record['name'].removesuffix(OPTIMISED)}{OPTIMISED}", "fingerprint": None}
            material |= {"source": record["source"]} if "source" in record else {}
            model = self.model.with_weights(self.weights.numpy()).replace(encoding=encoding, material=material)
            if encoding.latents or not (encoding.support.front or encoding.support.back):
                return model.save(path)  # its lobes follow its latents
            model.replace(mixture=fit_lobes(Surface(self), encoding.support, encoding.is_isotropic)).save(path)
            return energy.warn_of_gain(energy.largest_albedo(self, encoding.support))

        def to_string(self) -> str:
            return f'NeuralBSDF[filename="{self.path}", layers={self.model.sizes}, trainable={self.trainable}]'

    return NeuralBSDF


def _vector(w: Any) -> Any:
    return np.array(w, float) if is_scalar() else mi.Vector3f(*w)


def save_with_new_lobes(model: Model, path: PathLike) -> None:
    """For a model whose weights have changed. It runs in the current variant."""
    props = mi.Properties()
    if isinstance(latents := model.encoding.latents, Codes):
        props["member"] = latents.names[0]
    _plugin_class(mi.variant())(props, model).save(path)


def register() -> None:
    """Make `{"type": "neural", "filename": ...}` load in the current variant. This does not import PyTorch.

    It also wraps `mi.render`, so that textured materials know the camera: see `pipeline.seen_from`.
    """
    variant = mi.variant()
    if not variant or mi.is_polarized:
        raise PipelineError(
            f"The neural BSDF cannot run in the variant {variant}: a model is RGB, and knows no polarization. "
            "Call mi.set_variant with an rgb, mono or spectral one, such as llvm_ad_rgb, before pipeline.register()."
        )
    if variant.startswith("llvm") and (problem := llvm_problem()):
        raise PipelineError(problem)
    camera.wrap_render()
    mi.register_bsdf("neural", _plugin_class(variant))
