"""A MaterialX file or a zip that holds one: its materials, and the images that it names.

Every file is found by Python. On Windows, MaterialX's own search misses those under a folder such as José.

A surface shader alone will do as a material. A value on an unconnected normal, tangent or uv is a placeholder, and the
surface's own is used. A unit is converted to that of the node's definition, or else to metres.
"""

import functools
import os
import posixpath
import tempfile
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

import MaterialX as mx

from pipeline.errors import PipelineError, cause_of
from pipeline.files import require_file
from pipeline.references.lobes.choosing import choose_material, materialx_members
from pipeline.references.materialx.graph import ImageFile
from pipeline.references.materialx.image_search import FoundImage, find_beside, find_in_folder, find_in_zip

MAX_BYTES = 2**24  # of a document, or of all those in a zip
MAX_IMAGE_BYTES = 2**30
ZIP_ERRORS = (OSError, RuntimeError, zipfile.BadZipFile, zlib.error, EOFError)


@functools.cache
def library() -> "mx.Document":
    """Return the standard library: the definition of each node, and the graphs of those that are not primitive."""
    document = mx.createDocument()
    for file in sorted(Path(mx.__file__).with_name("libraries").rglob("*.mtlx")):
        part = mx.createDocument()
        mx.readFromXmlFile(part, str(file))
        document.importLibrary(part)
    return document


def _read(document: "mx.Document", path: Path, options: "mx.XmlReadOptions", included: list[Path]) -> None:
    """Read a file into a document, with the files that it includes. Those are added to `included`."""

    def read_included(part: "mx.Document", name: "mx.FilePath", _: object, options: "mx.XmlReadOptions") -> None:
        found = find_beside(path, name.asString())
        if found is None:
            mx.readFromXmlFile(part, name, "", options)  # It may be on MATERIALX_SEARCH_PATH.
        else:
            included.append(found)
            _read(part, found, options, included)
            part.setSourceUri(str(found))

    options.readXIncludeFunction = read_included
    mx.readFromXmlFile(document, str(path), "", options)


def _mend_bitangents(document: "mx.Document") -> None:
    """The upgrade to 1.39 crosses a normal map's normal and tangent, even if those are left out or are placeholders."""
    for element in document.traverseTree():
        if not (element.isA(mx.Node) and element.getName().startswith("normalmap_cross")):
            continue
        if element.getCategory() == "crossproduct":
            for name, geometry in (("in1", "Nworld"), ("in2", "Tworld")):
                port = element.getInput(name) or element.addInput(name, "vector3")
                port.setDefaultGeomPropString(geometry)  # A connection still wins.


def _parse(path: Path, label: str, included: list[Path] | None = None) -> "mx.Document":
    """Read a file, with those that it includes. An old version is upgraded."""
    require_file(path, MAX_BYTES)
    document = mx.createDocument()
    try:
        _read(document, path, mx.XmlReadOptions(), [] if included is None else included)
    except (
        mx.Exception,
        mx.ExceptionParseError,
        mx.ExceptionFileMissing,
        RuntimeError,
        LookupError,
        ValueError,
    ) as error:
        raise PipelineError(f"{label} is not a MaterialX document that can be read: {cause_of(error)}") from None
    document.setSourceUri(str(path))
    document.setDataLibrary(library())
    _mend_bitangents(document)
    return document


def _of_type(nodes: Iterable["mx.Node | None"], kind: str) -> list["mx.Node"]:
    return list({node.getNamePath(): node for node in nodes if node and node.getType() == kind}.values())


def _materials_of(document: "mx.Document") -> list["mx.Node"]:
    """Return the materials, or where there are none, the surface shaders. Both may be inside a graph."""
    children = document.getChildren()
    nodes = [child for child in children if child.isA(mx.Node)]
    graphs = [child for child in children if child.isA(mx.NodeGraph) and not child.getNodeDef()]
    inner_nodes = [node for graph in graphs for node in graph.getNodes()]
    results = [output.getConnectedNode() for graph in graphs for output in graph.getOutputs()]
    return (
        _of_type(nodes + inner_nodes, "material")
        or _of_type(nodes, "surfaceshader")
        or _of_type(results, "surfaceshader")
        or _of_type(inner_nodes, "surfaceshader")
    )


