"""A digest of a Mitsuba dictionary. Stored runs know their material by it, so its value must never change."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline import ownership
from pipeline.readers.descriptions.dictionary import BSDF_PLUGINS, ships_with_mitsuba
from pipeline.references.plugins import other_files


def _of_plugin(plugin: Mapping[str, Any]) -> str:
    # The order of nested BSDFs matters, and their keys do not. For the other entries, it is the other way round.
    by_key = []
    in_order = []
    for key, value in plugin.items():
        kind = value["type"] if isinstance(value, Mapping) else "rgb"
        part = _of_entry(key, value)
        may_be_a_bsdf = kind in BSDF_PLUGINS or not ships_with_mitsuba(kind)
        if may_be_a_bsdf:
            in_order.append(part)
        if kind not in BSDF_PLUGINS and key != "id":
            by_key.append((key, part))
    for number, file in enumerate(other_files(plugin["type"], Path(str(plugin.get("filename"))))):
        by_key.append((f"filename {number}", _of_entry("filename", file)))
    return hashlib.sha256(json.dumps([sorted(by_key), in_order]).encode()).hexdigest()


def _of_entry(key: str, value: object) -> object:
    if isinstance(value, Mapping):
        return _of_plugin(value)
    if key == "filename":
        return ownership.digest_of(Path(str(value)))
    return value


def digest_of(description: Mapping[str, Any]) -> str | None:
    """Return text that is the same for equal materials, wherever their files are. Python objects give None."""
    try:
        return _of_plugin(description)
    except TypeError:
        return None
