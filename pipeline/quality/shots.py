"""Rendering a scene with so many samples, or in so many seconds."""

import math
import time
from dataclasses import dataclass
from typing import NamedTuple

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.config import require_range
from pipeline.errors import PipelineError
from pipeline.rendering import scenes

MAX_SPP = 2**20
MAX_SECONDS = 3600
FIRST_SPP = 3  # Mitsuba has another kernel for powers of two, which the later counts would seldom use.
TRIAL_SHARE = 1 / 8  # of the time, for the render that finds the speed
TOLERANCE = 0.05  # of the time
PATIENCE = 2.5  # No further attempt begins once they have together taken so many times the time.
REFERENCE_FACTOR = 16  # over the most samples that any other picture has


class Shot(NamedTuple):
    """A rendered image. Its seconds are those of the kernels, so tracing and compiling are no part of them."""

    image: np.ndarray  # [height, width, 3], linear
    spp: int
    seconds: float

    @classmethod
    def take(cls, scene: "mi.Scene", spp: int, seed: int = 0) -> "Shot":
        with dr.scoped_set_flag(dr.JitFlag.KernelHistory, True):
            dr.kernel_history_clear()
            started = time.perf_counter()
            image = scenes.render(scene, spp, seed)
            if not dr.is_jit_v(mi.Float):  # A scalar variant has no kernels, and compiles nothing.
                return cls(image, spp, time.perf_counter() - started)
            milliseconds = sum(kernel["execution_time"] for kernel in dr.kernel_history())
        return cls(image, spp, milliseconds / 1e3)

    @property
    def sample_ns(self) -> float:
        """The time of one sample of one pixel."""
        return 1e9 * self.seconds / (self.spp * math.prod(self.image.shape[:2]))

    def spp_in(self, seconds: float) -> int:
        """Return how many samples would take this long."""
        return min(max(round(self.spp * seconds / max(self.seconds, 1e-9)), 1), MAX_SPP)


@dataclass(frozen=True)
class Allowance:
    """What each picture of a comparison gets. These are the settings of the same names in conf/render.yaml."""

    spp: int
    seconds: float | None = None
    reference_spp: int | None = None

    def __post_init__(self) -> None:
        if self.seconds is not None and not 0 < self.seconds <= MAX_SECONDS:
            raise PipelineError(f"seconds={self.seconds:g} is out of range. Use over 0, and up to {MAX_SECONDS:,}.")
        if self.reference_spp is not None:
            require_range("reference_spp", self.reference_spp, 1, MAX_SPP)

    def shoot(self, scene: "mi.Scene") -> Shot:
        """Render at equal samples or at equal time. A texture's filter must know the count, so that is found first."""
        if self.seconds is None:
            return Shot.take(scene, self.spp)
        shots = [Shot.take(scene, FIRST_SPP)]
        shots.append(Shot.take(scene, shots[-1].spp_in(TRIAL_SHARE * self.seconds) | 1))
        while not self.is_met_by(shots[-1]):
            spp = shots[-1].spp_in(self.seconds)
            if any(shot.spp == spp for shot in shots) or sum(shot.seconds for shot in shots) > PATIENCE * self.seconds:
                break
            shots.append(Shot.take(scene, spp))
        return min(shots, key=self._miss)

    def _miss(self, shot: Shot) -> float:
        return abs(shot.seconds / self.seconds - 1) if self.seconds else 0.0

    def is_met_by(self, shot: Shot) -> bool:
        return self._miss(shot) <= TOLERANCE

    def shoot_reference(self, scene: "mi.Scene", others: list[Shot]) -> Shot:
        """Render the picture that the others are held to. It shares no random numbers with them."""
        spp = self.reference_spp or min(REFERENCE_FACTOR * max(shot.spp for shot in others), MAX_SPP)
        return Shot.take(scene, spp, seed=1)
