"""Translates what Mitsuba 3's own upgrade leaves of the differences in Mitsuba 0.6's materials.

`eta` and `k` are divided by `extEta`, a conductor with no material is copper, and texture filters become `bilinear`.
Old colours, films and samplers become their counterparts. When one material is fitted, unknown tags outside the
materials are skipped.
"""

from typing import Any

from pipeline.errors import PipelineError

AIR = 1.000277  # its index of refraction


def _divided(value: Any, divisor: float) -> Any:
    """Divide a number, a colour, or the values of a spectrum's (wavelength, value) pairs."""
    if isinstance(value, dict):
        return value | {"value": _divided(value["value"], divisor)}
    if isinstance(value, list):
        return [[x[0], x[1] / divisor] if isinstance(x, list) else x / divisor for x in value]
    return float(value) / divisor


def _upgrade_conductor(entries: dict[str, Any], where: str) -> None:
    if "eta" in entries and "k" in entries:
        entries.pop("material", None)
    else:
        entries.setdefault("material", "Cu")  # Mitsuba 3's default is a perfect mirror

    # Mitsuba 3 takes the index of refraction relative to the outside.
    outside = entries.pop("ext_eta", 1.0)
    if outside in (1, AIR, "air", "vacuum"):
        return
    try:
        entries.update({key: _divided(entries[key], float(outside)) for key in ("eta", "k")})
    except (KeyError, ValueError, ZeroDivisionError):
        raise PipelineError(
            f"{where}: extEta={outside} cannot be carried over to Mitsuba 3. Give eta, k and extEta as numbers."
        ) from None


def _upgrade_bitmap(entries: dict[str, Any]) -> None:
    if entries.get("filter_type") in ("trilinear", "ewa"):
        entries["filter_type"] = "bilinear"  # the same at the finest level
    if entries.pop("gamma", None) == 1:
        entries["raw"] = True
    for key in ("wrap_mode_u", "wrap_mode_v"):
        if key in entries:
            entries["wrap_mode"] = entries.pop(key)
    for key in ("max_anisotropy", "cache"):
        entries.pop(key, None)


def upgrade(entries: dict[str, Any], where: str) -> dict[str, Any]:
    """Upgrade one plugin's dictionary in place, and return it."""
    kind = entries["type"]
    if kind in ("conductor", "roughconductor"):
        _upgrade_conductor(entries, where)
    elif kind == "bitmap":
        _upgrade_bitmap(entries)
    elif kind == "normalmap":  # its texture had no name
        textures = [key for key, value in entries.items() if isinstance(value, dict) and value["type"] == "bitmap"]
        if textures:
            entries["normalmap"] = entries.pop(textures[0]) | {"raw": True}
    return entries
