"""Choosing the size and the compression of a stand-in's maps: the fewest bytes in all that keep it within the goal."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.gltf_export.maps import Map
from pipeline.gltf_export.shading import Shader, Values
from pipeline.quality.images import decibels

MARGIN = 0.5  # in dB over the goal, since the files are chosen by the very pictures that judge them
SLACK = 0.5  # in dB, that shrinking may cost a stand-in which has none to spare
LAMP_ALLOWANCE = 4.0  # One lamp shows about so many times the error that a studio does.
NEGLIGIBLE = 0.02  # of the error that may be added
PRICES = np.geomspace(1e3, 1e11, 161)  # in bytes, of all the error that may be added


class _Judge:
    """Gives a material's error in one trial, with the files that its maps have now."""

    def __init__(self, shader: Shader, factors: Values, maps: Sequence[Map]) -> None:
        self.shader = shader
        self.exact = {name: np.tile(factor, (len(shader.trial.uv), 1)) for name, factor in factors.items()}
        self.exact = self._values(maps)

    def _values(self, changed: Sequence[Map]) -> Values:
        return self.exact | {name: x for one in changed for name, x in one.at(self.shader.trial.uv).items()}

    def error(self, changed: Sequence[Map]) -> float:
        return self.shader.trial.error(self.shader.of_values(self._values(changed))[0])


class _Option(NamedTuple):
    """A file for one map, and the part of the allowed error that it uses up."""

    file: bytes
    cost: float


def _allowed(under_a_lamp: float, on_spheres: np.ndarray, goal: float) -> np.ndarray:
    """Return the most error in each trial, given that with exact maps. A studio's soft light alone would hide blur."""
    at_goal = 10 ** (-goal / 10)
    worst = on_spheres.max()
    most = at_goal * 10 ** (-MARGIN / 10)
    if worst >= most:
        most = (worst + at_goal) / 2 if decibels(worst) > goal else worst * 10 ** (SLACK / 10)
    with_lamp = max(under_a_lamp + LAMP_ALLOWANCE * at_goal, under_a_lamp * 10 ** (SLACK / 10))
    return np.array([with_lamp, *[most] * len(on_spheres)])


def shrink(maps: Sequence[Map], factors: Values, lamp: Shader, spheres: Sequence[Shader], goal: float) -> None:
    """Give each map its file."""
    judges = [_Judge(shader, factors, maps) for shader in (lamp, *spheres)]

    def errors(changed: Sequence[Map]) -> np.ndarray:
        return np.array([judge.error(changed) for judge in judges])

    least = errors([])
    room = _allowed(least[0], least[1:], goal) - least

    def cost(changed: Sequence[Map]) -> float:
        return float(((errors(changed) - least) / room).max())

    # Try each map's files, with the other maps exact. Past one that costs next to nothing, the larger are no use.
    options: list[list[_Option]] = []
    for one in maps:
        options.append([])
        for file in one.files():
            one.take(file)
            options[-1].append(_Option(file, cost([one])))
            if options[-1][-1].cost < NEGLIGIBLE:
                break

    # Raise the price of error until the cheapest files, taken together, are within the goal.
    tried = None
    for price in PRICES:
        chosen = [min(files, key=lambda option: len(option.file) + price * option.cost) for files in options]
        is_last = price == PRICES[-1]
        if chosen != tried and (is_last or sum(option.cost for option in chosen) <= 1):
            tried = chosen
            for one, option in zip(maps, chosen, strict=True):
                one.take(option.file)
            if cost(maps) <= 1:
                return
