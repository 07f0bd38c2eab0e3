"""Puts Mitsuba's own plugins in place of those around a glTF scene's materials, for a renderer that has no Python."""

import logging
from collections.abc import Mapping
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from pipeline.references.lobes.image import as_linear, read_rgba
from pipeline.references.textured.image_files import two_texels_a_side
from pipeline.scenes.gltf_xml import SceneXml, as_pfm, plugin

log = logging.getLogger(__name__)

# The properties that only our plugins have, and what is lost with each.
LOSSES = {
    "single_sided": "the culling of back faces",
    "black": "vertex colours",
    "vertices": "vertex colours",
    "opacity": "vertex alpha and holes in emission",
    "normals": "a normal map around a network",
    "tangent": "the meshes' own tangents",
    "uv": "a second set of uv",
    "double_sided": "emission from back faces",
    "range": "the lamps' range",
    "beam_width": "glTF's own edge of a spot",
}


def _properties(element: Element) -> dict[str, Element]:
    return {child.attrib["name"]: child for child in element if "name" in child.attrib}


def _baked(radiance: Element, texture: Element, assets: Mapping[str, Path], baked: SceneXml) -> Element:
    """Return the `bitmap` that is a radiance times the image of a `gltf_texture`."""
    given = _properties(texture)
    if "filename" not in given:
        return radiance
    file = assets[given["filename"].attrib["value"]]
    image = as_linear(np.dstack(read_rgba(file.read_bytes(), str(file))[:3]), is_srgb=True)
    factor = np.array(radiance.attrib["value"].split(), float)
    place = baked.file("assets", as_pfm(two_texels_a_side(image * factor)), "pfm")
    bitmap = plugin("texture", "bitmap", filename=place, wrap_mode=given["wrap_u"].attrib["value"])
    bitmap.extend([given["to_uv"], given["filter_type"]])
    bitmap.set("name", "radiance")
    return bitmap


def make_plain(root: Element, assets: Mapping[str, Path]) -> dict[str, bytes]:
    """Edit a scene's XML, whose files are the `assets`, and return the new files that it then names."""
    ours = [element for element in root.iter() if element.get("type", "").startswith("gltf_")]
    by_id = {element.get("id"): element for element in ours}
    lost = set()
    bases = {}  # the id of the material inside each `gltf_surface`
    baked = SceneXml()
    for element in ours:
        given = _properties(element)
        lost |= {LOSSES[name] for name in given if name in LOSSES and given[name].get("value") != "false"}
        if element.get("type") == "gltf_lamp":
            element.set("type", "spot" if "beam_width" in given else "point")
            element[:] = [child for child in element if child is not given.get("range")]
        elif element.get("type") == "gltf_emission":
            element.set("type", "area")
            element[:] = [given[name] for name in ("radiance", "sampling_weight") if name in given]
            if "tint" in given:
                element[0] = _baked(given["radiance"], by_id[given["tint"].get("id")], assets, baked)
        elif element.get("type") == "gltf_surface":
            bases[element.attrib["id"]] = given["base"].attrib["id"]

    root[:] = [element for element in root if not element.get("type", "").startswith("gltf_")]
    for reference in root.iter("ref"):
        reference.set("id", bases.get(reference.attrib["id"], reference.attrib["id"]))
    if lost:
        log.warning(f"Mitsuba's own plugins cannot hold these parts of the glTF scene: {', '.join(sorted(lost))}.")
    return baked.files
