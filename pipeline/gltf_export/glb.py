"""A .glb file that is being written."""

import copy
import json
import struct
from typing import Any

import numpy as np

from pipeline.errors import PipelineError
from pipeline.exports.ownership import WRITER
from pipeline.references.gltf.accessors import COMPONENT_TYPES, COMPONENTS
from pipeline.references.gltf.asset import MAX_BYTES, MESHOPT_EXTENSIONS, Asset, Json
from pipeline.references.textured.image_files import decode

VERTICES, INDICES = 34962, 34963  # what a buffer view is for, by OpenGL's numbers
MEDIA_TYPES = {b"\x89P": "image/png", b"\xff\xd8": "image/jpeg", b"RI": "image/webp", b"\xabK": "image/ktx2"}
MEDIA_TYPES[b"\0\0"] = "image/avif"


def as_text(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":"), allow_nan=False).encode()


def _extension_names(part: object) -> set[str]:
    """Return the names of all the extensions inside a part of a document."""
    if isinstance(part, list):
        return set().union(*map(_extension_names, part))
    if not isinstance(part, dict):
        return set()
    inner = [value for key, value in part.items() if key != "extras"]
    return set(part.get("extensions", ())) | _extension_names(inner)


class Glb:
    """A glTF document, and the one buffer that holds all its data."""

    def __init__(self) -> None:
        self.document: Json = {"asset": {"version": "2.0"}, "buffers": [{}]}
        self.binary = bytearray()
        self._images: dict[bytes, int] = {}

    @classmethod
    def copy_of(cls, asset: Asset) -> "Glb":
        """Return the asset as it is, with the buffers and images that it keeps in other files brought inside."""
        glb = cls()
        glb.document = copy.deepcopy(asset.document) | {"buffers": [{}]}
        for index, view in enumerate(glb.document.get("bufferViews", ())):
            view |= {"buffer": 0, "byteOffset": glb._append(asset.view(index))}
            for name in MESHOPT_EXTENSIONS:  # The plain copy of its data is the one that was just read.
                view.get("extensions", {}).pop(name, None)
        used = glb.document.get("extensionsUsed", ())
        glb.document["extensionsUsed"] = [name for name in used if name not in MESHOPT_EXTENSIONS]

        for index, image in enumerate(glb.document.get("images", ())):
            if image.pop("uri", None):
                content = asset.image_bytes(index)
                if not content.startswith(b"\xabKTX"):  # It must be an image, so that no other file is copied.
                    decode(content, f"{asset.path}: image {index}")
                if content[:2] not in MEDIA_TYPES:
                    raise ValueError(f"image {index} is of a format that glTF does not have")
                image |= {"bufferView": glb.view(content), "mimeType": MEDIA_TYPES[content[:2]]}
        return glb

    def _append(self, content: bytes | memoryview) -> int:
        self.binary += bytes(-len(self.binary) % 4)
        self.binary += content
        return len(self.binary) - len(content)

    def add(self, kind: str, entry: Json) -> int:
        """Add an entry to one of the document's lists, and return its index."""
        self.document.setdefault(kind, []).append(entry)
        return len(self.document[kind]) - 1

    def shared(self, kind: str, entry: Json) -> int:
        """Return the index of an equal entry, which is added if there is none."""
        entries = self.document.get(kind, [])
        return entries.index(entry) if entry in entries else self.add(kind, entry)

    def view(self, content: bytes, **more: Any) -> int:
        return self.add(
            "bufferViews", {"buffer": 0, "byteOffset": self._append(content), "byteLength": len(content)} | more
        )

    def accessor(self, values: np.ndarray, target: int = VERTICES) -> int:
        """Add an array [count, components], with its bounds."""
        component_type = next(number for number, name in COMPONENT_TYPES.items() if np.dtype(name) == values.dtype)
        entry = {
            "bufferView": self.view(values.tobytes(), target=target),
            "componentType": component_type,
            "count": len(values),
            "type": next(name for name, count in COMPONENTS.items() if count == values.shape[1]),
            "min": values.min(axis=0).tolist(),
            "max": values.max(axis=0).tolist(),
        }
        return self.add("accessors", entry)

    def texture(self, image: bytes, sampler: Json) -> int:
        if image not in self._images:
            self._images[image] = self.add(
                "images", {"bufferView": self.view(image), "mimeType": MEDIA_TYPES[image[:2]]}
            )
        return self.shared("textures", {"source": self._images[image], "sampler": self.shared("samplers", sampler)})

    def content(self) -> bytes:
        """Return the file. It starts with the mark by which a later export knows it."""
        binary = bytes(self.binary) + bytes(-len(self.binary) % 4)
        about = {key: value for key, value in self.document["asset"].items() if key != "generator"}
        used = sorted({*self.document.get("extensionsUsed", ()), *_extension_names(self.document)})
        document: Json = {"asset": {}} | self.document
        document |= {"asset": {"generator": WRITER} | about, "extensionsUsed": used}
        document["buffers"] = [{"byteLength": len(binary)}] if binary else []
        text = as_text({key: value for key, value in document.items() if value != []})
        text += b" " * (-len(text) % 4)

        chunks = struct.pack("<I4s", len(text), b"JSON") + text
        if binary:
            chunks += struct.pack("<I4s", len(binary), b"BIN\0") + binary
        if len(chunks) > MAX_BYTES:
            raise PipelineError(f"The asset would have {len(chunks):,} bytes, and the limit is {MAX_BYTES:,}.")
        return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks
