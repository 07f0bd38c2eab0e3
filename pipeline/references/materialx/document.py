"""A MaterialX file or a zip that holds one: its materials, and the images that it names.

Every file is found by Python. On Windows, MaterialX's own search misses those under a folder such as José.
"""

import functools
import posixpath
import tempfile
import zipfile
import zlib
from pathlib import Path

import MaterialX as mx

from pipeline.errors import PipelineError, cause_of
from pipeline.files import require_file
from pipeline.references.lobes.choosing import choose_material, materialx_members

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
        found = _find_beside(path, name.asString())
        if found is None:
            mx.readFromXmlFile(part, name, "", options)  # It may be on MATERIALX_SEARCH_PATH.
        else:
            included.append(found)
            _read(part, found, options, included)

    options.readXIncludeFunction = read_included
    mx.readFromXmlFile(document, str(path), "", options)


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
    document.setDataLibrary(library())
    return document


def _materials_of(document: "mx.Document") -> list["mx.Node"]:
    """Return the materials, or where there are none, the surface shaders."""
    nodes = [child for child in document.getChildren() if child.isA(mx.Node)]
    materials = [node for node in nodes if node.getType() == "material"]
    return materials or [node for node in nodes if node.getType() == "surfaceshader"]


def _find_in_any_case(path: Path) -> Path | None:
    """Find a file whose name may be in the wrong letter case, as in libraries that were made on Windows."""
    if path.exists():
        return path
    folder = _find_in_any_case(path.parent) if path.parent != path else None
    if not folder or not folder.is_dir():
        return None
    if path.name == "..":
        return folder / ".."
    return next((file for file in sorted(folder.iterdir()) if file.name.casefold() == path.name.casefold()), None)


def _find_beside(document: Path, name: str) -> Path | None:
    """Find a file that a document names."""
    try:
        found = _find_in_any_case(document.parent / name.replace("\\", "/"))
        return found if found and found.is_file() else None
    except OSError:
        return None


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
                key = f"{file}:{node.getName()}" if node.getName() in found else node.getName()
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

    def find_image(self, name: str) -> str | None:
        """Return where an image is: a path, or a member of the zip. Return None if it is missing."""
        if self.is_zip:
            member = posixpath.normpath(posixpath.join(self.folder_in_zip, name.replace("\\", "/")))
            return self.members.get(member.casefold())
        found = _find_beside(self.path, name)
        return str(found) if found else None

    def read_image(self, place: str) -> bytes:
        """Return the content of an image that `find_image` has found."""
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
    names = [port.getResolvedValueString() for port in ports]
    images = [_find_beside(path, name) for name in names]
    return [file for file in dict.fromkeys([*images, *included]) if file]
