"""Mitsuba dictionaries as people type them: checked, and put into the form that `mi.load_dict` takes.

Left to itself, Mitsuba crashes on `None`, rejects whole numbers and RGB lists, and loads a negative roughness.
"""

import contextlib
import math
import numbers
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.config import without_omegaconf
from pipeline.errors import PipelineError, cause_of, did_you_mean
from pipeline.files import absolute, require_file
from pipeline.readers.measured import rgl
from pipeline.references.layered.layer import SLAB_LIMITS
from pipeline.references.plugins import register_plugins
from pipeline.runtime import exr_threads

MAX_DEPTH = 16
MAX_PLUGINS = 256
MAX_LIST = 4096
MAX_ASSET_BYTES = 2**32

BSDF_PLUGINS = [
    "blendbsdf",
    "bumpmap",
    "circular",
    "conductor",
    "dielectric",
    "diffuse",
    "hair",
    "mask",
    "measured",
    "measured_polarized",
    "normalmap",
    "null",
    "plastic",
    "polarizer",
    "pplastic",
    "principled",
    "principledthin",
    "retarder",
    "roughconductor",
    "roughdielectric",
    "roughplastic",
    "thindielectric",
    "twosided",
]

Limits = tuple[float, float]  # the lowest and the highest value that a key may have
_KEYS_BY_RANGE: dict[Limits, str] = {
    (0, 1): "reflectance diffuse_reflectance specular_reflectance specular_transmittance transmittance base_color "
    "weight opacity roughness anisotropic metallic specular spec_tint spec_trans sheen sheen_tint flatness clearcoat "
    "clearcoat_gloss longitudinal_roughness azimuthal_roughness",
    (0, 2): "diff_trans",
    (0, 10): "alpha alpha_u alpha_v alpha_sample",
    (0.01, 1e4): "int_ior ext_ior",
    (0, 1e9): "eta k sigma_a eumelanin pheomelanin main_specular_sampling_rate clearcoat_sampling_rate "
    "diffuse_reflectance_sampling_rate specular_reflectance_sampling_rate specular_transmittance_sampling_rate "
    "diffuse_transmittance_sampling_rate",
    (-1e9, 1e9): "scale scale_tilt theta delta wavelength normalmap",
}
RANGES = {key: limits for limits, keys in _KEYS_BY_RANGE.items() for key in keys.split()}
ANY_NUMBER: Limits = (-1e9, 1e9)
TEXTURE_VALUES = ("value", "color0", "color1")  # these take the range of the key that their texture stands at


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _parsed(value: Any) -> Any:
    """Turn text that spells a number into that number, since YAML reads 1e-3 as text."""
    with contextlib.suppress(ValueError):
        return float(value) if isinstance(value, str) else value
    return value


def _as_numbers(value: Any) -> Any:
    """Turn a colour or a number from NumPy, Dr.Jit or PyTorch into Python's own. Larger arrays pass through."""
    value = without_omegaconf(value)
    if isinstance(value, list | tuple):
        return [x if isinstance(x, list | tuple) else _as_numbers(x) for x in value[: MAX_LIST + 1]]
    is_array = dr.is_array_v(value) or hasattr(value, "tolist")
    if not is_array or math.prod(value.shape) > 16:
        return value
    return np.squeeze(np.array(value) if dr.is_array_v(value) else np.array(value.tolist())).tolist()


def _checked(value: Any, limits: Limits, where: str) -> float:
    value = _parsed(value)
    if not _is_number(value):
        raise PipelineError(f"{where}: {value!r:.60} is not a number. Give a number, or three for a colour.")
    low, high = limits
    if not low <= value <= high:
        raise PipelineError(f"{where}: {value} is out of range. Use a value from {low:g} to {high:g}.")
    return float(value)


def _quantity(value: Any, limits: Limits, where: str) -> Any:
    """Check a number, or a list of three. A name (`int_ior: water`) or a Mitsuba object passes through."""
    if isinstance(value, str):  # XML spells a colour as "0.2, 0.4, 0.6"
        words = value.replace(",", " ").split()
        if len(words) > 1 and _is_number(_parsed(words[0])):
            value = words
    value = _parsed(value)
    if isinstance(value, numbers.Real):
        return _checked(value, limits, where)
    if isinstance(value, list | tuple):
        if len(value) != 3:
            raise PipelineError(f"{where} has {len(value)} values. Give one number, or three for a colour.")
        return [_checked(channel, limits, where) for channel in value]
    shape = getattr(value, "shape", None)
    if shape:
        raise PipelineError(f"{where} has the shape {list(shape)}. Give one number, three for a colour, or a bitmap.")
    return value


def _table(value: Any, where: str) -> list[Any]:
    """Check a matrix, or a spectrum's (wavelength, value) pairs."""
    if len(value) > MAX_LIST or any(isinstance(row, list | tuple) and len(row) > 4 for row in value):
        raise PipelineError(f"{where} is too large: the limit for a list is {MAX_LIST:,} entries of up to 4 numbers.")
    return [
        [_checked(x, ANY_NUMBER, where) for x in row]
        if isinstance(row, list | tuple)
        else _checked(row, ANY_NUMBER, where)
        for row in value
    ]


