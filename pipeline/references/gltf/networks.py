"""The extension in which a glTF asset carries networks: how a model is packed, and read back. See docs/gltf.md."""

import json
import struct
import tempfile
import zlib
from pathlib import Path

import numpy as np
import safetensors.numpy

from pipeline.errors import PipelineError
from pipeline.model.latent_texture import BYTES, Grid, LatentTexture
from pipeline.model.model_file import MODEL_FILE, Model
from pipeline.references.gltf.asset import Asset, Json, entry

NETWORKS = "NEURAL_materials_network"
VERSION = 1
MAX_MODEL_BYTES = 2**28  # without its latents
MAX_LATENT_BYTES = 2**31


def _metadata(content: bytes) -> dict[str, str]:
    """Return the metadata of a safetensors file, which its library reads only from a path."""
    (length,) = struct.unpack_from("<Q", content)
    return json.loads(content[8 : 8 + length])["__metadata__"]


def packed_model(model: Model) -> bytes:
    """Return the model's file without the texels of its latents, compressed."""
    with tempfile.TemporaryDirectory() as folder:
        model.replace(own_state={}, material=_without_paths(model.material)).save(Path(folder, MODEL_FILE))
        content = Path(folder, MODEL_FILE).read_bytes()
    tensors = {name: x for name, x in safetensors.numpy.load(content).items() if not name.startswith(BYTES)}
    return zlib.compress(safetensors.numpy.save(tensors, _metadata(content)), 9)


def _without_paths(material: Json) -> Json:
    """An asset is given to others, so it does not say where the source lies on its author's disk."""
    return {key: value for key, value in material.items() if key != "source"}


def packed_latents(texture: LatentTexture, first_level: int) -> bytes:
    """Return the levels from this one on, a channel at a time, with each byte less the one before it in its row."""
    planes = (np.moveaxis(level, 2, 0) for level in texture.levels()[first_level:])
    return zlib.compress(b"".join(np.diff(x, axis=2, prepend=np.uint8(0)).tobytes() for x in planes))


def _inflated(content: memoryview, limit: int) -> bytes:
    stream = zlib.decompressobj()
    try:
        inflated = stream.decompress(content, limit + 1)
    except zlib.error:
        raise ValueError("a network's data is damaged") from None
    if not stream.eof:
        raise ValueError(f"a network's data is cut short, or is longer than {limit:,} bytes")
    return inflated


def _levels(asset: Asset, latents: Json) -> list[np.ndarray]:
    """Return the bytes [height, width, channels] of every level. Those that the file lacks repeat its first."""
    grid = Grid(latents["width"], latents["height"])
    channels = latents["channels"]
    first_level = latents["firstLevel"]
    if not 0 < grid.starts[-1] * channels <= MAX_LATENT_BYTES:
        raise ValueError(f"a network's latents are empty, or past the limit of {MAX_LATENT_BYTES:,} bytes")
    starts = channels * (np.array(grid.starts[first_level:]) - entry(grid.starts[:-1], first_level, "level"))
    differences = np.frombuffer(_inflated(asset.view(latents["bufferView"]), int(starts[-1])), np.uint8)

    stored = [
        np.moveaxis(piece.reshape(channels, height, width).cumsum(axis=2, dtype=np.uint8), 0, 2)
        for piece, (width, height) in zip(np.split(differences, starts[1:-1]), grid.sizes[first_level:], strict=True)
    ]
    rows, columns, _ = stored[0].shape
    finer = [
        stored[0][np.arange(height) * rows // height][:, np.arange(width) * columns // width]
        for width, height in grid.sizes[:first_level]
    ]
    return [*finer, *stored]


def network_of(asset: Asset, use: Json) -> Json:
    """Return the entry of the network that a material's extension names."""
    extension = asset.gltf.extensions[NETWORKS]
    if extension["version"] != VERSION:
        raise PipelineError(
            f"{asset.path} has version {extension['version']} of {NETWORKS}, and this release reads {VERSION}. "
            "Upgrade the package."
        )
    return entry(extension["networks"], use["network"], "network")


def model_file(asset: Asset, network: Json) -> bytes:
    """Return a network as an ordinary model file."""
    content = _inflated(asset.view(network["model"]), MAX_MODEL_BYTES)
    try:
        tensors = safetensors.numpy.load(content)
    except safetensors.SafetensorError:
        raise ValueError("a network's model is damaged") from None
    if "latents" in network:
        levels = _levels(asset, network["latents"])
        tensors |= {f"{BYTES}{level}": np.ascontiguousarray(texels) for level, texels in enumerate(levels)}
    return safetensors.numpy.save(tensors, _metadata(content))
