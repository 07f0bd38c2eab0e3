"""A .gltf or .glb file: its materials, and the bytes of its buffers and images. Nothing is ever fetched."""

import base64
import dataclasses
import json
import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, unquote_to_bytes, urlsplit

import pygltflib

from pipeline.errors import PipelineError, cause_of
from pipeline.files import require_file

MAX_BYTES = 2**31

MATERIAL_EXTENSIONS = tuple(
    f"KHR_materials_{name}"
    for name in (
        "anisotropy",
        "clearcoat",
        "emissive_strength",
        "ior",
        "iridescence",
        "sheen",
        "specular",
        "transmission",
        "volume",
    )
)
KNOWN_EXTENSIONS = (
    *MATERIAL_EXTENSIONS,
    *("KHR_texture_transform", "EXT_texture_webp", "KHR_mesh_quantization", "KHR_lights_punctual"),
)

Json = dict[str, Any]
T = TypeVar("T")


def entry(entries: Sequence[T], index: object, what: str) -> T:
    """Return the entry of one of a file's lists that an index refers to."""
    if not isinstance(index, int) or not 0 <= index < len(entries):
        raise ValueError(f"it refers to {what} {index}, and has {len(entries)}")
    return entries[index]


def as_json(value: Any) -> Any:
    """Return a parsed object as the file spells it, without the keys that it leaves out."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: as_json(inner) for key, inner in value.items() if inner is not None}
    return value


def _is_data(uri: str) -> bool:
    return uri[:5].lower() == "data:"


class Asset:
    """A parsed file, whose lists of objects are in `gltf`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.buffers: dict[int, bytes] = {}
        require_file(path, MAX_BYTES)
        content = path.read_bytes()
        # The parser warns of each key that is left out. Mitsuba loads in threads, so the filter is never taken back.
        warnings.filterwarnings("ignore", category=RuntimeWarning, module="dataclasses_json")
        with self.naming_mistakes():
            if content.startswith(b"glTF"):
                self.gltf = pygltflib.GLTF2.load_from_bytes(content)
            else:
                self.gltf = pygltflib.GLTF2.from_json(json.dumps(json.loads(content)), infer_missing=True)
            version = str(self.gltf.asset.version)
            missing = [name for name in self.gltf.extensionsRequired or () if name not in KNOWN_EXTENSIONS]
        if not version.startswith("2."):
            raise PipelineError(f"{path} is glTF {version}, and only 2.0 is read. Export it again.")
        if missing:
            raise PipelineError(
                f"{path} requires {', '.join(missing)}, which is not supported. Export it without that extension."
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
        return as_json(entry(self.gltf.materials, index, "material"))

    def local_file(self, uri: str) -> Path:
        parts = urlsplit(uri)
        if parts.scheme or parts.netloc:
            raise PipelineError(
                f"{self.path} names {uri:.200}, and nothing is ever fetched. Put that file beside the asset, and name "
                "it by a relative path."
            )
        return self.path.parent / unquote(uri).replace("\\", "/")

    def _bytes_at(self, uri: str) -> bytes:
        if _is_data(uri):
            header, _, payload = uri.partition(",")
            return base64.b64decode(payload) if header.endswith(";base64") else unquote_to_bytes(payload)
        file = self.local_file(uri)
        require_file(file, MAX_BYTES)
        return file.read_bytes()

    def view(self, index: int) -> memoryview:
        """Return the bytes of a buffer view."""
        view = entry(self.gltf.bufferViews, index, "buffer view")
        if view.buffer not in self.buffers:
            uri = entry(self.gltf.buffers, view.buffer, "buffer").uri
            self.buffers[view.buffer] = self._bytes_at(uri) if uri else self.gltf.binary_blob() or b""
        start = view.byteOffset or 0
        content = memoryview(self.buffers[view.buffer])[start : start + view.byteLength]
        if len(content) != view.byteLength:
            raise ValueError(f"buffer view {index} reaches past the end of its buffer")
        return content

    def image_of(self, texture_index: int) -> int:
        """Return the index of a texture's image."""
        texture = entry(self.gltf.textures, texture_index, "texture")
        return (texture.extensions or {}).get("EXT_texture_webp", {}).get("source", texture.source)

    def sampler_of(self, texture_index: int) -> Json:
        index = entry(self.gltf.textures, texture_index, "texture").sampler
        return {} if index is None else as_json(entry(self.gltf.samplers, index, "sampler"))

    def image_bytes(self, index: int) -> bytes:
        image = entry(self.gltf.images, index, "image")
        return self._bytes_at(image.uri) if image.uri else bytes(self.view(image.bufferView))


def other_files(path: Path) -> list[Path]:
    """Return the files that hold an asset's images, as far as they exist."""
    asset = Asset(path)
    gltf = asset.gltf
    with asset.naming_mistakes():
        views = [gltf.bufferViews[image.bufferView] for image in gltf.images if not image.uri]
        uris = [image.uri for image in gltf.images] + [gltf.buffers[view.buffer].uri for view in views]
    files = (asset.local_file(uri) for uri in uris if uri and not urlsplit(uri).scheme and not urlsplit(uri).netloc)
    return [file for file in dict.fromkeys(files) if file.is_file()]
