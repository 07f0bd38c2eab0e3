"""A .gltf or .glb file: its materials, and the bytes of its buffers and images. Nothing is ever fetched.

A material that is read alone is refused only for an extension of its own or of its images.
"""

import base64
import dataclasses
import json
import struct
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, unquote_to_bytes, urlsplit

import pygltflib

from pipeline.errors import PipelineError, cause_of
from pipeline.files import require_file

MAX_BYTES = 2**31
GLB_HEADER_BYTES = 12
CHUNK_HEADER_BYTES = 8  # its length and its type

MATERIAL_EXTENSIONS = tuple(
    f"KHR_materials_{name}"
    for name in (
        "anisotropy",
        "clearcoat",
        "emissive_strength",
        "ior",
        "iridescence",
        "pbrSpecularGlossiness",
        "sheen",
        "specular",
        "transmission",
        "volume",
    )
)
UNLIT = "KHR_materials_unlit"
IMAGE_EXTENSIONS = ("EXT_texture_webp", "EXT_texture_avif")
MESHOPT_EXTENSIONS = ("EXT_meshopt_compression", "KHR_meshopt_compression")
BUFFER_SUFFIXES = (".bin", ".glbin", ".glbuf")

Json = dict[str, Any]
T = TypeVar("T")


def entry(entries: Sequence[T], index: object, what: str) -> T:
    """Return the entry of one of a file's lists that an index refers to."""
    if not isinstance(index, int) or not 0 <= index < len(entries):
        raise ValueError(f"it refers to {what} {index}, and has {len(entries)}")
    return entries[index]


def as_json(value: Any) -> Any:
    """Return a parsed object as the file spells it, without the keys that it leaves out."""
    if dataclasses.is_dataclass(value) or isinstance(value, pygltflib.Attributes):
        value = vars(value)
    if isinstance(value, dict):
        return {key: as_json(inner) for key, inner in value.items() if inner is not None}
    return value


def _is_data(uri: str) -> bool:
    return uri[:5].lower() == "data:"


def _chunks(glb: bytes) -> tuple[bytes, bytes]:
    """Return a .glb file's JSON, and the binary chunk that follows it, if one does."""
    (length,) = struct.unpack_from("<I", glb, GLB_HEADER_BYTES)
    start = GLB_HEADER_BYTES + CHUNK_HEADER_BYTES
    return glb[start : start + length], glb[start + length + CHUNK_HEADER_BYTES :]


def _without_odd_extras(part: Json) -> Json:
    """A program may keep anything in `extras`, and the parser takes only an object."""
    return {key: value for key, value in part.items() if key != "extras" or isinstance(value, dict)}