class _Cleaner:
    """Walks one material's nested plugins, and counts them against the limit."""

    def __init__(self, base: Path) -> None:
        self.base = base
        self.plugins = 0

    def plugin(self, entries: Mapping[Any, Any], where: str, limits: Limits, depth: int) -> dict[str, Any]:
        self.plugins += 1
        if depth > MAX_DEPTH or self.plugins > MAX_PLUGINS:
            raise PipelineError(
                f"{where:.200}: the material is past the limit of {MAX_DEPTH} levels of nesting and {MAX_PLUGINS} "
                "plugins. Simplify it."
            )
        kind = entries.get("type")
        # Mitsuba would take anything else for the path of a shared library, and load it.
        if not isinstance(kind, str) or not re.fullmatch(r"[\w-]+", kind):
            raise PipelineError(f"{where}.type is missing or not a name. Name a Mitsuba plugin, such as diffuse.")

        clean: dict[str, Any] = {}
        ranges = RANGES if ships_with_mitsuba(kind) else {}  # a user's plugin may mean anything by a key
        if kind == "layered":
            ranges = SLAB_LIMITS
        for key, value in entries.items():  # in order: blendbsdf and twosided tell their children apart by it
            key = str(key)
            place = f"{where}.{key}"
            key_limits = limits if key in TEXTURE_VALUES else ranges.get(key)
            if key != "data":  # a bitmap's texels stay an array
                value = _as_numbers(value)
            if value is None:
                raise PipelineError(f"{place} is null. Give it a value, or remove it to use Mitsuba's default.")
            if isinstance(value, Mapping):
                value = self.plugin(value, place, key_limits or ANY_NUMBER, depth + 1)
            elif key == "filename":
                value = str(absolute(str(value), self.base))
                require_file(Path(value), MAX_ASSET_BYTES)
            elif key in ("id", "material"):
                value = str(value)
            elif isinstance(value, list | tuple) and (kind == "spectrum" or key_limits is None):
                value = _table(value, place)
            elif key_limits:
                value = _quantity(value, key_limits, place)
                if isinstance(value, list) and key != "value":
                    value = {"type": "rgb", "value": value}
            elif isinstance(value, float) and not math.isfinite(value):
                raise PipelineError(f"{place}: {value} is not finite. Give a finite number.")
            clean[key] = value

        if kind == "measured" and "filename" in clean:
            rgl.check(Path(clean["filename"]))
        return clean


def clean(entries: Mapping[str, Any], where: str = "bsdf", base: Path = Path()) -> dict[str, Any]:
    """Return a checked copy, with file names made absolute from the folder `base`. `where` names it in errors."""
    description = _Cleaner(base).plugin(entries, where, ANY_NUMBER, depth=1)
    kind = description["type"]
    found = mi.PluginManager.instance().plugin_type(kind)
    if found not in (mi.ObjectType.BSDF, mi.ObjectType.Unknown):  # plugins written in Python are unknown here
        raise PipelineError(f"{where}.type: {kind!r} is a {found.name.lower()}. Name a BSDF, such as diffuse.")
    return description


def ships_with_mitsuba(kind: str) -> bool:
    return kind in (*BSDF_PLUGINS, "rgb", "spectrum", "bitmap", "checkerboard", "uniform")


def plugins(description: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Yield a plugin's dictionary, and those of all the plugins inside it."""
    yield description
    for value in description.values():
        if isinstance(value, Mapping):
            yield from plugins(value)


def _with_transforms(description: Mapping[str, Any]) -> dict[str, Any]:
    def convert(key: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return _with_transforms(value)
        if key in ("to_uv", "to_world") and isinstance(value, list):
            return (mi.ScalarTransform3f if len(value) == 3 else mi.ScalarTransform4f)(value)
        return type(value)(value) if dr.is_tensor_v(value) else value  # Mitsuba would empty the user's own

    return {key: convert(key, value) for key, value in description.items()}


def instantiate(description: Mapping[str, Any], where: str = "bsdf") -> "mi.BSDF":
    """Load a dictionary that `clean` has checked, and turn Mitsuba's errors into ours."""
    register_plugins(plugin["type"] for plugin in plugins(description))
    try:
        with exr_threads():
            bsdf = mi.load_dict(_with_transforms(description), parallel=False)
    except (RuntimeError, TypeError, ValueError) as error:
        # Mitsuba wraps what one of our own plugins raises in a traceback.
        if ours := re.search(r"^(?:[\w.]+\.)?PipelineError: (.*)", str(error), re.MULTILINE | re.DOTALL):
            raise PipelineError(ours[1].strip()) from None
        absent = re.search(r'Plugin "(.*)" not found', str(error))
        if absent:
            hint = did_you_mean(absent[1], BSDF_PLUGINS) or " Use one that it has, such as roughplastic."
            raise PipelineError(f"{where}: Mitsuba 3 has no plugin named {absent[1]!r}.{hint}") from None
        raise PipelineError(f"{where}: Mitsuba cannot load this material: {cause_of(error)}") from None
    if not isinstance(bsdf, mi.BSDF):
        raise PipelineError(f"{where}.type: {description['type']!r} is not a BSDF. Name one, such as diffuse.")
    return bsdf
