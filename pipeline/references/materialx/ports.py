"""What an input holds: its numbers, and the unit and the colour space that they are in."""

import math
from collections.abc import Sequence

import MaterialX as mx

from pipeline.errors import PipelineError
from pipeline.references.materialx.document import library
from pipeline.references.materialx.graph import LENGTHS, Numbers

SCENE_UNIT = "meter"  # of a distance whose definition names none
# These definitions give their unit only in words.
DOCUMENTED_UNITS = {
    ("standard_surface", "thin_film_thickness"): "nanometer",
    ("gltf_pbr", "iridescence_thickness"): "nanometer",
    ("open_pbr_surface", "thin_film_thickness"): "micron",
}

# An input that holds a value or a connection, and then the inputs that read it through their graphs' interfaces.
Chain = Sequence["mx.PortElement"]


def is_connected(port: "mx.PortElement") -> bool:
    """Editors also write these attributes empty."""
    links = ("nodename", "nodegraph", "interfacename", "output")
    return any(map(port.getAttribute, links))


def numbers_of(port: "mx.PortElement") -> Numbers:
    """Parse a value, whose numbers commas or spaces part. MaterialX itself would take a malformed one for zero."""
    text = port.getValueString()
    words = [{"true": "1", "false": "0"}.get(word.lower(), word) for word in text.replace(",", " ").split()]
    try:
        numbers = tuple(map(float, words))
    except ValueError:
        numbers = ()
    if len(numbers) != LENGTHS[port.getType()] or not all(map(math.isfinite, numbers)):
        raise PipelineError(f"{port.getNamePath()} has the value {text!r:.80}, which is no {port.getType()}.")
    return numbers


def stated_colour_space(chain: Chain) -> str:
    """Return the first colour space that one of these inputs or its node names. A graph's or a document's is weaker."""
    for port in chain:
        owner = port.getParent()
        if space := port.getColorSpace() or (owner.isA(mx.Node) and owner.getColorSpace()):
            return space
    return ""


def wanted_unit(declared: "mx.Input") -> str:
    """Return the unit in which a definition takes one of its inputs, or "" if it names none."""
    return declared.getUnit() or DOCUMENTED_UNITS.get((declared.getParent().getNodeString(), declared.getName()), "")


def unit_scale(port: "mx.PortElement", wanted: str) -> float:
    """Return the factor from the unit that a port names to the wanted one."""
    scales_by_type: dict[str, dict[str, float]] = {}
    for definition in (*library().getUnitDefs(), *port.getDocument().getUnitDefs()):
        scales = scales_by_type.setdefault(definition.getUnitType(), {})
        scales |= {unit.getName(): float(unit.getAttribute("scale") or 1) for unit in definition.getUnits()}

    unit = port.getUnit()
    scales = next((scales for scales in scales_by_type.values() if unit in scales), {})
    if not (wanted or SCENE_UNIT in scales or (not scales and port.getUnitType() == "distance")):
        return 1.0  # Only a distance has a unit to fall back on.
    wanted = wanted or SCENE_UNIT
    if wanted not in scales:
        known = next((scales for scales in scales_by_type.values() if wanted in scales), [wanted])
        raise PipelineError(f"{port.getNamePath()} has the unit {unit!r}. Use one of: {', '.join(known)}.")
    return scales[unit] / scales[wanted]
