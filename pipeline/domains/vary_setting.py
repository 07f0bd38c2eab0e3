"""The setting `vary`: which parameters of a Mitsuba dictionary range freely, and between what."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.config import flatten
from pipeline.errors import PipelineError, did_you_mean
from pipeline.model.parameters import Range
from pipeline.readers.descriptions import dictionary
from pipeline.references.layered.layer import SLAB_LIMITS
from pipeline.references.plugins import OUR_PLUGINS
from pipeline.references.textured.roughness import ALPHAS, MIN_VARIED_ALPHA

POLISHED_ALPHA = MIN_VARIED_ALPHA / 2  # A range that starts above this is fitted well as it is.
MAX_NUMBERS = 32
# The endings of the names of parameters that are colours, and of those that are sampled logarithmically.
COLOURS = ("reflectance", "transmittance", "_color", "Color", "sigma_a")
ROUGHNESSES = ("alpha", "alpha_u", "alpha_v", "roughness")

KeyPath = tuple[str, ...]  # the keys that lead through nested dictionaries


@dataclass(frozen=True)
class VariedParameter:
    """One parameter of a family."""

    range: Range
    path: KeyPath
    place: slice  # of its one or three numbers, among a point's

    @property
    def floor(self) -> float | None:
        """The least value that is fitted, if it is a roughness whose range starts too low."""
        return MIN_VARIED_ALPHA if self.path[-1] in ALPHAS and self.starts_polished else None

    @property
    def starts_polished(self) -> bool:
        """Whether it is a roughness whose range starts at or near 0."""
        name = self.path[-1]
        low = min(self.range.low)
        alpha = low**2 if name == "roughness" else low
        return name in (*ALPHAS, "roughness") and alpha < POLISHED_ALPHA


def with_values(description: Mapping[str, Any], values: Mapping[KeyPath, Any]) -> dict[str, Any]:
    """Return a copy of the dictionary, with these parameters changed."""
    changed = dict(description)
    for (key, *inner_keys), value in values.items():
        changed[key] = with_values(changed[key], {tuple(inner_keys): value}) if inner_keys else value
    return changed


def as_property(numbers: np.ndarray) -> float | dict[str, Any]:
    """Return one number, or three, as Mitsuba takes them."""
    return float(numbers[0]) if len(numbers) == 1 else {"type": "rgb", "value": numbers.tolist()}


def _bsdfs(description: Mapping[str, Any], path: KeyPath = ()) -> dict[KeyPath, Mapping[str, Any]]:
    """Return the dictionary itself and every BSDF inside it."""
    found = {path: description}
    for key, value in description.items():
        if isinstance(value, Mapping) and value["type"] in (*dictionary.BSDF_PLUGINS, *OUR_PLUGINS):
            found |= _bsdfs(value, (*path, key))
    return found


def _may_have(bsdf: Mapping[str, Any], name: str) -> bool:
    """Tell whether a parameter that the dictionary leaves out could be this BSDF's."""
    if name in SLAB_LIMITS:
        return bsdf["type"] == "layered"
    return len(_bsdfs(bsdf)) == 1


def _path_of(description: Mapping[str, Any], key: str) -> KeyPath:
    """Return the whole path of a parameter. The user gives only as much of its end as tells it apart."""
    *parents, name = key.removesuffix(".value").split(".")
    bsdfs = _bsdfs(description)
    candidates = [path for path in bsdfs if list(path[len(path) - len(parents) :]) == parents]
    owners = [path for path in candidates if name in bsdfs[path]]
    if not owners:  # It may have been left at its default.
        owners = [path for path in candidates if _may_have(bsdfs[path], name)]

    if len(owners) == 1:
        return (*owners[0], name)
    if tuple(parents) in owners:
        return (*parents, name)
    if owners:
        choices = ", ".join(".".join((*owner, name)) for owner in owners)
        raise PipelineError(f"vary.{key} is ambiguous. Use one of: {choices}.")
    parts = ", ".join(".".join(path) for path in bsdfs if path) or "none"
    raise PipelineError(f"vary.{key}: the material has no part {'.'.join(parents)}. Its parts are: {parts}.")


def _range_of(key: str, limits: Any, path: KeyPath, description: Mapping[str, Any]) -> Range:
    name = path[-1]
    present = _bsdfs(description)[path[:-1]].get(name)
    is_colour = name.endswith(COLOURS) or (isinstance(present, Mapping) and np.size(present.get("value", 0)) == 3)
    try:
        low, high = (np.array(end, float) for end in limits)
        length = 3 if is_colour or max(low.size, high.size) > 1 else 1
        low = np.broadcast_to(low, length)
        high = np.broadcast_to(high, length)
        is_valid = not isinstance(limits, str) and np.isfinite([low, high]).all() and (low < high).all()
    except (TypeError, ValueError):
        is_valid = False
    if not is_valid:
        raise PipelineError(
            f"vary.{key}={limits} is not a range. Give [low,high] with low under high: two numbers, or two colours."
        )
    is_logarithmic = name.endswith(ROUGHNESSES) and bool(low.min() > 0)
    return Range(key, tuple(low.tolist()), tuple(high.tolist()), is_logarithmic)


def _require_allowed(description: Mapping[str, Any], parameter: VariedParameter) -> None:
    """Refuse a range at either end of which the material does not load."""
    key = parameter.range.key
    *parents, name = parameter.path
    for end in (parameter.range.low, parameter.range.high):
        at_the_end = with_values(description, {parameter.path: as_property(np.array(end))})
        try:
            dictionary.instantiate(dictionary.clean(at_the_end))
        except PipelineError as error:
            if "unreferenced" not in str(error).lower():
                raise PipelineError(f"vary.{key}: the material does not allow this range. {error}") from None
            hint = did_you_mean(name, set(dictionary.RANGES) - {name})
            kind = _bsdfs(description)[tuple(parents)]["type"]
            raise PipelineError(f"vary.{key}: this {kind} has no parameter {name}.{hint}") from None


def varied_parameters(description: Mapping[str, Any], vary: Mapping[str, Any]) -> list[VariedParameter]:
    """Return the parameters that the setting names, or raise an error that says what is wrong with it."""
    parameters = []
    count = 0
    for key, limits in flatten(vary).items():
        path = _path_of(description, key)
        limits = _range_of(key, limits, path, description)
        parameters.append(VariedParameter(limits, path, slice(count, count + len(limits.low))))
        count += len(limits.low)

    if len({parameter.path for parameter in parameters}) < len(parameters) or count > MAX_NUMBERS:
        raise PipelineError(f"vary must name each parameter once, and at most {MAX_NUMBERS} numbers in all.")
    for parameter in parameters:
        _require_allowed(description, parameter)
    return parameters