class Asset:
    """A parsed file, whose lists of objects are in `gltf`.

    Attributes:
        document: Its JSON, with nothing added or dropped.
        read_from_outside: The files that have been read so far, and are not in the asset's folder or below it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.buffers: dict[int, bytes] = {}
        self.read_from_outside: set[Path] = set()
        require_file(path, MAX_BYTES)
        content = path.read_bytes()
        # The parser warns of each key that is left out. Mitsuba loads in threads, so the filter is never taken back.
        warnings.filterwarnings("ignore", category=RuntimeWarning, module="dataclasses_json")
        with self.naming_mistakes():
            text, self.binary_chunk = _chunks(content) if content.startswith(b"glTF") else (content, b"")
            document = json.loads(text, object_hook=_without_odd_extras)
            self.gltf = pygltflib.GLTF2.from_json(json.dumps(document), infer_missing=True)
            self.document: Json = json.loads(text)
            for node, given in zip(self.gltf.nodes, document.get("nodes") or (), strict=True):
                node.weights = given.get("weights")  # of its morph targets, which the parser drops
            version = str(self.gltf.asset.version)
        if not version.startswith("2."):
            raise PipelineError(f"{path} is glTF {version}, and only 2.0 is read. Export it again.")

    def refuse_required(self, unknown: Collection[str]) -> None:
        """Raise an error if the asset cannot do without one of these extensions, which we do not read."""
        if missing := [name for name in self.gltf.extensionsRequired or () if name in unknown]:
            raise PipelineError(
                f"{self.path} requires {', '.join(missing)}, which is not supported. Export it without that extension."
            )

    @contextmanager
    def naming_mistakes(self) -> Iterator[None]:
        """Inside the block, a part of the file that has the wrong form raises an error that names the file."""
        try:
            yield
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError, struct.error) as error:
            raise PipelineError(f"{self.path} is not valid glTF 2.0: {cause_of(error)}.") from None

    def material_names(self) -> list[str]:
        """Return a distinct name for each material. One that has none, or another's, is told by its index."""
        names: dict[str, None] = {}
        for index, material in enumerate(self.gltf.materials):
            name = str(material.name or f"material_{index}")
            while name in names:
                name = f"{name}_{index}"
            names[name] = None
        return list(names)

    def material(self, index: int) -> Json:
        return self._without_empty_textures(as_json(entry(self.gltf.materials, index, "material")))

    def _without_empty_textures(self, part: Any) -> Any:
        """Leave out each reference to a texture that has no image, as viewers do."""

        def is_empty(key: str, reference: Any) -> bool:
            if not (key.endswith("Texture") and isinstance(reference, dict)):
                return False
            index = reference.get("index")
            texture = self.gltf.textures[index] if index in range(len(self.gltf.textures)) else None
            return texture is not None and texture.source is None and not texture.extensions

        if not isinstance(part, dict):
            return part
        return {key: self._without_empty_textures(inner) for key, inner in part.items() if not is_empty(key, inner)}

    def local_file(self, uri: str) -> Path:
        parts = urlsplit(uri)
        if parts.scheme or parts.netloc:
            raise PipelineError(
                f"{self.path} names {uri:.200}, and nothing is ever fetched. Put that file beside the asset, and name "
                "it by a relative path."
            )
        return self.path.parent / unquote(uri).replace("\\", "/")

    def _bytes_at(self, uri: str, is_buffer: bool = False) -> bytes:
        if _is_data(uri):
            header, _, payload = uri.partition(",")
            return base64.b64decode(payload) if header.endswith(";base64") else unquote_to_bytes(payload)
        file = self.local_file(uri)
        require_file(file, MAX_BYTES)
        real = file.resolve()
        if not real.is_relative_to(self.path.parent.resolve()):
            # Any bytes pass for vertices, and would be copied into a scene's meshes. An image has to decode.
            if is_buffer and real.suffix.lower() not in BUFFER_SUFFIXES:
                raise PipelineError(
                    f"{self.path} names {real} as a buffer, which is outside its folder and is no .bin file. If that "
                    "file does belong to the asset, move it beside the asset."
                )
            self.read_from_outside.add(real)
        return file.read_bytes()

    def view(self, index: int) -> memoryview:
        """Return the bytes of a buffer view."""
        view = entry(self.gltf.bufferViews, index, "buffer view")
        self.refuse_required([name for name in view.extensions or () if name in MESHOPT_EXTENSIONS])
        if view.buffer not in self.buffers:
            uri = entry(self.gltf.buffers, view.buffer, "buffer").uri
            self.buffers[view.buffer] = self._bytes_at(uri, is_buffer=True) if uri else self.binary_chunk
        start = view.byteOffset or 0
        content = memoryview(self.buffers[view.buffer])[start : start + view.byteLength]
        if len(content) != view.byteLength:
            raise ValueError(f"buffer view {index} reaches past the end of its buffer")
        return content

    def image_of(self, texture_index: int) -> int:
        """Return the index of a texture's image."""
        texture = entry(self.gltf.textures, texture_index, "texture")
        extensions = texture.extensions or {}
        for name in IMAGE_EXTENSIONS:
            if name in extensions:
                return extensions[name]["source"]
        if texture.source is None:
            self.refuse_required(extensions)
        return texture.source

    def sampler_of(self, texture_index: int) -> Json:
        index = entry(self.gltf.textures, texture_index, "texture").sampler
        return {} if index is None else as_json(entry(self.gltf.samplers, index, "sampler"))

    def image_bytes(self, index: int) -> bytes:
        image = entry(self.gltf.images, index, "image")
        return self._bytes_at(image.uri) if image.uri else bytes(self.view(image.bufferView))


def other_files(path: Path) -> list[Path]:
    """Return the files that hold an asset's images and vertex colours, as far as they exist."""
    asset = Asset(path)
    gltf = asset.gltf
    with asset.naming_mistakes():
        views = [gltf.bufferViews[image.bufferView] for image in gltf.images if not image.uri]
        uris = [image.uri for image in gltf.images] + [gltf.buffers[view.buffer].uri for view in views]
        if any("COLOR_0" in as_json(primitive.attributes) for mesh in gltf.meshes for primitive in mesh.primitives):
            uris += [buffer.uri for buffer in gltf.buffers]
    files = (asset.local_file(uri) for uri in uris if uri and not urlsplit(uri).scheme and not urlsplit(uri).netloc)
    return [file for file in dict.fromkeys(files) if file.is_file()]
