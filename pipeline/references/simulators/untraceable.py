"""Rendering a user's BSDF that Dr.Jit cannot trace, such as one that calls NumPy.

A render records its BSDFs symbolically, with no values to read. It records every BSDF that is alive, in its scene or
not. So such a BSDF is *guarded*: it gives black where it cannot be recorded, and breaks no render that does not use it.
A scene that does use it is rendered in Dr.Jit's evaluated mode, which is slower, and where every array has values.
"""

import functools
import logging
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any

import drjit as dr
import mitsuba as mi

from pipeline.errors import cause_of

log = logging.getLogger(__name__)

SYMBOLIC_FLAGS = (dr.JitFlag.SymbolicCalls, dr.JitFlag.SymbolicLoops, dr.JitFlag.SymbolicConditionals)
RENDERS = ("render", "render_forward", "render_backward")  # the methods of an integrator that trace a scene

_guarded: "weakref.WeakSet[mi.BSDF]" = weakref.WeakSet()
# While this holds a list, the guards note their failures there, and do not warn of them.
_failures: ContextVar[list[str] | None] = ContextVar("failures", default=None)


@functools.cache  # so that it is said once
def _warn_of_black(name: str, cause: str) -> None:
    log.warning(f"Dr.Jit cannot trace {name} ({cause}). It is black here. Use mi.render for a scene that holds it.")


def black_where_untraceable(name: str, evaluate: Callable[[], "mi.Color3f"]) -> "mi.Color3f":
    """Return `evaluate()`, or black if that fails while it is recorded."""
    try:
        return evaluate()
    except Exception as error:  # the user's code
        if not dr.flag(dr.JitFlag.SymbolicScope):
            raise
        if (failures := _failures.get()) is None:
            _warn_of_black(name, cause_of(error))
        else:
            failures.append(name)
        return mi.Color3f(0)


def _noting_failures(failures: list[str]) -> ExitStack:
    stack = ExitStack()
    stack.callback(_failures.reset, _failures.set(failures))
    return stack


def _is_untraceable(bsdf: "mi.BSDF") -> bool:
    """Record a guarded BSDF as a render would, and tell whether its guard had to step in."""

    def scatter(si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f") -> "mi.Color3f":
        _, weight = bsdf.sample(mi.BSDFContext(), si, wo.z, mi.Point2f(wo.xy))
        return weight + bsdf.eval(mi.BSDFContext(), si, wo)

    si = dr.zeros(mi.SurfaceInteraction3f, 2)
    wo = dr.zeros(mi.Vector3f, 2)
    dr.make_opaque(si, wo)
    failures: list[str] = []
    with _noting_failures(failures), dr.scoped_set_flag(dr.JitFlag.SymbolicCalls, True):
        dr.switch(dr.arange(mi.UInt32, 2), [scatter, lambda si, wo: mi.Color3f(0)], si, wo)
    return bool(failures)


def needs_evaluated_mode(scene: object) -> bool:
    """Tell whether this is a scene that holds a guarded BSDF that cannot be traced."""
    if not (_guarded and isinstance(scene, mi.Scene) and dr.is_jit_v(mi.Float)):
        return False
    return any(_is_untraceable(part) for part in mi.traverse(scene).hierarchy if part in _guarded)


def _in_a_mode_that_works(render: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(render)
    def guarded_render(*positional: Any, **keywords: Any) -> Any:
        with _noting_failures([]) as stack:  # What fails from here on is not in the scene.
            if any(map(needs_evaluated_mode, (*positional, *keywords.values()))):
                for flag in SYMBOLIC_FLAGS:
                    stack.enter_context(dr.scoped_set_flag(flag, False))
            return render(*positional, **keywords)

    guarded_render.knows_guards = True  # type: ignore[attr-defined]
    return guarded_render


def _with_subclasses(base: type[object]) -> list[type[object]]:
    return [base, *(inner for subclass in base.__subclasses__() for inner in _with_subclasses(subclass))]


def watch(bsdf: "mi.BSDF") -> None:
    """Make `mi.render` and the integrators look for this guarded BSDF in their scene, and choose their mode to suit."""
    _guarded.add(bsdf)
    renders = [(mi, "render"), (mi.util, "render")]
    renders += [(owner, name) for owner in _with_subclasses(mi.Integrator) for name in RENDERS if name in vars(owner)]
    for owner, name in renders:
        if not hasattr(getattr(owner, name), "knows_guards"):
            setattr(owner, name, _in_a_mode_that_works(getattr(owner, name)))
