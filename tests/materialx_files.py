"""Writing MaterialX documents from nested calls, such as `node("add", "float", in1=1.0, in2=node(...))`."""

from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from PIL import Image

_numbers = count()


@dataclass
class Node:
    category: str
    type: str
    inputs: dict
    name: str = field(default_factory=lambda: f"n{next(_numbers)}")
    output: str | None = None  # of a node that has several


def node(category, output_type, **inputs):
    """An input is a node, a float, an int, a bool, text, or what `value` returns. `in` is spelt `in_`."""
    return Node(category, output_type, {name.rstrip("_"): given for name, given in inputs.items()})


def value(kind, *numbers, **attributes):
    return {"type": kind, "value": ", ".join(map(str, numbers)), **attributes}


def colour(*rgb):
    return value("color3", *rgb)


def vector(*numbers):
    return value(f"vector{len(numbers)}", *numbers)


def surface(bsdf, **inputs):
    return node("surface", "surfaceshader", bsdf=bsdf, **inputs)


def diffuse(color):
    return surface(node("oren_nayar_diffuse_bsdf", "BSDF", color=color))


def open_pbr(**inputs):
    return node("open_pbr_surface", "surfaceshader", **inputs)


def image(name, kind="color3", space=None, **inputs):
    return node("image", kind, file=value("filename", name, **{"colorspace": space} if space else {}), **inputs)


def write_image(path, channels=3, seed=0, shape=(6, 8)):
    """Write random bytes, and return them as fractions."""
    pixels = np.random.default_rng(seed).integers(20, 236, (*shape, channels), np.uint8)
    Path(path).parent.mkdir(exist_ok=True, parents=True)
    Image.fromarray(pixels.squeeze()).save(path)
    return pixels / 255


def _attributes(given):
    if isinstance(given, Node):
        return {"type": given.type, "nodename": given.name, **({"output": given.output} if given.output else {})}
    if isinstance(given, dict):
        return given
    kind = {float: "float", int: "integer", bool: "boolean", str: "string"}[type(given)]
    return {"type": kind, "value": str(given).lower() if kind == "boolean" else str(given)}


def write(path, shaders, material_inputs=None, **attributes):
    """Write one surface shader as the material M, or a dictionary of them by name. Return the path."""
    root = ElementTree.Element("materialx", {"version": "1.39", **attributes})
    shaders = shaders if isinstance(shaders, dict) else {"M": shaders}
    more = material_inputs or {}
    pending = [Node("surfacematerial", "material", {"surfaceshader": x, **more}, name) for name, x in shaders.items()]
    written = set()
    while pending:
        current = pending.pop(0)
        if current.name in written:
            continue
        written.add(current.name)
        kind = "multioutput" if current.output else current.type
        element = ElementTree.SubElement(root, current.category, name=current.name, type=kind)
        for name, given in current.inputs.items():
            ElementTree.SubElement(element, "input", name=name, **_attributes(given))
        pending += [given for given in current.inputs.values() if isinstance(given, Node)]
    Path(path).parent.mkdir(exist_ok=True, parents=True)
    ElementTree.ElementTree(root).write(path)
    return Path(path)
