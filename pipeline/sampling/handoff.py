"""The one place where Dr.Jit's memory becomes PyTorch's, through DLPack and with no copy.

`Array3f.torch()` launches a kernel and copies. Only an evaluated flat array exports as it is, so the sampling
kernel itself writes its results into one.
"""

import math
from collections.abc import Sequence

import drjit as dr
import mitsuba as mi
import torch


def pack_rows(columns: Sequence["mi.Float"], count: int) -> "mi.Float":
    """Schedule the columns as `count` rows of one flat buffer. A constant column, of width 1, fills all rows."""
    buffer = dr.empty(mi.Float, count * len(columns))
    dr.scatter(buffer, mi.ArrayXf(*columns), dr.arange(mi.UInt32, count), mode=dr.ReduceMode.Permute)
    dr.schedule(buffer)
    return buffer


def to_torch(buffer: "mi.Float", shape: Sequence[int]) -> torch.Tensor:
    """A view of an evaluated buffer, which keeps the memory alive.

    On CUDA, use it on PyTorch's default stream only. Dr.Jit's stream is a blocking one, so the two are ordered both
    ways with no host synchronisation; a side stream would race with the next launch.
    """
    # The tensor owns a handle of its own: through the caller's, a later update would recycle the memory.
    return torch.from_dlpack(mi.Float(buffer))[: math.prod(shape)].view(*shape)
