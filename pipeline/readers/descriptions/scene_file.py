"""The BSDFs of a Mitsuba XML file, as dictionaries. Nothing else in the file needs to load."""

import json
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mitsuba as mi
import numpy as np

from pipeline.errors import PipelineError, cause_of, did_you_mean, listed
from pipeline.files import require_file
from pipeline.ownership import digest_of
from pipeline.readers.descriptions import dictionary, legacy
from pipeline.readers.descriptions.xml_tree import encoding_error, materials_alone, readable_copy
from pipeline.readers.measured.foreign import refuse_foreign_format
from pipeline.references.plugins import other_files
from pipeline.runtime import exr_threads

MAX_BYTES = 2**26  # with all that the file includes
MAX_DEPTH = 64
MAX_INCLUDES = 4096

NodeType = mi.ObjectType
_TAGS = re.compile(r"<!--.*?(?:-->|\Z)|<(/?)(\w+)([\s/][^<>]*|)>", re.DOTALL)


def _attribute(name: str, attributes: str) -> str | None:
    found = re.search(rf"""\b{name}\s*=\s*(["'])(.*?)\1""", attributes)
    return found[2] if found else None


def _outline(file: Path) -> tuple[list[str], list[Path]]:
    """Scan a file's tags without parsing it. Return the names of its root elements, and the files that it includes."""
    # Only the ASCII of tags matters here, which is the same in UTF-16 but for its zero bytes.
    text = file.read_bytes().replace(b"\0", b"").decode(errors="replace")
    roots = []
    includes = []
    depth = 0
    for tag in _TAGS.finditer(text):
        closes, name, attributes = tag.groups()
        if not name:  # a comment
            continue
        if not closes and depth == 0:
            roots.append(_attribute("id", attributes) or f"<{name}>")
        if name == "include":
            included = file.parent / (_attribute("filename", attributes) or "")
            if included.is_file():
                includes.append(included)
        if not attributes.endswith("/"):
            depth += -1 if closes else 1
        if depth > MAX_DEPTH:
            raise PipelineError(f"{file} is nested past the limit of {MAX_DEPTH} levels. Simplify it.")
    return roots, includes


def _check_outline(path: Path) -> list[Path]:
    """Catch what Mitsuba's parser does not: it keeps the first of several roots, and deep nesting crashes it.

    Returns the file and those that it includes.
    """
    files = []
    pending = [path]
    bytes_left = MAX_BYTES
    while pending:
        file = pending.pop()
        require_file(file, MAX_BYTES)
        refuse_foreign_format(file)
        files.append(file)
        bytes_left -= file.stat().st_size
        if bytes_left < 0 or len(files) > MAX_INCLUDES:
            raise PipelineError(
                f"{path} includes itself, or is past the limit of {MAX_INCLUDES:,} files and {MAX_BYTES:,} bytes."
            )
        roots, includes = _outline(file)
        pending += includes
        if len(roots) > 1:
            raise PipelineError(
                f"{file} has {len(roots)} root elements ({listed(roots)}), and Mitsuba reads only "
                'the first. Put them inside one <scene version="3.0.0">, and choose with bsdf.id=.'
            )
    return files


def _parameter_text(value: object) -> str:
    """Write the value of a scene's `$name` as Mitsuba's XML spells it."""
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


@contextmanager
def searching(folders: Sequence[Path]) -> Iterator[None]:
    """Let Mitsuba look for files in these folders first."""
    before = mi.file_resolver()
    resolver = mi.FileResolver(before)
    for folder in reversed(folders):
        resolver.prepend(str(folder))
    mi.set_file_resolver(resolver)
    try:
        yield
    finally:
        mi.set_file_resolver(before)


