"""Calling Dr.Jit functions from NumPy, for the work before and after training."""

from collections.abc import Callable, Sequence
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np


def uploaded(array_type: Any, values: np.ndarray) -> Any:
    """Return values [N] as a flat Dr.Jit array, in memory of its own.

    On a CPU, Dr.Jit would borrow NumPy's memory. A kernel's source depends on how that happens to be aligned, so the
    same work would be compiled several times.
    """
    if not len(values):
        return array_type()
    copy = array_type(np.ascontiguousarray(values)) * dr.opaque(array_type, 1)
    dr.eval(copy)
    return copy


def columns_to_device(array: np.ndarray) -> list["mi.Float"]:
    """Return each column of an array [N, K] as an `mi.Float`."""
    return [uploaded(mi.Float, column.astype(np.float32)) for column in array.T]


def to_device(array: np.ndarray) -> Any:
    """Return an array [N], [N, 2] or [N, 3] as an `mi.Float`, an `mi.Point2f` or an `mi.Vector3f`."""
    types = {(): mi.Float, (2,): mi.Point2f, (3,): mi.Vector3f}
    return types[array.shape[1:]](*columns_to_device(array[:, None] if array.ndim == 1 else array))


def to_host(result: Any, count: int) -> np.ndarray:
    """Return an evaluated Dr.Jit array as [count], and a vector or a list of K arrays as [count, K]."""
    if isinstance(result, list) or dr.depth_v(result) == 2:
        columns = [to_host(component, count) for component in result]
        return np.stack(columns, axis=1) if columns else np.zeros((count, 0), np.float32)
    return np.broadcast_to(result.numpy(), count).copy()  # A constant has only one lane.


def on_host(function: Callable[..., Any], *arrays: np.ndarray, lanes: int | None = None) -> Any:
    """Call a Dr.Jit function on NumPy arrays [N] or [N, K], in one kernel, and return its results likewise.

    `lanes` is the length of the results, if that is not N.
    """
    count = lanes or len(arrays[0])
    if not count:  # Dr.Jit has no empty kernel, so one lane finds the results' shapes.
        results = on_host(function, *(np.ones((1, *array.shape[1:])) for array in arrays))
        return tuple(result[:0] for result in results) if isinstance(results, tuple) else results[:0]
    results = function(*map(to_device, arrays))
    if not isinstance(results, tuple):
        dr.eval(results)
        return to_host(results, count)
    dr.eval(*results)  # Dr.Jit does not look inside a named tuple.
    return tuple(to_host(result, count) for result in results)


def replicated(value: Any, copies: int) -> Any:
    """Return a Dr.Jit array repeated so many times. A number, or an array of one lane, stays as it is."""
    return dr.tile(value, copies) if dr.is_array_v(value) and dr.width(value) > 1 else value


def new_sampler(seed: int, lanes: int) -> "mi.Sampler":
    """Return an `independent` sampler. Its seed is kept in memory, so another seed compiles no new kernel."""
    sampler = mi.load_dict({"type": "independent"})
    sampler.seed(seed, lanes)
    return sampler


def drawn_on_host(
    draw: Callable[["mi.Sampler", "mi.UInt32"], Sequence[Any]], count: int, seed: int
) -> list[np.ndarray]:
    """Return what `draw(sampler, seed)` gives for `count` lanes, as arrays [count, K]."""
    results = list(draw(new_sampler(seed, count), dr.opaque(mi.UInt32, seed)))
    dr.eval(results)
    return [to_host(result, count).reshape(count, -1) for result in results]
