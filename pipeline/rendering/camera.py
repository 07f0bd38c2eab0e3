"""How the plugin learns how far apart the camera's samples are.

Mitsuba tells a BSDF nothing of the sensor, and its `path` integrator drops ray differentials. So there is one
mechanism: inside `with pipeline.seen_from(sensor, spp)`, the plugin knows the spacing. `pipeline.register()` wraps
`mi.render` so that every render enters that block by itself.
"""

import functools
import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import drjit as dr
import mitsuba as mi


class Spacing(NamedTuple):
    """At a distance t from the camera, neighbouring samples are `t * angle + distance` apart."""

    angle: "mi.Float"
    distance: "mi.Float"


# One for the process, and not for each thread: a scalar variant calls the plugin from Mitsuba's worker threads.
_spacing: Spacing | None = None


def current_spacing() -> Spacing | None:
    """Return the spacing of the render in progress, or None outside one."""
    return _spacing


def _spacing_of(sensor: "mi.Sensor", spp: int) -> Spacing | None:
    """Return the spacing of a perspective or orthographic sensor, or None for any other."""
    # Like Mitsuba's own ray differentials, the spacing shrinks as samples are added.
    samples_across = sensor.film().size()[0] * math.sqrt(spp or sensor.sampler().sample_count())
    # It is opaque, so that a change of the resolution or the sample count compiles no new kernel.
    step = dr.opaque(mi.Float, 2 / samples_across)
    parameters = mi.traverse(sensor)
    if "x_fov" in parameters:
        half_width = dr.tan(dr.deg2rad(dr.detach(parameters["x_fov"])) / 2)
        return Spacing(angle=half_width * step, distance=mi.Float(0))
    if sensor.class_name() == "OrthographicCamera":
        half_width = dr.norm(dr.detach(sensor.world_transform() @ mi.Vector3f(1, 0, 0)))
        return Spacing(angle=mi.Float(0), distance=half_width * step)
    return None


@contextmanager
def _using(spacing: Spacing | None) -> Iterator[None]:
    global _spacing
    before = _spacing
    _spacing = spacing
    try:
        yield
    finally:
        _spacing = before


def seen_from(sensor: "mi.Sensor", spp: int = 0) -> AbstractContextManager[None]:
    """Filter textured neural materials, inside the block, for this sensor at `spp` samples for each pixel.

    `mi.render` does this by itself. Use it when you call an integrator directly, or to filter all seeds alike:
    then give the number of samples in the final image. By default, `spp` is that of the sensor's sampler.

        with pipeline.seen_from(scene.sensors()[0], spp=64 * 4):
            image = sum(mi.render(scene, spp=4, seed=seed) for seed in range(64)) / 64
    """
    return _using(_spacing_of(sensor, spp))


def _spacing_of_render(sensor: "mi.Sensor", integrator: "mi.Integrator", spp: int, seed: Any) -> Spacing | None:
    """Return the spacing for one call of `mi.render`."""
    if isinstance(integrator, mi.AdjointIntegrator):  # its rays come from the lamps
        return None
    spacing = _spacing_of(sensor, spp)
    if spacing is None:
        return None
    # A further seed may be one of many passes that are averaged, so each is one level finer than the last. The
    # footprints of all passes then add up to 4/3 of the first, and their mean shrinks as that of one long render does.
    shrink = mi.Float(dr.exp2(-mi.Float(mi.UInt32(seed))))
    dr.make_opaque(shrink)
    return Spacing(spacing.angle * shrink, spacing.distance * shrink)


@functools.cache
def _spaced_integrator_class(variant: str) -> type:
    class SpacedIntegrator(mi.SamplingIntegrator):  # each variant has its own base class
        """Stands in for an integrator whose gradients are taken later, after `mi.render` has returned."""

        def __init__(self, inner: "mi.Integrator", spacing: Spacing | None) -> None:
            super().__init__(mi.Properties())
            for name in ("render", "render_forward", "render_backward"):
                setattr(self, name, _using(spacing)(getattr(inner, name)))

    return SpacedIntegrator


def _with_spacing(render: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(render)

    @functools.wraps(render)
    def spaced_render(*positional: Any, **keywords: Any) -> Any:
        call = signature.bind(*positional, **keywords)
        call.apply_defaults()
        given = call.arguments
        scene = given["scene"]
        sensor = given["sensor"]
        if not isinstance(scene, mi.Scene):  # Mitsuba will say what is wrong
            return render(*positional, **keywords)
        if isinstance(sensor, int) and -len(scene.sensors()) <= sensor < len(scene.sensors()):
            sensor = scene.sensors()[sensor]
        integrator = given["integrator"] or scene.integrator()
        if not (isinstance(sensor, mi.Sensor) and isinstance(integrator, mi.Integrator)):
            return render(*positional, **keywords)

        spacing = _spacing or _spacing_of_render(sensor, integrator, given["spp"], given["seed"])
        if given["params"] is not None:
            given["integrator"] = _spaced_integrator_class(mi.variant())(integrator, spacing)
        with _using(spacing):
            return render(**given)

    spaced_render.knows_spacing = True  # type: ignore[attr-defined]
    return spaced_render


def wrap_render() -> None:
    """Make `mi.render` enter `seen_from` for its own sensor. Calling this again changes nothing."""
    for module in (mi, mi.util):
        if not hasattr(module.render, "knows_spacing"):
            module.render = _with_spacing(module.render)
