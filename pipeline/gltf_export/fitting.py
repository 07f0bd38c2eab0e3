"""Finding the closest standard material at each of some points, by the method of Levenberg and Marquardt."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.gltf_export.shading import Shader, Values
from pipeline.gltf_export.subject import Subject
from pipeline.gltf_export.unknowns import UNKNOWNS, Start, as_parameters, core_starts, extension_starts
from pipeline.quality.images import decibels

NUDGE = 2e-3  # of an unknown, for a finite difference
SCOUTING_STEPS = 6  # from each start. Only the best goes on.
FINAL_STEPS = 10
LEAST_GAIN = 0.7  # in dB, for which an extension is worth having
LEAST_GAIN_WITH_MAPS = 1.5  # Free at each point, it gains about half of this by following the noise.
MOST_LOSS = 0.2  # in dB, for which a map may become a constant
BRIGHTEST = 100.0  # times white. The eighth power of much more would overflow.
NEARLY = 0.05  # A constant metalness this close to 0 or 1 becomes that.


class Solution(NamedTuple):
    """The unknowns [P, length] at each point, and how well they fit."""

    unknowns: Values
    errors: np.ndarray  # [P], mean squares
    curvature: np.ndarray  # [P, n, n] of the error, by the n numbers that were free

    @property
    def psnr(self) -> float:
        return decibels(self.errors.mean())


def _toned(radiance: np.ndarray) -> np.ndarray:
    """Return about what a display shows. Its end at white is rounded, so that a highlight still has a gradient."""
    radiance = np.clip(radiance, 0, BRIGHTEST) + np.float32(2e-5)
    eighth_power = np.square(np.square(np.square(radiance)))
    return (radiance / np.sqrt(np.sqrt(np.sqrt(1 + eighth_power)))) ** np.float32(1 / 2.2)


def by_name(names: Sequence[str], numbers: np.ndarray) -> Values:
    """Divide numbers [..., n] among the unknowns."""
    ends = np.cumsum([UNKNOWNS[name].length for name in names])
    return dict(zip(names, np.split(numbers, ends[:-1], axis=-1), strict=True))


def bounds(names: Sequence[str]) -> np.ndarray:
    """Return the lowest and the highest values [2, n] of the unknowns' numbers."""
    return np.array([(x.low, x.high) for x in (UNKNOWNS[name] for name in names) for _ in range(x.length)]).T


class _Problem:
    """The least squares of N independent searches at each of P points. Their free numbers are [N, P, n]."""

    def __init__(self, shader: Shader, starts: Sequence[Values], fixed: Collection[str]) -> None:
        self.shader = shader
        self.given = starts[0]
        self.names = [name for name in self.given if name not in fixed]
        self.low, self.high = bounds(self.names)
        self.start = np.stack([np.hstack([start[name] for name in self.names]) for start in starts])
        self.target = _toned(shader.trial.pixels)

    def unknowns(self, free: np.ndarray) -> Values:
        """Return the fixed unknowns beside these free ones."""
        fixed = {name: np.broadcast_to(x, (*free.shape[:-1], x.shape[-1])) for name, x in self.given.items()}
        return fixed | by_name(self.names, free)

    def linearised(self, free: np.ndarray) -> list[np.ndarray]:
        """Return the error [N, P], and half of its gradient [N, P, n] and of its curvature [N, P, n, n]."""
        searches, points, count = free.shape
        nudge = np.where(free + NUDGE > self.high, -NUDGE, NUDGE)
        nudged = free + nudge * np.eye(count + 1, count, -1)[:, None, None]
        parameters = as_parameters(self.unknowns(nudged.reshape(-1, points, count)))
        misses = [
            (_toned(self.shader.trial.pixels_of(self.shader.of_values(parameters, viewer))) - self.target) * share**0.5
            for viewer, share in self.shader.viewers.items()
        ]
        residuals = np.concatenate(misses, axis=2).reshape(count + 1, searches, points, -1)

        residual = residuals[0]
        jacobian = np.moveaxis(residuals[1:] - residual, 0, 2) / nudge[..., None].astype(np.float32)
        size = self.target[0].size
        gradient = (jacobian @ residual[..., None])[..., 0] / size
        return [(residual**2).sum(axis=-1) / size, gradient, jacobian @ jacobian.swapaxes(2, 3) / size]

    def step(self, free: np.ndarray, gradient: np.ndarray, curvature: np.ndarray, damping: np.ndarray) -> np.ndarray:
        """Return the next guess. A number that presses against its bound stays there."""
        moves = ~(((free <= self.low) & (gradient > 0)) | ((free >= self.high) & (gradient < 0)))
        diagonal = damping[..., None] * (np.einsum("...ii->...i", curvature) + 1e-3) + 1e-7
        matrix = curvature * moves[..., None] * moves[..., None, :] + diagonal[..., None] * np.eye(free.shape[-1])
        change = np.linalg.solve(matrix, (gradient * moves)[..., None])[..., 0]
        return np.clip(free - change, self.low, self.high)


