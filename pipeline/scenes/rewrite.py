"""Writing a copy of a scene with some of its BSDFs replaced, and with all the files that it needs.

The XML itself is edited, and not Mitsuba's parse of it, so that comments, `<default>`s and `$parameters` survive.
"""

import hashlib
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from pipeline.errors import PipelineError
from pipeline.files import safe_name
from pipeline.model.model_file import MODEL_FILE
from pipeline.ownership import Outputs
from pipeline.readers.descriptions.scene_file import NodeType, SceneFile
from pipeline.readers.descriptions.xml_tree import read_tree, upgrade
from pipeline.references.plugins import other_files
from pipeline.scenes.outside_files import is_outside, may_be_copied

log = logging.getLogger(__name__)


def _name_for(source: Path) -> str:
    """Name a file's copy. A digest of its path keeps apart files of the same name."""
    digest = hashlib.sha256(bytes(source)).hexdigest()[:8]
    return f"{safe_name(source.stem, 40)}-{digest}.{safe_name(source.suffix, 12)}"


def _file_attribute(element: Element) -> str | None:
    """Return the attribute in which an element names a file, if it does."""
    if element.get("name") == "filename":
        return "value"
    return "filename" if element.get("filename") else None


def _names_other_files(plugin: str, path: Path) -> bool:
    try:
        return bool(other_files(plugin, path))
    except PipelineError:  # The survey reports it.
        return False


def _upgraded(path: Path) -> Element:
    root = read_tree(path)
    upgrade(root)
    return root


def _text_of(root: Element) -> bytes:
    ElementTree.indent(root, "    ")
    return ElementTree.tostring(root, "utf-8") + b"\n"


class SceneCopy:
    """A scene's XML and all that it includes, with every file name pointing into the copy's own folder."""

    def __init__(self, scene: SceneFile) -> None:
        self.scene = scene
        self.parameters = dict(scene.parameters)
        self.root = _upgraded(scene.path)
        self.documents: dict[str, Element] = {}  # the included ones, by their place in the copy
        self.assets: dict[str, Path] = {}
        self.elements: list[Element] = []  # the <bsdf>s, in the order in which Mitsuba numbers them

        # The values that the user gave become the copy's defaults.
        for name, value in self.parameters.items():
            default = next((x for x in self.root.findall("default") if x.get("name") == name), None)
            if default is None:
                default = Element("default", name=name)
                self.root.insert(0, default)
            default.set("value", value)
        self.named_before = self._named_parameters(self.root)
        self._visit(self.root, scene.path)
        self.bsdfs = dict(zip(scene.all_of(NodeType.BSDF), self.elements, strict=True))
        self.homes = {bsdf: root for root in (self.root, *self.documents.values()) for bsdf in root.iter("bsdf")}

    def _named_parameters(self, *roots: Element) -> set[str]:
        values = (value for root in roots for element in root.iter() for value in element.attrib.values())
        return {name for value in values for name in re.findall(r"\$(\w+)", value)}

    def _find(self, text: str, file: Path) -> Path:
        for name in sorted(self.parameters, key=len, reverse=True):
            text = text.replace(f"${name}", self.parameters[name])
        found = self.scene.find_file(text, file)
        return found / MODEL_FILE if found.is_dir() else found  # a neural BSDF may name a run's folder

    def add_asset(self, source: Path) -> str:
        """Have a file copied with the scene, and return its place in the copy."""
        place = f"assets/{_name_for(source)}"
        self.assets[place] = source
        return place

    def _place_of(self, source: Path) -> str:
        """Return what the copy calls a file that the scene names."""
        if may_be_copied(source, self.scene.path.parent):
            return self.add_asset(source)
        log.warning(
            f"The scene names {source}, which is outside its folder, and is no mesh, image or other file of a scene. "
            "It is not copied, and the new scene looks for it there."
        )
        return str(source)

    def _visit(self, element: Element, file: Path, plugin: str = "") -> None:
        """Collect the BSDFs, included files and assets under an element of `file`, and redirect its file names.

        `plugin` is the type of the element's parent.
        """
        attribute = _file_attribute(element)
        if element.tag == "bsdf":
            self.elements.append(element)
        elif element.tag == "default":
            self.parameters.setdefault(element.attrib["name"], element.attrib["value"])
        elif element.tag == "include":
            source = self._find(element.attrib["filename"], file)
            place = f"include-{len(self.documents)}-{_name_for(source)}"
            element.set("filename", place)
            self.documents[place] = _upgraded(source)
            self._visit(self.documents[place], source)
        elif attribute and _names_other_files(plugin, self._find(element.attrib[attribute], file)):
            element.set(attribute, str(self._find(element.attrib[attribute], file)))  # A copy would lose its images.
        elif attribute:
            element.set(attribute, self._place_of(self._find(element.attrib[attribute], file)))

        for child in list(element):
            if child.tag == "path":
                element.remove(child)  # everything is found in the copy's own folder
            else:
                self._visit(child, file, element.get("type", ""))

    def replace(self, index: int, model: str, shared: bool = False) -> None:
        """Make a BSDF neural. It keeps its id and its name, so whatever refers to it still does."""
        element = self.bsdfs[index]
        pending = list(element)
        document = self.homes[element]  # its own, since each file has its own version of Mitsuba's names
        while pending:  # what is defined inside it may be referred to from elsewhere
            inner = pending.pop()
            if inner.tag != "ref" and inner.get("id") and document.tag == "scene":
                inner.attrib.pop("name", None)
                document.append(inner)
            else:
                pending.extend(inner)
        element[:] = [Element("string", name="filename", value=model)]
        if shared:
            element.append(Element("boolean", name="shared", value="true"))
        element.set("type", "neural")

    def used_assets(self) -> dict[str, Path]:
        """Return the files that the copy still names, by their places in it."""
        used = {value for element in self.all_elements() for value in element.attrib.values()}
        return {place: source for place, source in self.assets.items() if place in used}

    def all_elements(self) -> Iterator[Element]:
        return (element for root in (self.root, *self.documents.values()) for element in root.iter())

    def _name_from(self, folder: Path) -> None:
        """Name the files that were left where they are by relative paths, if they are in `folder` and move with it."""
        for element in self.all_elements():
            attribute = _file_attribute(element)
            if attribute and Path(element.attrib[attribute]).is_relative_to(folder.absolute()):
                element.set(attribute, Path(element.attrib[attribute]).relative_to(folder.absolute()).as_posix())

    def write_dependencies(self, folder: Path) -> bytes:
        """Write the assets and the included files, and return the text of the scene that names them."""
        documents = [self.root, *self.documents.values()]
        self._name_from(folder)
        assets = self.used_assets()
        missing = [source for source in assets.values() if not source.is_file()]
        if missing:
            log.warning(
                f"{len(missing)} files that the scene names do not exist, such as {missing[0]}. It needs them to load."
            )
        copies = {place: source for place, source in assets.items() if source.is_file()}
        outside = [source for source in copies.values() if is_outside(source, self.scene.path.parent)]
        if outside:
            folders = sorted({str(source.resolve().parent) for source in outside})
            log.info(f"The copy has files from outside the scene's own folder, from: {', '.join(folders)}.")
        fixed = sorted(self.named_before - self._named_parameters(*documents))
        if fixed:
            log.info(
                f"These parameters served only fitted materials or file names, and are now fixed: {', '.join(fixed)}."
            )
        includes = {name: _text_of(root) for name, root in self.documents.items()}
        Outputs(folder, "convert").write({**copies, **includes})
        return _text_of(self.root)
