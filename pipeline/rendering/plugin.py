"""The `neural` BSDF plugin."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

import drjit as dr
import mitsuba as mi

from pipeline.errors import PipelineError
from pipeline.files import PathLike
from pipeline.model.model_file import Model, read_model
from pipeline.model.ops import Vector
from pipeline.model.parameters import Role
from pipeline.model.scatterer import SMOOTH, Scatterer, components
from pipeline.references.plugins import register_plugins
from pipeline.rendering import camera, energy
from pipeline.rendering.colour import lifted
from pipeline.rendering.flags import component_flags
from pipeline.rendering.modes import current_mode
from pipeline.rendering.network import TracedNetwork
from pipeline.rendering.points import PointBindings
from pipeline.rendering.saving import save_optimised
from pipeline.runtime import llvm_problem


def read_renderable(path: PathLike) -> Model:
    model = read_model(path)
    if model.mixture is None:
        raise PipelineError(
            f"{path} was trained with experiment=slice, which covers one direction of wi and cannot be rendered. "
            "Train again without it."
        )
    return model


def _colour(channels: Vector) -> "mi.Color3f":
    return mi.Color3f(*map(mi.Float, channels))


@functools.cache
def _plugin_class(variant: str) -> type:
    """Return the plugin's class for the variant that is set. Each variant has its own `mi.BSDF`."""
    mode = current_mode()
    lobe_types = +mi.BSDFFlags.All  # which leaves out sides and the like

    class NeuralPlugin(mi.BSDF):
        """A material that `pipeline.train` fitted (`neural`).

        filename (string): a model.safetensors, or the folder of a run.
        trainable (boolean, default false): makes the scene parameter `weights` differentiable, and a textured model's
            `latents`. Without it, a render is several times faster.
        shared (boolean, default false): reads the weights from memory, so that models of one shape share their code.
        level (number or "auto", the default), pixel_angle (number): a textured model's MIP level.
        min_level (number, default 0): the finest level that is read.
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
            if not model:
                self.model.warn_of_caveats(self.path)
            self.trainable = bool(props.get("trainable", False))
            self.shared = bool(props.get("shared", False))
            if self.trainable and "_ad_" not in variant:
                raise PipelineError(f"trainable needs a variant with _ad_ in its name, and this is {variant}.")
            self.points = PointBindings(self.model.encoding, props, self.trainable)
            self.y_against_v = self.model.encoding.y_against_v  # `MitsubaBsdf` reads these two.
            self.reverses_back = self.model.encoding.support.reversed_back
            self.network = mode.network(self.model, self.trainable, self.shared)
            self.size = self.model.graph.size

            # `dr.freeze` finds the arrays that a kernel reads among this object's own attributes.
            assert self.model.mixture
            self.weights: mi.Float = self.network.weights
            self.albedo = mi.Color3f(*self.model.mixture.albedo)
            dr.make_opaque(self.albedo)
            self.traced_model = mode.shareable(self.model) if self.shared else self.model

            points = self.points
            self.m_components = component_flags(self.model, points.is_spatially_varying, points.needs_differentials)
            self.m_flags = functools.reduce(int.__or__, self.m_components, 0)

        def traverse(self, callback: "mi.TraversalCallback") -> None:
            if mode.has_scene_parameters:
                flags = mi.ParamFlags.Differentiable if self.trainable else mi.ParamFlags.NonDifferentiable
                callback.put("weights", self.weights, flags)
                self.points.traverse(callback)

        def parameters_changed(self, keys: Sequence[str] | None = None) -> None:
            self.points.parameters_changed()
            if not isinstance(self.network, TracedNetwork) or (keys and "weights" not in keys):
                return
            self.network.weights_changed()
            encoding = self.model.encoding
            if not encoding.latents and encoding.support.reflects:  # a varying material's albedo comes from its head
                with dr.suspend_grad():
                    self.albedo = energy.reflected_albedo(self._scatter_smoothly, encoding.support)
                dr.make_opaque(self.albedo)

        def _scatter_smoothly(
            self, wi: "mi.Vector3f", choice: "mi.Float", square: "mi.Point2f"
        ) -> tuple["mi.Vector3f", "mi.Color3f"]:
            """Return the wo and the weight of a sample of a uniform material's smooth part."""
            scatterer = Scatterer(self.model, mode.ops, mode.run, wi, wanted=SMOOTH)
            drawn = scatterer.sample(choice, square)
            is_drawn = drawn.pdf > 0
            weight = self._value(scatterer, drawn.wo, is_drawn) / dr.select(is_drawn, drawn.pdf, 1)
            return mi.Vector3f(*drawn.wo), weight

        def _wanted(self, ctx: "mi.BSDFContext") -> list[str]:
            """Return the names of the components that the integrator asks for."""
            return [
                name
                for index, (name, flags) in enumerate(zip(components(self.model), self.m_components, strict=True))
                if ctx.is_enabled(mi.BSDFFlags(flags & lobe_types), index)
            ]

        def _at(self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", active: "mi.Bool") -> Scatterer:
            """Return the model at a hit.

            Mitsuba calls `eval_pdf` and `sample` apart, and a plugin in Python cannot join them. So each traces the
            hit's own work, from the same variables and outside any branch, and the compiler keeps one copy.
            """
            is_radiance = ctx.mode == mi.TransportMode.Radiance
            latents = self.points.at(si, active, is_from_eye=is_radiance)
            wi = mode.vector(si.wi)
            handedness = self.points.in_tile(si).handedness
            wanted = self._wanted(ctx)
            return Scatterer(self.traced_model, mode.ops, mode.run, wi, latents, wanted, is_radiance, handedness)

        def _for_sampling(self, scatterer: Scatterer) -> Scatterer:
            """Detach the latents: as in Mitsuba's own BSDFs under `prb`, gradients come through the value alone."""
            if not dr.grad_enabled(list(scatterer.latents)):
                return scatterer
            return scatterer.with_latents(dr.detach(list(scatterer.latents)))

        def _pdf(self, scatterer: Scatterer, wo: "mi.Vector3f", active: "mi.Bool") -> "mi.Float":
            return dr.select(active, mi.Float(self._for_sampling(scatterer).pdf(mode.vector(wo))), 0.0)

        def _value(self, scatterer: Scatterer, wo: Vector, active: "mi.Bool") -> "mi.Color3f":
            if not scatterer.is_smooth:
                return mi.Color3f(0)
            inputs, scale = scatterer.arguments(wo)
            return self.network.value(inputs, scale, scatterer.gains, active)

        def eval(
            self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool" = True
        ) -> "mi.Spectrum":
            return lifted(self._value(self._at(ctx, si, active), mode.vector(wo), active), si)

        def pdf(
            self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool" = True
        ) -> "mi.Float":
            return self._pdf(self._at(ctx, si, active), wo, active)

        def eval_pdf(
            self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool" = True
        ) -> tuple["mi.Spectrum", "mi.Float"]:
            scatterer = self._at(ctx, si, active)
            pdf = self._pdf(scatterer, wo, active)
            return lifted(self._value(scatterer, mode.vector(wo), active), si), pdf

        def sample(
            self,
            ctx: "mi.BSDFContext",
            si: "mi.SurfaceInteraction3f",
            sample1: "mi.Float",
            sample2: "mi.Point2f",
            active: "mi.Bool" = True,
        ) -> tuple["mi.BSDFSample3f", "mi.Spectrum"]:
            bs = dr.zeros(mi.BSDFSample3f)
            scatterer = self._at(ctx, si, active)
            if not scatterer.wanted:
                return bs, lifted(mi.Color3f(0), si)
            choice, *square = mode.vector((sample1, *mi.Point2f(sample2)))
            drawn = self._for_sampling(scatterer).sample(choice, square)

            bs.wo = mi.Vector3f(*map(mi.Float, drawn.wo))
            bs.pdf = dr.select(active, mi.Float(drawn.pdf), 0.0)
            bs.eta = mi.Float(drawn.eta)
            bs.sampled_component = mi.UInt32(drawn.component)
            for index, flags in enumerate(self.m_components):
                bs.sampled_type = dr.select(bs.sampled_component == index, flags & lobe_types, bs.sampled_type)

            # A smooth sample's weight is the value over the pdf. A delta lobe brings its own.
            is_drawn = bs.pdf > 0
            value = self._value(scatterer, drawn.wo, is_drawn & mi.Bool(~drawn.is_delta))
            weight = value * (1 / dr.select(is_drawn, bs.pdf, 1.0))
            if scatterer.model.delta:
                weight = dr.select(is_drawn & mi.Bool(drawn.is_delta), _colour(drawn.delta_weight), weight)
            return bs, lifted(weight, si)

        def eval_null_transmission(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool" = True) -> "mi.Spectrum":
            if "null" not in components(self.model):
                return lifted(mi.Color3f(0), si)
            weight = _colour(self._at(mi.BSDFContext(), si, active).delta_weight("null"))
            return lifted(dr.select(active, weight, 0), si)

        def eval_diffuse_reflectance(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool" = True) -> "mi.Spectrum":
            """Return the reflected albedo, which is what a denoiser wants."""
            scatterer = self._at(mi.BSDFContext(), si, active)
            smooth = _colour(scatterer.albedo) if self.model.encoding.latents else self.albedo
            return lifted(dr.select(active, smooth + _colour(scatterer.delta_weight("mirror")), 0), si)

        def save(self, path: PathLike) -> None:
            """Write the weights and latents as they are now to an ordinary model file."""
            if not (mi.is_rgb and mode.has_scene_parameters):
                raise PipelineError(f"save needs an llvm_ or cuda_ RGB variant, and this is {variant}.")
            encoding = dataclasses.replace(self.model.encoding, latents=self.points.current())
            model = self.model.with_weights(self.weights.numpy()).replace(encoding=encoding)
            save_optimised(self, model, self.model, path)

        def to_string(self) -> str:
            return f'NeuralBSDF[filename="{self.path}", layers={self.model.sizes}, trainable={self.trainable}]'

    return NeuralPlugin


def save_with_new_lobes(model: Model, before: Model, path: PathLike) -> None:
    """Write a model that has been trained on from `before`, with lobes that fit it. It runs in the current variant."""
    props = mi.Properties()
    for parameter in model.encoding.latents.parameters():
        if parameter.role is Role.CODE:  # the plugin needs a member, and any will do
            props["member"] = next(iter(parameter.named_values))
    save_optimised(_plugin_class(mi.variant())(props, model), model, before, path)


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
    register_plugins()
    mi.register_bsdf("neural", _plugin_class(variant))
