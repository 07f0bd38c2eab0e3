"""A table whose rows each have a uv, as a `Capture`. The rows that share a pair of directions are one photograph."""

import hashlib
import logging
import math
from pathlib import Path

import numpy as np

from pipeline import spherical
from pipeline.errors import PipelineError
from pipeline.readers.photographs.stack import MAX_PHOTOS, MAX_PIXELS, MAX_TEXELS, MIN_PHOTOS, MIN_SIDE, unit_for
from pipeline.references.photographed.capture import MISSING, Capture, packed
from pipeline.references.rows import Rows

log = logging.getLogger(__name__)

ROWS_PER_TEXEL = 64  # where uv lies on no lattice
LEAST_FILLED = 0.25  # of a stack's pixels have a row, or its pictures are too empty to blend
UV_STEPS = 2**16  # Two numbers that are nearer than one of these are the same.
DIRECTION_STEPS = 2**8


def _lattice(numbers: np.ndarray) -> np.ndarray | None:
    """Return the column of each number, if they are all the centres, corners or ends of a few equal cells."""
    distinct = np.unique(np.rint(numbers * UV_STEPS)) / UV_STEPS
    if not MIN_SIDE <= len(distinct) <= len(numbers) / MIN_PHOTOS:
        return None
    places = (numbers - distinct[0]) / (distinct[-1] - distinct[0]) * (len(distinct) - 1)
    covers_all = distinct[0] <= 1 / len(distinct) and distinct[-1] >= 1 - 1.01 / len(distinct)
    return np.rint(places).astype(int) if covers_all and np.abs(places - np.rint(places)).max() < 0.25 else None


def _texels(uv: np.ndarray) -> tuple[np.ndarray, int, int]:
    """Return each row's texel, and the height and the width of the texture."""
    column, row = map(_lattice, uv.T)
    if column is not None and row is not None and (column.max() + 1) * (row.max() + 1) <= min(MAX_TEXELS, len(uv)):
        return row * (column.max() + 1) + column, int(row.max() + 1), int(column.max() + 1)
    side = max(round(math.sqrt(len(uv) / ROWS_PER_TEXEL)), MIN_SIDE)
    log.info(f"The rows lie on no lattice of uv, so they are gathered into {side} × {side} texels.")
    column, row = np.minimum(uv * side, side - 1).astype(int).T
    return row * side + column, side, side


def _ranks(groups: np.ndarray) -> np.ndarray:
    """Return each row's place among those of its group, in a random order."""
    order = np.lexsort((np.random.default_rng(0).random(len(groups)), groups))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _shared_pairs(pairs: np.ndarray) -> np.ndarray:
    """Return a number for each row, which those with the same pair of directions share."""
    steps = np.rint((pairs + 1) * DIRECTION_STEPS).astype(np.int64)
    return np.unique(steps @ 2 ** (10 * np.arange(6, dtype=np.int64)), return_inverse=True)[1]


def capture_of(path: Path, rows: Rows) -> Capture:
    """Return the rows as pictures of their f·cos."""
    assert rows.point is not None
    if rows.point.min() < 0 or rows.point.max() > 1:
        raise PipelineError(
            f"{path} has a u or a v outside the range from 0 to 1. Divide pixels by the picture's size."
        )
    if min(rows.wi[:, 2].min(), rows.wo[:, 2].min()) <= 0:
        raise PipelineError(f"{path} has uv, and so is a flat sample, but not all its directions are above that.")
    if (rows.value < 0).any():
        log.warning(f"{path}: {np.mean(rows.value < 0):.2%} of its values are negative, and are read as 0.")
    pairs = np.hstack([rows.wi, rows.wo])
    texel, height, width = _texels(rows.point)

    # If it is no stack of pictures, each texel's first row goes into the first picture, and so on.
    photo = _shared_pairs(pairs)
    is_filled = len(pairs) >= LEAST_FILLED * (photo.max() + 1) * height * width
    is_stack = is_filled and len(np.unique(photo * (height * width) + texel)) == len(photo)
    if not is_stack:
        photo = _ranks(texel)
    count = int(photo.max()) + 1
    if not MIN_PHOTOS <= count <= MAX_PHOTOS or count * height * width > MAX_PIXELS:
        raise PipelineError(
            f"{path} has up to {count:,} rows at one uv, and there must be {MIN_PHOTOS} to {MAX_PHOTOS:,}, about as "
            "many everywhere. If it is of a uniform material, remove its uv."
        )

    unit = unit_for(float(rows.value.mean()))
    pixels = np.zeros((count, height * width, 4), np.float16)
    pixels[..., 3] = MISSING
    pixels[photo, texel] = packed(rows.value / unit, np.zeros(rows.value.shape, bool), np.ones(len(pairs), bool))
    directions = None
    if not is_stack:
        directions = np.tile(np.array([0, 0, 1, 0, 0, 1], np.float32), (count, height, width, 1))
        directions.reshape(count, -1, 6)[photo, texel] = pairs

    sums = np.column_stack([np.bincount(photo, column) for column in pairs.T])
    cameras, lamps = (np.pad(spherical.normalized(x), ((0, 0), (0, 1))) for x in (sums[:, :3], sums[:, 3:]))
    digest = hashlib.sha256(np.hstack([pairs, rows.value, rows.point]).tobytes()).hexdigest()
    names = tuple(f"picture {number}" for number in range(1, count + 1))
    return Capture(names, pixels.reshape(count, height, width, 4), cameras, lamps, digest, 1.0, directions, unit)