def ranked(shader: Shader, starts: Sequence[Values], steps: int, fixed: Collection[str] = ()) -> list[Solution]:
    """Improve each start for so many steps. Return the best at each point, then the second best, and so on."""
    problem = _Problem(shader, starts, fixed)
    free = problem.start
    model = problem.linearised(free)
    damping = np.full(free.shape[:2], 0.03)
    for _ in range(steps):
        guess = problem.step(free, model[1], model[2], damping)
        its_model = problem.linearised(guess)
        is_better = its_model[0] < model[0]
        for old, new in zip([free, *model], [guess, *its_model], strict=True):
            old[is_better] = new[is_better]
        damping *= np.where(is_better, 0.25, 8)

    errors, _, curvature = model
    places = [(searches, np.arange(errors.shape[1])) for searches in errors.argsort(axis=0, kind="stable")]
    return [Solution(problem.unknowns(free[place]), errors[place], curvature[place]) for place in places]


def descend(shader: Shader, starts: Sequence[Values], steps: int, fixed: Collection[str] = ()) -> Solution:
    """Improve each start for so many steps, and return the best at each point."""
    return ranked(shader, starts, steps, fixed)[0]


def _searched(shader: Shader, known: Values, starts: Sequence[Start]) -> Solution:
    """Scout from each start, which adds to what is known or replaces it, and then follow the best."""
    points = len(shader.trial.uv)
    spread = [
        {name: np.broadcast_to(x, (points, UNKNOWNS[name].length)).astype(float) for name, x in start.items()}
        for start in starts
    ]
    scouted = descend(shader, [known | start for start in spread], SCOUTING_STEPS)
    return descend(shader, [scouted.unknowns], FINAL_STEPS)


def _typical(solution: Solution, name: str, free: Sequence[str]) -> np.ndarray:
    """Return an unknown's median over the points, each of which counts as much as the unknown matters there."""
    weights = by_name(free, np.einsum("pii->pi", solution.curvature))[name].sum(axis=1) + 1e-12
    medians = []
    for column in solution.unknowns[name].T:
        order = column.argsort()
        medians.append(column[order][np.searchsorted(weights[order].cumsum(), weights.sum() / 2)])
    return np.tile(medians, (len(weights), 1))


class Search:
    """The closest material to a subject at a trial's points, with the extensions that help and no others.

    Attributes:
        constant: The unknowns that are the same at all points.
    """

    def __init__(self, subject: Subject, shader: Shader, enough: float, normals: Values) -> None:
        """Nothing is added past a PSNR of `enough`. `normals` has the x and y [P, 2] of those that are known."""
        self.shader = shader
        self.constant: list[str] = []
        varies = len(shader.trial.uv) > 1
        self.least_gain = LEAST_GAIN_WITH_MAPS if varies else LEAST_GAIN

        def with_normals(starts: Sequence[Start]) -> list[Start]:
            return [{name: normals.get(name, x) for name, x in start.items()} for start in starts]

        self.solution = _searched(shader, {}, with_normals(core_starts(subject)))
        extensions = []  # the unknowns that each has added
        for starts in extension_starts(subject):
            if self.solution.psnr > enough:
                break
            extended = _searched(shader, self.solution.unknowns, with_normals(starts))
            if extended.psnr > self.solution.psnr + self.least_gain:
                extensions.append(extended.unknowns.keys() - self.solution.unknowns.keys())
                self.solution = extended
        if varies:
            self._find_constants(enough)
        for names in reversed(extensions):
            self._try_without(names)

    def _try_without(self, names: Collection[str]) -> None:
        """An extension may have gained only by leading the search to a better place, or by a map that it has lost."""
        start = {name: value for name, value in self.solution.unknowns.items() if name not in names}
        simpler = descend(self.shader, [start], SCOUTING_STEPS, self.constant)
        if simpler.psnr > self.solution.psnr - self.least_gain:
            self.solution = simpler
            self.constant = [name for name in self.constant if name in start]

    @property
    def free(self) -> list[str]:
        return [name for name in self.solution.unknowns if name not in self.constant]

    def _find_constants(self, enough: float) -> None:
        """Give up each map that glTF does not have, and each that the others can make up for."""
        extensions_first = self.free[::-1]
        for name in sorted(extensions_first, key=lambda name: UNKNOWNS[name].has_map):
            if name == "base_colour":  # Something must be left to fit.
                continue
            typical = _typical(self.solution, name, self.free)
            if name == "metallic":  # An artist expects a plain 0 or 1, and 0 needs no channel.
                typical = np.where(abs(typical - typical.round()) < NEARLY, typical.round(), typical)
            start = self.solution.unknowns | {name: typical}
            simpler = descend(self.shader, [start], steps=3, fixed=[*self.constant, name])
            # Free at each point, a little metalness follows the noise as an extension does.
            most_loss = LEAST_GAIN_WITH_MAPS if name == "metallic" else MOST_LOSS
            if not UNKNOWNS[name].has_map or simpler.psnr > min(self.solution.psnr - most_loss, enough):
                self.solution = simpler
                self.constant.append(name)
