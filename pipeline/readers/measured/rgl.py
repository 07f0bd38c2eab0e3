"""A check of RGL `.bsdf` files. Mitsuba maps them into memory unchecked, and crashes on a truncated one."""

import math
import struct
from pathlib import Path
from typing import BinaryIO

from pipeline.errors import PipelineError
from pipeline.readers.measured.foreign import refuse_foreign_format

MAGIC = b"tensor_file\0"
ITEM_BYTES = {1: 1, 2: 1, 3: 2, 4: 2, 5: 4, 6: 4, 7: 8, 8: 8, 9: 2, 10: 4, 11: 8}  # by the code of a field's type
MAX_FIELDS = 256
MAX_DIMENSIONS = 8
SOURCE = "https://rgl.epfl.ch/materials"


def _unpack(file: BinaryIO, layout: str) -> tuple[int, ...]:
    return struct.unpack(layout, file.read(struct.calcsize(layout)))


def _field_ends(file: BinaryIO) -> dict[bytes, int]:
    """Where each field's data ends, according to the header that follows the magic bytes."""
    _major_version, _minor_version, field_count = _unpack(file, "<BBI")
    ends = {}
    for _ in range(min(field_count, MAX_FIELDS)):
        (name_length,) = _unpack(file, "<H")
        name = file.read(name_length)
        dimensions, item_type, offset = _unpack(file, "<HBQ")
        shape = _unpack(file, f"<{min(dimensions, MAX_DIMENSIONS)}Q")
        ends[name] = offset + ITEM_BYTES[item_type] * math.prod(shape)
    return ends


def check(path: Path) -> None:
    """Refuse a file that is not a complete RGL material in RGB."""
    with path.open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            refuse_foreign_format(path)
            raise PipelineError(
                f"{path} is not an RGL .bsdf file. If it is from {SOURCE}, download it again. Give other "
                "measurements as a CSV table (docs/materials.md, Tables)."
            )
        try:
            ends = _field_ends(file)
        except (struct.error, KeyError):
            ends = {}
    if not ends or max(ends.values()) > path.stat().st_size:
        raise PipelineError(f"{path} is truncated or damaged. Download it again from {SOURCE}.")
    if b"wavelengths" in ends:
        raise PipelineError(f"{path} holds spectral data, and the network fits RGB. Use the material's _rgb.bsdf file.")