def image_file(document: "mx.Document", port: "mx.PortElement") -> ImageFile:
    """Return the image that an input of the type `filename` names."""
    if not port.getValueString():
        return ImageFile("", "")
    outermost = document.getSourceUri()
    folder = os.path.relpath(Path(port.getActiveSourceUri() or outermost).parent, Path(outermost).parent)
    return ImageFile(port.getResolvedValueString(), folder)


class MaterialFile:
    """One material of a file. `name` may be left out if there is only one.

    Attributes:
        node: The material, or a surface shader that stands alone.
    """

    def __init__(self, path: Path, name: str | None = None) -> None:
        self.path = path
        self.is_zip = path.suffix.lower() == ".zip"
        self.members: dict[str, str] = {}  # of a zip, by their names in lower case
        documents = self._parse_zip() if self.is_zip else {path.name: _parse(path, str(path))}

        found = {}
        for file, document in documents.items():
            for node in _materials_of(document):
                key = f"{file}:{node.getNamePath()}" if node.getName() in found else node.getName()
                found[key] = (file, node)
        self.name = choose_material(path, list(found), name)
        file, self.node = found[self.name]
        self.document = documents[file]
        self.folder_in_zip = posixpath.dirname(file)

    def _parse_zip(self) -> dict[str, "mx.Document"]:
        try:
            with zipfile.ZipFile(self.path) as archive, tempfile.TemporaryDirectory() as folder:
                self.members = {name.replace("\\", "/").casefold(): name for name in archive.namelist()}
                names = materialx_members(archive)
                if sum(archive.getinfo(name).file_size for name in names) > MAX_BYTES:
                    raise PipelineError(f"{self.path}: its documents are past the limit of {MAX_BYTES:,} bytes.")
                files = {name: Path(archive.extract(name, folder)) for name in names}
                return {name.replace("\\", "/"): _parse(file, f"{self.path}: {name}") for name, file in files.items()}
        except ZIP_ERRORS as error:
            raise PipelineError(f"{self.path} cannot be read ({cause_of(error)}). Download it again.") from None

    def find_images(self, image: ImageFile) -> list[FoundImage]:
        """Return where an image is, or each of its UDIM tiles. The list is empty if it is missing."""
        if self.is_zip:
            return find_in_zip(self.members, self.folder_in_zip, image)
        return find_in_folder(self.path.parent, image)

    def read_image(self, place: str) -> bytes:
        """Return the content of an image that `find_images` has found."""
        if not self.is_zip:
            require_file(Path(place), MAX_IMAGE_BYTES)
            return Path(place).read_bytes()
        try:
            with zipfile.ZipFile(self.path) as archive:
                if archive.getinfo(place).file_size > MAX_IMAGE_BYTES:
                    raise PipelineError(f"{self.path}: {place} is past the limit of {MAX_IMAGE_BYTES:,} bytes.")
                return archive.read(place)
        except ZIP_ERRORS as error:
            raise PipelineError(f"{self.path}: {place} cannot be read ({cause_of(error)}).") from None


def other_files(path: Path) -> list[Path]:
    """Return the images and the included documents that a file names, as far as they exist."""
    if path.suffix.lower() == ".zip":
        return []
    included: list[Path] = []
    document = _parse(path, str(path), included)
    elements = document.traverseTree()
    ports = (element for element in elements if element.isA(mx.Input) and element.getType() == "filename")
    named = [image_file(document, port) for port in ports]
    images = [Path(found.place) for image in named if image.name for found in find_in_folder(path.parent, image)]
    return list(dict.fromkeys([*images, *included]))
