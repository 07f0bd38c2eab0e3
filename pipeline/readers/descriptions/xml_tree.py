"""Mitsuba XML as an element tree, for the edits that Mitsuba's own parser cannot make."""

import contextlib
import logging
import re
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from pipeline.errors import PipelineError
from pipeline.model.gamut import decode_srgb

log = logging.getLogger(__name__)

MATERIAL_TAGS = ("bsdf", "texture", "spectrum")
DIRECTIVES = ("default", "path", "include")
OLD_FILMS = ("ldrfilm", "mfilm", "tiledhdrfilm")
OLD_SAMPLERS = ("sobol", "halton", "hammersley")
OLD_KEYS = ("strictNormals", "samplingWeight", "maxSmoothAngle")
OLD_FILM_KEYS = (
    *("banner", "gamma", "exposure", "tonemapMethod", "key", "burn", "attachLog", "highQualityEdges"),
    *("fileFormat", "digits", "variable"),
)
# The tags of Mitsuba 0.6 whose loss changes a picture, and what stands in for each.
LOSSES = {
    "subsurface": "Its shapes keep only their own BSDF, or get a grey one. For the light under their surface, give "
    "them a dielectric BSDF and a homogeneous medium.",
    "animation": "What moves stays at its first key frame.",
}


def is_unicode(path: Path) -> bool:
    content = path.read_bytes()
    return b"\0" in content or content.decode(errors="ignore").encode() == content  # UTF-16 has zero bytes


def encoding_error(path: Path) -> PipelineError | None:
    """Return the error to raise for a file that is not in Unicode, or None if it is."""
    if is_unicode(path):
        return None
    return PipelineError(
        f"{path} is not in the UTF-8 encoding; it may have been saved as ANSI (Windows-1252). Save it as UTF-8, "
        'or declare its encoding on the first line: <?xml version="1.0" encoding="windows-1252"?>'
    )


def _legal_comment(comment: re.Match[bytes]) -> bytes:
    """Mitsuba takes a comment that is ruled off with hyphens, which XML forbids. Rule it off with = instead."""
    return b"<!--%s-->" % re.sub(rb"-(?=-|$)", b"=", comment[1])


def read_tree(path: Path) -> Element:
    """Parse a file, and keep its comments."""
    content = re.sub(rb"(?s)<!--(.*?)-->", _legal_comment, path.read_bytes())
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    try:
        return ElementTree.fromstring(content.lstrip(), parser)
    except (ElementTree.ParseError, ValueError) as error:
        raise (encoding_error(path) or PipelineError(f"{path} is not well-formed XML ({error}). Mend it.")) from None


def _upgrade_colour(element: Element) -> None:
    """Mitsuba 0.6 also had <srgb>, #rrggbb, and RGB in a <spectrum>."""
    text = element.get("value", "").strip()
    if element.tag == "spectrum" and re.fullmatch(r"([^\s,:]+[\s,]+){2}[^\s,:]+", text):
        element.tag = "rgb"
    elif element.tag == "srgb" or (element.tag == "rgb" and text.startswith("#")):
        if text.startswith("#"):
            values = [byte / 255 for byte in bytes.fromhex(text[1:])]
        else:
            values = [float(word) for word in text.replace(",", " ").split()]
        if element.tag == "srgb":
            values = decode_srgb(np.array(values)).tolist()
        element.tag = "rgb"
        element.set("value", ", ".join(map(str, values)))


def _upgrade_setup(element: Element) -> None:
    """Remove or replace what Mitsuba 3 dropped: tone mapping, a film's decorations, tuning and motion."""
    if element.tag == "lookAt":
        element.tag = "lookat"
    if element.tag == "sampler" and element.get("type") in OLD_SAMPLERS:
        element.set("type", "independent")
        element[:] = [child for child in element if child.get("name") == "sampleCount"]
    if element.tag == "bsdf" and element.get("type") == "bump":
        element.set("type", "bumpmap")
    if element.tag == "blackbody":
        temperature = element.get("temperature", "").rstrip("Kk ")
        element.tag = "spectrum"
        element.attrib = {"type": "blackbody", "name": element.get("name", "")}
        element[:] = [Element("float", name="temperature", value=temperature)]
    if element.tag == "animation":
        first_key_frame = element.find("transform")
        if first_key_frame is not None:
            element.tag = "transform"
            element[:] = list(first_key_frame)
    element[:] = [child for child in element if child.get("name") not in OLD_KEYS]
    if element.tag == "film":
        element.set("type", "hdrfilm" if element.get("type") in OLD_FILMS else element.get("type", ""))
        element[:] = [child for child in element if child.get("name") not in OLD_FILM_KEYS]


def _remove_subsurfaces(root: Element) -> None:
    """Remove each <subsurface>, and the references by which shapes share one."""
    unwanted = set(root.iter("subsurface"))
    ids = {element.get("id") for element in unwanted}
    unwanted.update(reference for reference in root.iter("ref") if reference.get("id") in ids)
    for element in list(root.iter()):
        element[:] = [child for child in element if child not in unwanted]


def _is_old(root: Element) -> bool:
    return root.get("version", "").startswith("0.")


def upgrade(root: Element) -> bool:
    """Put a Mitsuba 0.6 document into forms that Mitsuba 3 takes. Says whether anything changed."""
    if not _is_old(root):
        return False
    before = ElementTree.tostring(root)
    _remove_subsurfaces(root)
    for element in list(root.iter()):
        _upgrade_setup(element)
        with contextlib.suppress(ValueError):  # Mitsuba will name a colour that is malformed
            _upgrade_colour(element)
    return ElementTree.tostring(root) != before


def readable_copy(path: Path, folder: Path, originals: dict[Path, Path]) -> Path:
    """Return the file, or a copy in `folder` if it or what it includes must be upgraded.

    Each copy is entered in `originals`, with the file that it stands for.
    """
    try:
        root = read_tree(path)
    except PipelineError:
        return path  # Mitsuba's parser is more lenient, and has the last word
    for tag, stand_in in LOSSES.items():
        if _is_old(root) and root.find(f".//{tag}") is not None:
            log.warning(f"{path.name} uses <{tag}>, which Mitsuba 3 lacks. {stand_in}")
    has_changed = upgrade(root) or not is_unicode(path)
    for include in root.iter("include"):
        source = (path.parent / include.get("filename", "")).absolute()
        if source.is_file():
            readable = readable_copy(source, folder, originals)
            include.set("filename", str(readable))
            has_changed |= readable != source
    if not has_changed:
        return path
    copy = folder / f"{len(originals)}.xml"
    copy.write_bytes(ElementTree.tostring(root, "utf-8"))
    originals[copy] = path
    return copy


def materials_alone(path: Path) -> str:
    """Return the file's XML with only its materials and the shapes' use of them, upgraded for Mitsuba 3."""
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
