"""The one place where Dr.Jit's memory becomes PyTorch's, through DLPack and with no copy.

`Array3f.torch()` launches a kernel and copies. Only an evaluated flat array exports as it is, so the sampling
kernel itself writes its results into one.
"""

import math
from collections.abc import Sequence

import drjit as dr
import mitsuba as mi
import torch

from pipeline.runtime import device_of


def device() -> torch.device:
    """Return the device on which Dr.Jit's arrays are."""
    return torch.device(device_of(mi.variant()))


def pack_rows(columns: Sequence["mi.Float"], count: int, rows: "mi.UInt32 | None" = None) -> "mi.Float":
    """Schedule the columns as `count` rows of one flat buffer. A constant column, of width 1, fills all rows.

    `rows` is a permutation that says which row each lane fills. By default, that is the one with its own number.
    """
    buffer = dr.empty(mi.Float, count * len(columns))
    rows = dr.arange(mi.UInt32, count) if rows is None else rows
    dr.scatter(buffer, mi.ArrayXf(*columns), rows, mode=dr.ReduceMode.Permute)
    dr.schedule(buffer)
    return buffer


def to_torch(buffer: "mi.Float | mi.UInt32", shape: Sequence[int]) -> torch.Tensor:
    """A view of an evaluated buffer, which keeps the memory alive.

    On CUDA, use it on PyTorch's default stream only. Dr.Jit's stream is a blocking one, so the two are ordered both
    ways with no host synchronisation; a side stream would race with the next launch.
    """
    # The tensor owns a handle of its own: through the caller's, a later update would recycle the memory.
    return torch.from_dlpack(type(buffer)(buffer))[: math.prod(shape)].view(*shape)
