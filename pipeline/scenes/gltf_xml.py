"""The XML of a Mitsuba scene that is being written, and the files that it names."""

import hashlib
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np


def plugin(tag: str, kind: str, **properties: object) -> Element:
    """Return a plugin's element. An array is a colour [3] or a transform, and a property of None is left out."""
    element = Element(tag, type=kind)
    for name, value in properties.items():
        if isinstance(value, Element):
            SubElement(element, value.tag, value.attrib, name=name).extend(value)
        elif isinstance(value, np.ndarray):
            text = " ".join(f"{number:.9g}" for number in value.ravel())
            if value.ndim == 1:
                SubElement(element, "rgb", name=name, value=text)
            else:
                SubElement(SubElement(element, "transform", name=name), "matrix", value=text)
        elif value is not None:
            tags = {bool: "boolean", int: "integer", str: "string"}
            text = str(value).lower() if isinstance(value, bool) else str(value)
            SubElement(element, tags.get(type(value), "float"), name=name, value=text)
    return element


def as_pfm(image: np.ndarray) -> bytes:
    """Return linear RGB [height, width, 3] as a file. Its rows go from the bottom up."""
    return f"PF\n{image.shape[1]} {image.shape[0]}\n-1\n".encode() + image[::-1].astype("<f4").tobytes()


class SceneXml:
    """A scene in which equal files, and equal shared plugins, are there once.

    Attributes:
        has_lamps: Whether punctual lamps light it.
        files: The content of each file, by its place beside the scene.
        left_out: What the asset has and the scene lacks.
        needs_volpath: Whether light passes through some surface or medium, as only `volpath` lets a lamp's.
    """

    def __init__(self, has_lamps: bool = False) -> None:
        self.has_lamps = has_lamps
        self.root = Element("scene", version="3.0.0")
        self.files: dict[str, bytes] = {}
        self.left_out: set[str] = set()
        self.needs_volpath = False
        self._ids: dict[object, str] = {}
        self._taken: set[str] = set()

    def file(self, folder: str, content: bytes, suffix: str) -> str:
        """Add a file that is named by its content, and return its place."""
        place = f"{folder}/{hashlib.sha256(content).hexdigest()[:16]}.{suffix}"
        self.files.setdefault(place, content)
        return place

    def shared(self, element: Element, name: str) -> Element:
        """Return a reference to a plugin, which is added on its first use with an id that resembles `name`."""
        key = (name, ElementTree.tostring(element))
        if key not in self._ids:
            stem = name.replace("$", "_").replace(".", "_").lstrip("_") or "material"
            self._ids[key] = f"{stem} {len(self._ids)}" if stem in self._taken else stem
            while self._ids[key] in self._taken:
                self._ids[key] += "_"
            self._taken.add(self._ids[key])
            element.set("id", self._ids[key])
            self.root.append(element)
        return Element("ref", id=self._ids[key])
