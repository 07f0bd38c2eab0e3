"""Mitsuba XML as an element tree, for the edits that Mitsuba's own parser cannot make."""

import re
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from pipeline.errors import PipelineError

MATERIAL_TAGS = ("bsdf", "texture", "spectrum")
DIRECTIVES = ("default", "path", "include")


def read_tree(path: Path) -> Element:
    # Mitsuba takes a comment that is ruled off with hyphens, which XML forbids.
    content = re.sub(
        rb"(?s)<!--(.*?)-->", lambda found: b"<!--%s-->" % re.sub(rb"-(?=-|$)", b"=", found[1]), path.read_bytes()
    )
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    try:
        return ElementTree.fromstring(content.lstrip(), parser)
    except (ElementTree.ParseError, ValueError) as error:
        raise PipelineError(f"{path} is not well-formed XML ({error}). Mend it.") from None


def _upgrade_colour(element: Element) -> None:
    """Mitsuba 0.6 also had <srgb>, #rrggbb, and RGB in a <spectrum>."""
    text = element.get("value", "").strip()
    if element.tag == "spectrum" and re.fullmatch(r"([^\s,:]+[\s,]+){2}[^\s,:]+", text):
        element.tag = "rgb"
    elif element.tag == "srgb" or (element.tag == "rgb" and text.startswith("#")):
        values = (
            [byte / 255 for byte in bytes.fromhex(text[1:])]
            if text.startswith("#")
            else map(float, text.replace(",", " ").split())
        )
        if element.tag == "srgb":
            values = [x / 12.92 if x <= 0.04045 else ((x + 0.055) / 1.055) ** 2.4 for x in values]
        element.tag = "rgb"
        element.set("value", ", ".join(map(str, values)))


def materials_alone(path: Path) -> str:
    """The file's XML with only its materials and the shapes' use of them, in forms that Mitsuba 3 parses."""
    root = read_tree(path)
    ids = {element.get("id") for element in root.iter("bsdf")}

    def prune(parent: Element) -> None:
        for child in list(parent):
            if child.tag == "shape":
                child.set("type", "sphere")
                prune(child)
            elif child.tag in ("ref", "alias") and child.get("id") in ids:
                continue
            elif child.tag not in ((*MATERIAL_TAGS, *DIRECTIVES) if parent is root else ("bsdf",)):
                parent.remove(child)

    if root.tag == "scene":
        prune(root)
    for element in root.iter():
        _upgrade_colour(element)
    return ElementTree.tostring(root, "unicode")
