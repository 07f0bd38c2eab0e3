"""Directions from a table's columns of angles, which may or may not state their unit."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from pipeline import spherical
from pipeline.errors import PipelineError
from pipeline.readers.measured.table_headings import ANGLES, DEGREE, RADIAN, Column
from pipeline.readers.measured.table_rows import Locate, refuse_bad_rows

MAX_POLAR_RADIANS = 3.2  # nobody measures only within 3.2° of the normal
MAX_AZIMUTH_RADIANS = 4 * np.pi  # the sum of two azimuths may pass one turn


def _largest(numbers: Mapping[str, np.ndarray], columns: Sequence[Column]) -> float:
    return max(float(np.abs(numbers[column.name]).max()) for column in columns)


def _contradicts(unit: float, kind: str, angles: np.ndarray) -> bool:
    """Whether angles that state no unit look as if they were in another than `unit`."""
    largest = np.abs(angles).max()
    if unit == RADIAN:
        return kind == "phi" and largest > MAX_AZIMUTH_RADIANS  # a polar angle is checked later, row by row
    if (angles == np.round(angles)).all():
        return False
    if kind == "theta":
        return largest <= MAX_POLAR_RADIANS
    return 1 < largest <= 2 * np.pi + 0.01  # a smaller azimuth is an instrument's jitter about zero


def _units(path: Path, columns: Sequence[Column], numbers: Mapping[str, np.ndarray]) -> dict[str, float]:
    """The size of each column's unit, in radians."""
    stated = {column.name: column.factor for column in columns if column.factor is not None}
    polar = [column for column in columns if column.name.startswith("theta")]
    inferred = DEGREE if _largest(numbers, polar) > MAX_POLAR_RADIANS else RADIAN

    # A column with no unit follows the other angle of its kind, or else any other, unless its numbers disagree.
    units = dict(stated)
    for kind in ("theta", "phi"):
        bare = [column.name for column in columns if column.name.startswith(kind) and column.name not in stated]
        if not bare:
            continue
        same_kind = [unit for name, unit in stated.items() if name.startswith(kind)]
        unit = [*same_kind, *stated.values(), inferred][0]
        angles = np.concatenate([numbers[name] for name in bare])
        if _contradicts(unit, kind, angles):
            raise PipelineError(
                f"{path}: the unit of {' and '.join(bare)} is unclear. The largest number there is "
                f"{np.abs(angles).max():.4g}, which does not suit the unit of the other angles. Write (deg) or (rad) "
                "in the heading of each angle."
            )
        units |= dict.fromkeys(bare, unit)
    return units


def directions_from_angles(
    path: Path, columns: Sequence[Column], numbers: Mapping[str, np.ndarray], locate: Locate
) -> tuple[np.ndarray, np.ndarray]:
    """wi and wo, each [N, 3], from the numbers [N] of each column. A missing phi_i is zero."""
    units = _units(path, [column for column in columns if column.name in ANGLES], numbers)
    radians = {name: unit * numbers[name] for name, unit in units.items()}

    def direction(side: str) -> np.ndarray:
        theta = radians[f"theta_{side}"]
        phi = radians.get(f"phi_{side}", np.zeros(1))
        refuse_bad_rows(np.abs(theta) > np.pi + 0.01, locate, lambda _: f"theta_{side} is over 180°. Check its unit.")
        # A scan in one plane passes through the normal to negative polar angles.
        return spherical.from_angles(np.cos(theta), phi + np.pi * (theta < 0))

    return direction("i"), direction("o")