class SceneFile:
    """A parsed file. Its plugins are numbered nodes, as in `mi.parser`."""

    def __init__(self, path: Path, parameters: Mapping[str, Any], text: str | None = None) -> None:
        """Parse the file, with `parameters` for its `$names`. If `text` is given, it stands for the file's content."""
        self.path = path
        self.files = _check_outline(path)
        config = mi.parser.ParserConfig(mi.variant())
        self.parameters = {str(name): _parameter_text(value) for name, value in (parameters or {}).items()}
        self.originals: dict[Path, Path] = {}
        try:
            with searching([path.parent]), tempfile.TemporaryDirectory() as folder:
                if text:
                    self.state = mi.parser.parse_string(config, text, **self.parameters)
                else:
                    readable = readable_copy(path, Path(folder), self.originals)
                    self.state = mi.parser.parse_file(config, str(readable), **self.parameters)
                # The scene's own <path> elements have joined the search paths by now.
                self.search_paths = [Path(str(folder)) for folder in mi.file_resolver()]
                self.search_paths += dict.fromkeys(file.parent for file in self.files[1:])
            mi.parser.transform_upgrade(config, self.state)
            mi.parser.transform_resolve(config, self.state)
            self.named = dict(self.state.id_to_index)
        except (RuntimeError, TypeError, UnicodeError) as error:
            self.refuse_other_encodings(error)
            hint = ""
            if "undefined parameter" in str(error):
                hint = " Set it with +bsdf.parameters.NAME=, or for a whole scene +parameters.NAME=."
            raise PipelineError(f"{path}: Mitsuba cannot parse it: {self.cause_of(error)}{hint}") from None
        self.nodes = self.state.nodes

    def instantiate(self) -> "mi.Object":
        """Make the file's objects, one after another. Beside Python plugins, parallel loading has failed at random."""
        config = mi.parser.ParserConfig(mi.variant())
        config.parallel = False
        try:
            with searching(self.search_paths), exr_threads():
                return mi.parser.instantiate(config, self.state)
        except RuntimeError as error:
            raise PipelineError(f"{self.path}: Mitsuba cannot load it: {self.cause_of(error)}") from None

    def cause_of(self, error: Exception) -> str:
        """Return Mitsuba's message, with the user's files in place of their upgraded copies."""
        cause = cause_of(error)
        for copy, original in self.originals.items():
            cause = cause.replace(str(copy), str(original))
        return cause

    def refuse_other_encodings(self, error: Exception) -> None:
        """Mitsuba passes any bytes through, and they fail only where they reach Python as a name."""
        if isinstance(error, UnicodeError) or re.search(r"bad_cast|nanobind|[Uu][Tt][Ff]-?8", str(error)):
            for file in self.files:
                if file not in self.originals.values() and (refusal := encoding_error(file)):
                    raise refusal from None

    @classmethod
    def for_materials(cls, path: Path, parameters: Mapping[str, Any]) -> "SceneFile":
        """Parse a file, or only its materials if Mitsuba 3 refuses the rest, as is common with Mitsuba 0.6's."""
        _check_outline(path)
        try:
            return cls(path, parameters)
        except PipelineError as error:
            try:
                return cls(path, parameters, materials_alone(path))
            except (PipelineError, ValueError):
                raise error from None  # it has the line numbers of the user's file

    def children(self, index: int) -> dict[str, int]:
        """Return the nodes that a node holds or refers to, by their keys."""
        properties = self.nodes[index].props
        references = (key for key in properties.keys() if properties.type(key).name == "ResolvedReference")  # noqa: SIM118
        return {key: properties[key].index() for key in references}

    def held(self, index: int, kind: "mi.ObjectType") -> list[int]:
        """Return those of a node's children that are of one kind."""
        return [child for child in self.children(index).values() if self.nodes[child].type == kind]

    def parts(self, index: int) -> set[int]:
        """Return a node and all the nodes inside it, at any depth."""
        found = set()
        pending = [index]
        while pending:
            index = pending.pop()
            found.add(index)
            pending += [child for child in self.children(index).values() if child not in found]
        return found

    def all_of(self, kind: "mi.ObjectType") -> list[int]:
        return [index for index in range(len(self.nodes)) if self.nodes[index].type == kind]

    def plugin_name(self, index: int) -> str:
        return str(self.nodes[index].props.plugin_name())

    def is_bsdf(self, index: int) -> bool:
        return bool(self.nodes[index].type == NodeType.BSDF)

    def materials(self) -> list[int]:
        """List the BSDFs that stand on their own or that a shape uses, and not those that are only part of another."""
        if self.is_bsdf(0):
            return [0]
        owners = (index for index in range(len(self.nodes)) if not self.is_bsdf(index))
        return sorted({child for owner in owners for child in self.held(owner, NodeType.BSDF)})

    def ids(self) -> dict[str, int]:
        """Return every BSDF that can be chosen, by name. One without an id goes by its shape's, or as `material_N`."""
        ids = {}
        for name, index in sorted(self.named.items(), key=lambda entry: entry[1]):
            if self.is_bsdf(index):
                ids[name] = index
            else:
                own = self.held(index, NodeType.BSDF)
                if own and not self.nodes[own[0]].props.id():
                    ids[name] = own[0]
        has_name = set(ids.values())
        for number, index in enumerate(self.materials(), start=1):
            if index not in has_name:
                name = f"material_{number}"
                while name in ids:
                    name += "_"
                ids[name] = index
        return ids

    def names(self) -> dict[int, str]:
        """Return the first of the `ids` of each BSDF, by its node."""
        return {index: name for name, index in reversed(self.ids().items())}

    def choose(self, name: str | None) -> int:
        """Return the node of the material with this name. A file with a single material needs no name."""
        ids, materials = self.ids(), self.materials()
        if name in ids:
            return ids[name]
        if not materials:
            raise PipelineError(f"{self.path} has no <bsdf>. Give a file that has one.")
        if name is None and len(materials) == 1:
            return materials[0]
        remedy = f"Choose one with bsdf.id=: {listed(list(ids))}."
        if name is None:
            raise PipelineError(f"{self.path} has {len(materials)} materials. {remedy}")
        raise PipelineError(f"{self.path} has no material with the id {name!r}.{did_you_mean(name, ids)} {remedy}")

    def find_file(self, name: str, naming_file: Path) -> Path:
        """Look for a file as Mitsuba would. If it is nowhere, return the first place that was tried."""
        candidates = [folder / name for folder in (self.path.parent, naming_file.parent, *self.search_paths)]
        return next((path for path in candidates if path.exists()), candidates[0]).absolute()

    def digest(self) -> str:
        """It covers the scene's text and parameters, and every mesh and image that the scene names."""
        paths = list(self.files)
        for index in range(len(self.nodes)):
            if name := self.nodes[index].props.get("filename", None):
                path = self.find_file(str(name), self.path)
                paths += [path, *other_files(self.plugin_name(index), path)]
        parts = [list(map(digest_of, paths)), sorted(self.parameters.items())]
        return digest_of(json.dumps(parts).encode())

    def loaded(self, index: int, has_children: bool = True) -> Any:
        """Make one node's object by itself, with or without the nodes that it holds."""

        def entries(index: int) -> dict[str, Any]:
            node = self.nodes[index]
            children = self.children(index)
            found = {key.lstrip("_"): entries(child) for key, child in children.items() if has_children}
            for key in set(node.props.keys()) - children.keys():
                is_transform = node.props.type(key).name == "Transform"
                found[key] = node.props[key] if is_transform else _plain(node.props, key)
            return found | {"type": node.props.plugin_name()}

        try:
            with searching(self.search_paths), exr_threads():
                return mi.load_dict(entries(index), parallel=False)
        except RuntimeError as error:
            raise PipelineError(f"{self.path}: Mitsuba cannot load it: {self.cause_of(error)}") from None

    def describe(self, root: int, where: str) -> dict[str, Any]:
        """Return a node as a checked dictionary, with its references expanded. `where` names it in errors."""
        visits = 0

        def visit(index: int, depth: int) -> dict[str, Any]:
            nonlocal visits
            visits += 1
            node = self.nodes[index]
            children = self.children(index)
            entries: dict[str, Any] = {"type": node.props.plugin_name()}
            if visits > dictionary.MAX_PLUGINS or depth > dictionary.MAX_DEPTH:
                return entries  # enough for the dictionary's check to refuse it
            file = Path(str(self.state.files[node.file_index])) if self.state.files else self.path
            file = self.originals.get(file, file)
            for key in node.props.keys():  # noqa: SIM118 - not a dict
                value = visit(children[key], depth + 1) if key in children else _plain(node.props, key)
                # Mitsuba reserves the leading underscore of the names that it gives unnamed children.
                entries[key.lstrip("_")] = str(self.find_file(str(value), file)) if key == "filename" else value
            is_legacy = self.state.versions[node.file_index].major_version < 2
            return legacy.upgrade(entries, where) if is_legacy else entries

        try:
            entries = visit(root, 1)
        except (RuntimeError, TypeError, UnicodeError) as error:
            self.refuse_other_encodings(error)
            raise
        return dictionary.clean(entries, where)


def _plain(properties: "mi.Properties", key: str) -> Any:
    """Return a property as a Mitsuba dictionary would hold it, in Python's own types."""
    value = properties[key]
    kind = properties.type(key).name
    if kind == "Color":
        return {"type": "rgb", "value": list(value)}
    if kind == "Spectrum":
        pairs = [list(pair) for pair in zip(value.wavelengths, value.values, strict=False)]
        return {"type": "spectrum", "value": value.values[0] if value.is_uniform() else pairs}
    if kind == "Transform":
        return np.array(value.matrix).tolist()
    return list(value) if kind == "Vector" else value
