"""Where the plugin gets each parameter of a model. There is one class for each role that a parameter can have."""

from abc import ABC, abstractmethod
from typing import ClassVar

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.errors import PipelineError, listed
from pipeline.model.latents import Latents
from pipeline.model.parameters import Parameter, Role
from pipeline.rendering import camera, footprint
from pipeline.rendering.modes import Mode
from pipeline.rendering.network import is_freezing


class Binding(ABC):
    """The source of one parameter's value, with the plugin's properties and scene parameters that belong to it."""

    is_spatially_varying = False
    needs_differentials = False

    def __init__(self, parameter: Parameter, latents: Latents, props: "mi.Properties", mode: Mode) -> None:
        self.parameter = parameter
        self.latents = latents
        self.mode = mode
        self.read_properties(props)

    @abstractmethod
    def at(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool", is_from_eye: bool) -> list["mi.Float"]:
        """Return the parameter's numbers at a hit."""

    def read_properties(self, props: "mi.Properties") -> None:
        return

    def traverse(self, callback: "mi.TraversalCallback") -> None:
        return

    def parameters_changed(self) -> None:
        return

    def written_into(self, latents: Latents) -> Latents:
        """Return the latents with whatever an optimizer has changed here, if a model file holds that."""
        return latents


class UvBinding(Binding):
    is_spatially_varying = True

    def at(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool", is_from_eye: bool) -> list["mi.Float"]:
        return [si.uv.x, si.uv.y]


class LevelBinding(Binding):
    """The MIP level: the property `level`, or by default that of the ray's footprint."""

    def read_properties(self, props: "mi.Properties") -> None:
        level = props.get("level", "auto")
        self.pixel_angle = float(props.get("pixel_angle", 0.0))
        self.min_level = float(props.get("min_level", 0.0))
        try:
            self.level = None if level == "auto" else float(level)
            if not 0 <= (self.level or 0) < np.inf:
                raise ValueError
        except (TypeError, ValueError):
            raise PipelineError(f"level={level} is not known. Use auto, or a number from 0, the finest.") from None
        self.needs_differentials = self.level is None

    def at(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool", is_from_eye: bool) -> list["mi.Float"]:
        if self.level is not None:
            return [max(self.level, self.min_level)]
        grid = self.latents.uv_grid
        if grid is None or not is_from_eye:  # the length of a ray from a lamp says nothing of a pixel's footprint
            return [self.min_level]
        spacing = camera.Spacing(self.pixel_angle, 0.0) if self.pixel_angle else camera.current_spacing()
        level = footprint.level_at(si, grid, spacing)
        if self.latents.bump_uv_size:
            level = footprint.level_for_bumps(si, level, self.latents.bump_uv_size)
        return [dr.maximum(level, self.min_level) if self.min_level else level]


class ValueBinding(Binding):
    """A number, a colour or a texture, from the property and the scene parameter of the parameter's name."""

    DRJIT_STRUCT: ClassVar = {"value": object}

    def read_properties(self, props: "mi.Properties") -> None:
        name = self.parameter.property_name
        self.is_colour = self.parameter.length == 3
        given = props.get(name, list(self.parameter.default))
        if isinstance(given, mi.Texture):
            self.is_spatially_varying = True
            self.value = given
            return
        if isinstance(given, str | bool) or (not self.is_colour and np.size(given) == 3 and np.ptp(given)):
            raise PipelineError(f"{name} must be a {'colour' if self.is_colour else 'number'} or a texture.")
        numbers = np.resize(np.array(given, float), self.parameter.length).tolist()
        self.value = mi.Color3f(*numbers) if self.is_colour else mi.Float(*numbers)
        self.parameters_changed()

    def at(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool", is_from_eye: bool) -> list["mi.Float"]:
        value = self.value
        if isinstance(value, mi.Texture):
            value = value.eval_3(si, active) if self.is_colour else value.eval_1(si, active)
        return list(value) if self.is_colour else [value]

    def traverse(self, callback: "mi.TraversalCallback") -> None:
        callback.put(self.parameter.property_name, self.value, mi.ParamFlags.Differentiable)

    def parameters_changed(self) -> None:
        if isinstance(self.value, mi.Texture):
            return
        dr.make_opaque(self.value)
        if not is_freezing():
            self.parameter.require(np.array(self.value).ravel())


def parse_blend(text: str) -> dict[str, float] | None:
    """Return the weights in a text such as "gold: 0.3, chalk: 0.7", or None if it has another form."""
    try:
        parts = (part.rsplit(":", 1) for part in text.split(","))
        return {name.strip(): float(weight) for name, weight in parts}
    except ValueError:
        return None


class CodeBinding(Binding):
    """The code of the member, or the blend, that the property `member` names. It is a scene parameter too."""

    DRJIT_STRUCT: ClassVar = {"code": object}

    def read_properties(self, props: "mi.Properties") -> None:
        names = self.parameter.named_values
        if "member" not in props:
            raise PipelineError(f"This model is {self.latents.description}. Name a member: {listed(list(names))}.")
        self.member = str(props["member"])
        blend = None if self.member in names else parse_blend(self.member)
        self.stored_code = self.parameter.value_of(blend or self.member)
        self.code = self.mode.store(self.stored_code)

    def at(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool", is_from_eye: bool) -> list["mi.Float"]:
        return self.mode.load(self.code, active)

    def traverse(self, callback: "mi.TraversalCallback") -> None:
        callback.put(self.parameter.property_name, self.code, mi.ParamFlags.Differentiable)

    def parameters_changed(self) -> None:
        parameter = self.parameter
        if len(self.code) != parameter.length:
            raise PipelineError(f"{parameter.name} must have {parameter.length} values, and it has {len(self.code)}.")
        dr.make_opaque(self.code)

    def written_into(self, latents: Latents) -> Latents:
        """A changed code replaces its member's. That of a blend becomes a new member, named by the blend's text."""
        code = np.array(self.code)
        if np.array_equal(code, self.stored_code):
            return latents
        return latents.with_member(self.member, code)


BINDINGS: dict[Role, type[Binding]] = {
    Role.UV: UvBinding,
    Role.FOOTPRINT: LevelBinding,
    Role.VALUE: ValueBinding,
    Role.CODE: CodeBinding,
}
