"""How the plugin finds its latents: one class for each kind of model, with the scene parameters that it adds."""

import dataclasses
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.backends import arrays, traced, traced_latents
from pipeline.errors import PipelineError
from pipeline.model.latent_texture import LatentTexture
from pipeline.model.latents import Codes, Family, Latents
from pipeline.rendering import footprint


def is_scalar() -> bool:
    return not dr.is_jit_v(mi.Float)


class Uniform:
    is_spatially_varying = False
    memory: Any

    def __init__(self, latents: Any, props: "mi.Properties", trainable: bool) -> None:
        self.latents, self.memory = latents, None

    def point(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool") -> list["mi.Float"]:
        return []

    def at(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool") -> list["mi.Float"]:
        if not (point := self.point(si, active)):
            return []
        if is_scalar():
            return self.latents.at(arrays.SCALAR, np.array(point, float), arrays.fetching(self.latents))
        return traced_latents.latents_at(self.latents, point, self.memory, active)

    def traverse(self, callback: "mi.TraversalCallback") -> None:
        pass

    def parameters_changed(self) -> None:
        pass

    def current(self) -> Latents | None:
        """With what an optimizer has changed."""
        return self.latents


class OnTexture(Uniform):
    is_spatially_varying = True

    def __init__(self, latents: LatentTexture, props: "mi.Properties", trainable: bool) -> None:
        self.latents, self.trainable, level = latents, trainable, props.get("level", "auto")
        self.pixel_angle = float(props.get("pixel_angle", 0.0))
        try:
            self.level = None if level == "auto" else float(level)
            if not 0 <= (self.level or 0) < np.inf:
                raise ValueError
        except (TypeError, ValueError):
            raise PipelineError(f"level={level} is not known. Use auto, or a number from 0, the finest.") from None
        self.memory = None if is_scalar() else traced_latents.upload(latents, trainable)

    def point(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool") -> list["mi.Float"]:
        if self.level is not None:
            return [si.uv.x, si.uv.y, self.level]
        spacing = (self.pixel_angle, 0.0) if self.pixel_angle else footprint.sample_spacing()
        return [si.uv.x, si.uv.y, footprint.level_at(si, self.latents.grid, *spacing)]

    def at(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool") -> list["mi.Float"]:
        x, y, *others = super().at(si, active)
        if self.latents.normal == "bump":  # its slopes were baked on a unit square
            steps = dr.dot(si.dp_du, si.sh_frame.s), dr.dot(si.dp_dv, si.sh_frame.t)
            slopes = (part / dr.select(step != 0, step, 1) for part, step in zip((x, y), steps, strict=True))
            x, y, _ = dr.normalize(mi.Vector3f(*slopes, dr.sqrt(dr.maximum(1 - x * x - y * y, 1e-4))))
        return [x, y, *others]

    def traverse(self, callback: "mi.TraversalCallback") -> None:
        if self.trainable:
            callback.put("latents", self.memory, mi.ParamFlags.Differentiable)

    def parameters_changed(self) -> None:
        if self.trainable and len(self.memory) != self.latents.texels.size:
            raise PipelineError(f"latents must have {self.latents.texels.size} values, and it has {len(self.memory)}.")

    def current(self) -> Latents:
        if not self.trainable:
            return self.latents
        values = 255 * np.array(self.memory).reshape(self.latents.texels.shape)
        # A channel that has left its range gets a wider one.
        low = np.minimum(values.min(axis=0), 0)
        stretch = (np.maximum(values.max(axis=0), 255) - low) / 255
        scale, offset = self.latents.scale * stretch, self.latents.offset + low * self.latents.scale
        texels = np.rint((values - low) / stretch).astype(np.uint8)
        return dataclasses.replace(self.latents, texels=texels, scale=tuple(scale), offset=tuple(offset))


class InFamily(Uniform):
    def __init__(self, latents: Family, props: "mi.Properties", trainable: bool) -> None:
        self.latents, self.memory, self.values = latents, None, {}
        for entry in latents.ranges:
            name = self.name(entry.key)
            given = props.get(name, [entry.value_at(0.5, channel) for channel in range(len(entry.low))])
            if isinstance(given, str | bool) or (len(entry.low) == 1 and np.size(given) == 3 and np.ptp(given)):
                raise PipelineError(f"{name} must be a {'number' if len(entry.low) == 1 else 'colour'} or a texture.")
            if isinstance(given, mi.Texture):
                self.is_spatially_varying, self.values[name] = True, given
                continue
            numbers = np.resize(np.array(given, float), len(entry.low)).tolist()
            self.values[name] = mi.Float(*numbers) if len(numbers) == 1 else mi.Color3f(*numbers)
        self.parameters_changed()

    @staticmethod
    def name(key: str) -> str:
        """Mitsuba keeps the dot for its own paths."""
        return key.replace(".", "_")

    def point(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool") -> list["mi.Float"]:
        point: list[Any] = []
        for entry, value in zip(self.latents.ranges, self.values.values(), strict=True):
            if isinstance(value, mi.Texture):
                value = value.eval_1(si, active) if len(entry.low) == 1 else value.eval_3(si, active)
            point.extend([value] if len(entry.low) == 1 else value)
        return point

    def traverse(self, callback: "mi.TraversalCallback") -> None:
        for name, value in self.values.items():
            callback.put(name, value, mi.ParamFlags.Differentiable)

    def parameters_changed(self) -> None:
        for entry, value in zip(self.latents.ranges, self.values.values(), strict=True):
            if not isinstance(value, mi.Texture):
                dr.make_opaque(value)
                if not dr.flag(dr.JitFlag.FreezingScope):
                    entry.require(np.array(value).ravel())


class InCollection(Uniform):
    def __init__(self, latents: Codes, props: "mi.Properties", trainable: bool) -> None:
        self.latents, self.memory = latents, None
        if "member" not in props:
            raise PipelineError(f"This model is a collection. Name a member: {', '.join(latents.names)[:2000]}.")
        member = str(props["member"])
        try:
            parts = (part.rsplit(":", 1) for part in member.split(","))
            blend = {name.strip(): float(share) for name, share in parts} if member not in latents.names else None
        except ValueError:
            blend = None
        code = latents.code_of(blend or member)
        self.code = code if is_scalar() else traced.resident(mi.Float(code))

    def point(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool") -> list["mi.Float"]:
        if is_scalar():
            return list(self.code)
        return [dr.gather(mi.Float, self.code, index, active) for index in range(self.latents.count)]

    def traverse(self, callback: "mi.TraversalCallback") -> None:
        if not is_scalar():
            callback.put("code", self.code, mi.ParamFlags.Differentiable)

    def parameters_changed(self) -> None:
        if len(self.code) != self.latents.count:
            raise PipelineError(f"code must have {self.latents.count} values, and it has {len(self.code)}.")
        dr.make_opaque(self.code)


def points_for(latents: Latents | None, props: "mi.Properties", trainable: bool) -> Uniform:
    kinds = {"texture": OnTexture, "family": InFamily, "collection": InCollection}
    if not isinstance(latents, LatentTexture):
        props.get("level", 0)  # it is the same at every level
    return (kinds[latents.kind] if latents else Uniform)(latents, props, trainable)
