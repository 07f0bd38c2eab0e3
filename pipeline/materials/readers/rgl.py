"""A check of RGL `.bsdf` files. Mitsuba maps them into memory unchecked, and crashes on a truncated one."""

import math
import struct
from pathlib import Path
from typing import Any

from pipeline.errors import PipelineError

MAGIC = b"tensor_file\0"
ITEM_BYTES = {1: 1, 2: 1, 3: 2, 4: 2, 5: 4, 6: 4, 7: 8, 8: 8, 9: 2, 10: 4, 11: 8}
MAX_FIELDS = 256
SOURCE = "https://rgl.epfl.ch/materials"


def _field_ends(path: Path) -> dict[bytes, int]:
    """Where each field's data ends, by the file's header."""
    with path.open("rb") as file:

        def read(layout: str) -> tuple[Any, ...]:
            return struct.unpack(layout, file.read(struct.calcsize(layout)))

        if file.read(len(MAGIC)) != MAGIC:
            raise PipelineError(f"{path} is not an RGL .bsdf file. Download the material again from {SOURCE}.")
        _, _, count = read("<BBI")
        ends = {}
        for _ in range(min(count, MAX_FIELDS)):
            name = file.read(*read("<H"))
            dimensions, item_type, offset = read("<HBQ")
            ends[name] = offset + ITEM_BYTES[item_type] * math.prod(read(f"<{min(dimensions, 8)}Q"))
        return ends


def check(path: Path) -> None:
    try:
        ends = _field_ends(path)
    except (struct.error, KeyError):
        ends = {}
    if not ends or max(ends.values()) > path.stat().st_size:
        raise PipelineError(f"{path} is truncated or damaged. Download it again from {SOURCE}.")
    if b"wavelengths" in ends:
        raise PipelineError(f"{path} holds spectral data, and the network fits RGB. Use the material's _rgb.bsdf file.")
