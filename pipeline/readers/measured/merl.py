"""MERL `.binary` tables (Matusik et al. 2003), looked up inside the sampling kernel.

A file is three little-endian int32 sizes (90, 90, 180), then float64 planes for red, green and blue, each indexed
by [θh, θd, φd]. θh is spaced quadratically, φd covers half a turn, and a negative entry was not measured.
"""

import math
from pathlib import Path

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.errors import PipelineError
from pipeline.files import require_file
from pipeline.model.encoding import Support
from pipeline.readers.formats import FileRequest
from pipeline.references.base import Facts, Reference

SHAPE = (90, 90, 180)
CHANNEL_SCALE = np.array([1.0, 1.15, 1.66]) / 1500
HEADER_BYTES = 12
FILE_BYTES = HEADER_BYTES + 3 * math.prod(SHAPE) * 8


def read_table(path: Path) -> np.ndarray:
    """Return f as [θh, θd, φd, 4]: RGB, and 1 where it was measured. Missing entries are all zero."""
    require_file(path, 2 * FILE_BYTES)
    content = path.read_bytes()
    if content[:HEADER_BYTES] != np.array(SHAPE, "<i4").tobytes():
        raise PipelineError(f"{path} is not a MERL file: it does not start with the sizes {SHAPE}. Download it again.")
    if len(content) != FILE_BYTES:
        raise PipelineError(
            f"{path} is truncated or damaged: it has {len(content):,} bytes, and a MERL file has {FILE_BYTES:,}. "
            "Download it again."
        )
    rgb = np.frombuffer(content, "<f8", offset=HEADER_BYTES).reshape(3, -1).T * CHANNEL_SCALE
    measured = ((rgb >= 0) & (rgb < 1e30)).all(axis=1, keepdims=True)
    return np.hstack([np.where(measured, rgb, 0), measured]).astype(np.float32).reshape(*SHAPE, 4)


def table_index(wi: "mi.Vector3f", wo: "mi.Vector3f") -> "mi.UInt32":
    """Return the cell of Rusinkiewicz's half and difference angles that a pair falls in."""
    # The difference vector is wi, seen in a frame about the half vector.
    h = dr.normalize(wi + wo)
    sin_h = dr.norm(h.xy)
    bitangent = dr.select(sin_h > 1e-9, mi.Vector3f(-h.y, h.x, 0) / sin_h, mi.Vector3f(0, 1, 0))
    d = mi.Vector3f(dr.dot(wi, dr.cross(bitangent, h)), dr.dot(wi, bitangent), dr.dot(wi, h))

    # Each angle becomes a fraction of its axis of the table.
    phi_d = dr.atan2(d.y, d.x)
    fractions = (
        dr.safe_sqrt(dr.atan2(sin_h, h.z) / (dr.pi / 2)),
        dr.atan2(dr.norm(d.xy), d.z) / (dr.pi / 2),
        dr.select(phi_d < 0, phi_d + dr.pi, phi_d) / dr.pi,
    )
    index = mi.UInt32(0)
    for fraction, size in zip(fractions, SHAPE, strict=True):
        index = index * size + dr.minimum(mi.UInt32(dr.maximum(fraction * size, 0)), size - 1)
    return index


class Merl(Reference):
    """The nearest cell of a table [θh, θd, φd, 4]."""

    facts = Facts(is_noisy=False, is_textured=False, support=Support())
    is_builtin = True

    def __init__(self, table: np.ndarray) -> None:
        self.table = mi.Float(table.ravel())

    def _look_up(self, wi: "mi.Vector3f", wo: "mi.Vector3f") -> "mi.Vector4f":
        return dr.gather(mi.Vector4f, self.table, table_index(wi, wo), (wi.z > 0) & (wo.z > 0))

    def estimate(self, si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", sampler: "mi.Sampler") -> "mi.Color3f":
        return mi.Color3f(self._look_up(si.wi, wo).xyz) * dr.abs(wo.z)

    def is_known(self, wi: "mi.Vector3f", wo: "mi.Vector3f") -> "mi.Bool":
        return (wi.z <= 0) | (wo.z <= 0) | (self._look_up(wi, wo).w > 0)


def read(request: FileRequest) -> Merl:
    return Merl(read_table(request.path))
