"""From a call's arguments to a material and a config."""

import os
from collections.abc import Mapping
from typing import Any

import mitsuba as mi

from pipeline import config
from pipeline.errors import PipelineError
from pipeline.runtime import VARIANTS, without_metal


def _variant_in_use(material: Any, asked: str) -> str:
    """Mitsuba objects belong to the variant that they were made in, so `auto` keeps one that the caller has set."""
    current = mi.variant()
    if current and isinstance(material, mi.BSDF):
        if current not in VARIANTS or asked not in ("auto", current, current.replace("_ad_", "_")):
            raise PipelineError(
                f"variant={asked}: the material was made in {current}, and cannot be used in another variant. Call "
                f"mi.set_variant with one of {', '.join(VARIANTS)} before you make it, or pass its dictionary."
            )
        return current
    if asked == "auto" and current:
        current = without_metal(current)
        return current if current in VARIANTS else asked
    return asked


def _overridden(entries: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Nested and dotted changes merge into what is there. A plugin of another type takes the old one's place."""
    merged = dict(entries)
    for key, value in changes.items():
        name, _, rest = str(key).partition(".")
        value = {rest: value} if rest else config.without_omegaconf(value)
        if isinstance(value, Mapping):
            old = merged.get(name)
            if isinstance(old, Mapping) and (rest or value.get("type") in (None, old.get("type"))):
                value = _overridden(old, value)
            else:
                value = _overridden({}, value)
        merged[name] = value
    return merged


def _material_setting(material: Any, overrides: dict[str, Any]) -> Any:
    """A preset or a path as its dictionary, with `bsdf.id` and the like applied."""
    material = config.material_setting(material)
    for key, value in overrides.items():
        changes = config.without_omegaconf(value) if key == "bsdf" else {key.removeprefix("bsdf."): value}
        if material is None and isinstance(changes, Mapping) and "path" in changes:  # a resumed run's file has moved
            material = {"type": "file"}
        if not (isinstance(material, Mapping) and isinstance(changes, Mapping)):
            raise PipelineError(f"{key} does not apply. Give a preset, a path or a dictionary as the first argument.")
        material = _overridden(material, changes)
    return material


def interpret(material: Any, settings: Mapping[str, Any]) -> tuple[Any, config.Settings]:
    """Return the material with its overrides, and the other settings."""
    settings = {
        key: os.fspath(value) if isinstance(value, os.PathLike) else config.without_omegaconf(value)
        for key, value in settings.items()
    }
    if material is None and not settings.get("resume"):
        raise PipelineError('Give the material as the first argument, as in pipeline.fit({"type": "diffuse"}).')
    overrides = {key: settings.pop(key) for key in list(settings) if key.split(".")[0] == "bsdf"}
    material = _material_setting(material, overrides)

    asked = config.settings_from(settings)
    variant = _variant_in_use(material, asked.config.variant)
    if variant != asked.config.variant:
        asked = asked.also({"variant": variant})
    return material, asked
