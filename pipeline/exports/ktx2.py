"""A latent texture as a KTX 2.0 file: an uncompressed array of RGBA8 layers, with all of its MIP levels."""

import struct

from pipeline.model.latent_texture import LatentTexture

IDENTIFIER = b"\xabKTX 20\xbb\r\n\x1a\n"
WRITER = b"KTXwriter\0python -m pipeline.export\0"
R8G8B8A8_UNORM = 37  # Vulkan's number for the format
HEADER = struct.Struct("<12s9I4I2Q")
LEVEL_ENTRY = struct.Struct("<3Q")
CHANNEL_IDS = (0, 1, 2, 15)  # red, green, blue and alpha


def _format_descriptor() -> bytes:
    """Return the description of four linear bytes with straight alpha, in the Khronos Data Format."""
    samples = b"".join(
        struct.pack("<HBB4xII", 8 * index, 7, channel, 0, 255) for index, channel in enumerate(CHANNEL_IDS)
    )
    colours = struct.pack("<4B", 1, 0, 1, 0)  # the RGB model, no primaries, a linear transfer function, no flags
    block_size = 24 + len(samples)
    block = struct.pack("<IHH", 0, 2, block_size) + colours + struct.pack("<4xB7x", 4) + samples
    return struct.pack("<I", 4 + block_size) + block


def ktx2_bytes(texture: LatentTexture) -> bytes:
    """Layer K holds channels 4K to 4K + 3. The first row is at v = 0."""
    layers = len(texture.scale) // 4
    levels = [texels.reshape(-1, layers, 4).swapaxes(0, 1).tobytes() for texels in texture.levels()]
    descriptor = _format_descriptor()
    keys = struct.pack("<I", len(WRITER)) + WRITER + bytes(-len(WRITER) % 4)
    descriptor_start = HEADER.size + LEVEL_ENTRY.size * len(levels)
    keys_start = descriptor_start + len(descriptor)

    # The index lists the finest level first, but the file stores it last.
    index = []
    start = keys_start + len(keys) + sum(map(len, levels))
    for level in levels:
        start -= len(level)
        index.append(LEVEL_ENTRY.pack(start, len(level), len(level)))

    header = HEADER.pack(
        IDENTIFIER,
        *(R8G8B8A8_UNORM, 1),  # with the size of its type
        *(texture.grid.width, texture.grid.height, 0),
        *(layers, 1, len(levels), 0),  # with one face, and no supercompression
        *(descriptor_start, len(descriptor), keys_start, len(keys), 0, 0),
    )
    return b"".join([header, *index, descriptor, keys, *reversed(levels)])
