"""Checks of what a user's BSDF or reference returns, so that a mistake is named where it is made."""

from typing import Any

import drjit as dr
import mitsuba as mi

from pipeline.errors import PipelineError, cause_of
from pipeline.references.plugins import is_ours

_VALUE = "f·cos as one mi.Color3f, with a lane for each pair of directions (from NumPy, the shape [3, N])"
# What each method of a BSDF must return.
RETURNS = {
    "eval": _VALUE,
    "pdf": "the density as one mi.Float, with a lane for each pair of directions",
    "sample": "a pair: an mi.BSDFSample3f, and its weight as an mi.Color3f",
}
# The same for a `Reference`.
REFERENCE_RETURNS = {"estimate": _VALUE, "scatter": "a pair: wo as an mi.Vector3f, and its weight as an mi.Color3f"}


def is_python(bsdf: "mi.BSDF") -> bool:
    """Tell whether the BSDF's class is written in Python."""
    return type(bsdf) is not mi.BSDF


def runs_python(bsdf: "mi.BSDF") -> bool:
    """Tell whether any part of the BSDF, such as a texture or a nested BSDF, is the user's own code."""
    parts = [part for part in (bsdf, *mi.traverse(bsdf).hierarchy) if not is_ours(part)]
    return any(is_python(part) if part is bsdf else type(part).__module__ != "mitsuba" for part in parts)


def wrong_return(method: str, value: object) -> PipelineError:
    """Return the error for a method that gave this value."""
    found = "None" if value is None else f"a {type(value).__name__}"
    if shape := getattr(value, "shape", None):
        found += f" of the shape {list(shape)}"
    owner = "BSDF" if method in RETURNS else "reference"
    expected = (RETURNS | REFERENCE_RETURNS)[method]
    return PipelineError(f"The {owner}'s {method} returned {found}. It must return {expected}.")


def checked(method: str, value: object, array_type: Any, lanes: int) -> Any:
    """Return what a method gave as an `array_type`, which has one lane or `lanes` of them."""
    if value is None:
        raise wrong_return(method, value)
    try:
        array = array_type(value)
        has_its_width = dr.width(array) in (1, lanes)
    except (TypeError, RuntimeError):
        raise wrong_return(method, value) from None
    if not has_its_width:
        raise wrong_return(method, value)
    return array


def nested_mistake(error: RuntimeError, label: str) -> PipelineError | None:
    """Explain an error that Mitsuba raised for a Python BSDF inside one of its own. Return None for any other."""
    if "pure virtual" in str(error):
        return PipelineError(
            f"{label}: a BSDF written in Python lacks a method ({cause_of(error)}). It needs eval, and inside "
            "another BSDF also sample and pdf."
        )
    if "bad_cast" in str(error):
        duties = "; ".join(f"{method} must return {value}" for method, value in RETURNS.items())
        return PipelineError(f"{label}: a BSDF written in Python returned the wrong type. Its {duties}.")
    return None
