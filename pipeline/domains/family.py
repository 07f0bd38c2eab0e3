"""A material some of whose parameters range freely."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.config import flatten
from pipeline.domains.base import Bank, Random, Variety
from pipeline.errors import PipelineError, did_you_mean
from pipeline.model.latents import LOG_STRETCH, Family, Range
from pipeline.readers import dictionary
from pipeline.references.roughness import FLOORS, is_too_smooth
from pipeline.references.surface import Surface, floored_surface

MAX_NUMBERS = 32
BANK_FOR_ONE, BANK_FOR_MORE, MAX_BANKED = 24, 64, 4  # instances; and the numbers that they can cover
OVERSHOOT = 0.03  # of a range, sampled beyond each end and moved onto it: a network is weakest at its borders
COLOURS = ("reflectance", "transmittance", "base_color", "sigma_a")
ROUGHNESSES = ("alpha", "alpha_u", "alpha_v", "roughness")

Path = tuple[str, ...]


def _bsdfs(description: Mapping[str, Any], path: Path = ()) -> dict[Path, Mapping[str, Any]]:
    found = {path: description}
    for key, value in description.items():
        if isinstance(value, Mapping) and value["type"] in dictionary.BSDF_PLUGINS:
            found |= _bsdfs(value, (*path, key))
    return found


def _resolved(description: Mapping[str, Any], key: str) -> Path:
    """A nested parameter needs only as much of its path as tells it apart."""
    (*parents, name), bsdfs = key.removesuffix(".value").split("."), _bsdfs(description)
    fitting = [path for path in bsdfs if list(path[len(path) - len(parents) :]) == parents]
    owners = [path for path in fitting if name in bsdfs[path]] or [
        path
        for path in fitting
        if len(_bsdfs(bsdfs[path])) == 1  # it may be left at its default
    ]
    if len(owners) > 1 and tuple(parents) not in owners:
        raise PipelineError(f"vary.{key} is ambiguous. Use one of: {', '.join('.'.join((*x, name)) for x in owners)}.")
    if not owners:
        nested = ", ".join(".".join(path) for path in bsdfs if path) or "none"
        raise PipelineError(f"vary.{key}: the material has no part {'.'.join(parents)}. Its parts are: {nested}.")
    return (*(owners[0] if len(owners) == 1 else parents), name)


def _with(description: Mapping[str, Any], values: Mapping[Path, Any]) -> dict[str, Any]:
    changed = dict(description)
    for (name, *rest), value in values.items():
        changed[name] = _with(changed[name], {tuple(rest): value}) if rest else value
    return changed


def _range(key: str, limits: Any, path: Path, description: Mapping[str, Any]) -> Range:
    now: Any = _bsdfs(description)[path[:-1]].get(path[-1])
    is_colour = path[-1].endswith(COLOURS) or (isinstance(now, Mapping) and np.size(now.get("value", 0)) == 3)
    try:
        ends = [np.array(end, float) for end in limits]
        low, high = (np.broadcast_to(end, 3 if is_colour or max(x.size for x in ends) > 1 else 1) for end in ends)
        if isinstance(limits, str) or not (np.isfinite([low, high]).all() and (low < high).all()):
            raise ValueError
    except (TypeError, ValueError):
        raise PipelineError(
            f"vary.{key}={limits} is not a range. Give [low,high] with low under high: two numbers, or two colours."
        ) from None
    return Range(key, tuple(low.tolist()), tuple(high.tolist()), path[-1].endswith(ROUGHNESSES) and bool(low.min() > 0))


@functools.cache
def _lanes_class(variant: str) -> type:
    class Lanes(mi.Texture):  # each variant has its own mi.Texture
        """A parameter with a value of its own in each lane."""

        def __init__(self, middle: list[float]) -> None:
            super().__init__(mi.Properties())
            self.middle = middle
            self.values: Any = middle

        def eval(self, si: Any, active: Any = True) -> "mi.Color3f":
            return mi.Color3f(*self.values)

        eval_3 = eval

        def eval_1(self, si: Any, active: Any = True) -> "mi.Float":
            return mi.Float(sum(self.values) / len(self.values))

        def mean(self) -> "mi.Float":
            return mi.Float(float(np.mean(self.middle)))

    return Lanes


class Ranging(Variety):
    latents: Family

    def __init__(self, description: Mapping[str, Any], vary: Mapping[str, Any], uv: Any) -> None:
        self.description, self.uv, vary = description, uv, flatten(vary)
        self.paths = [_resolved(description, key) for key in vary]
        self.latents = Family(
            tuple(_range(*item, path, description) for item, path in zip(vary.items(), self.paths, strict=True))
        )
        if len(set(self.paths)) < len(self.paths) or self.latents.point_length > MAX_NUMBERS:
            raise PipelineError(f"vary must name each parameter once, and at most {MAX_NUMBERS} numbers in all.")
        for entry, path in zip(self.latents.ranges, self.paths, strict=True):
            self._require_allowed(entry, path)

        # Mitsuba takes a texture wherever it precomputes nothing. The other parameters need a bank of instances.
        self.lanes, self.places, first = {}, {}, 0
        for entry, path in zip(self.latents.ranges, self.paths, strict=True):
            self.places[path], first = slice(first, first + len(entry.low)), first + len(entry.low)
            lanes = _lanes_class(mi.variant())([entry.value_at(0.5, channel) for channel in range(len(entry.low))])
            with suppress(PipelineError):
                dictionary.instantiate(_with(description, {path: lanes}))
                self.lanes[path] = lanes
        self.banked = [i for path, place in self.places.items() if path not in self.lanes for i in range(first)[place]]
        if len(self.banked) > MAX_BANKED:
            names = ", ".join(".".join(path) for path in self.paths if path not in self.lanes)
            raise PipelineError(
                f"vary: Mitsuba precomputes from {names}, and at most {MAX_BANKED} such numbers can vary."
            )
        self.bank = self._bank_points()
        instances = (self._instance(np.array(self._floored(point, max)), self.lanes) for point in self.bank)
        self.bsdfs = [floored_surface(bsdf).bsdf for bsdf in instances]
        self.table = [mi.Float(column.astype(np.float32)) for column in self.bank.T]

    def _require_allowed(self, entry: Range, path: Path) -> None:
        for end in (entry.low, entry.high):
            try:
                dictionary.instantiate(dictionary.clean(_with(self.description, {path: self._typed(np.array(end))})))
            except PipelineError as error:
                if "unreferenced" in str(error).lower():
                    hint = did_you_mean(path[-1], set(dictionary.RANGES) - {path[-1]})
                    kind = _bsdfs(self.description)[path[:-1]]["type"]
                    raise PipelineError(f"vary.{entry.key}: this {kind} has no parameter {path[-1]}.{hint}") from None
                raise PipelineError(f"vary.{entry.key}: the material does not allow this range. {error}") from None

    @staticmethod
    def _typed(numbers: np.ndarray) -> Any:
        return float(numbers[0]) if len(numbers) == 1 else {"type": "rgb", "value": numbers.tolist()}

    def _instance(self, point: np.ndarray, textures: Mapping[Path, Any]) -> "mi.BSDF":
        values = {path: self._typed(point[place]) for path, place in self.places.items()}
        return dictionary.instantiate(_with(self.description, values | dict(textures)))

    def _floor(self, path: Path) -> float | None:
        """Return the least value that is fitted, for a roughness whose range starts too low."""
        entry = self.latents.ranges[self.paths.index(path)]
        return FLOORS[path[-1]] if is_too_smooth(path[-1], min(entry.low)) else None

    def _floored(self, point: Any, maximum: Any) -> list[Any]:
        floors = [self._floor(path) for path, place in self.places.items() for _ in range(place.start, place.stop)]
        return [x if floor is None else maximum(x, floor) for x, floor in zip(point, floors, strict=True)]

    def point_at(self, shares: Any) -> list[Any]:
        """From a share of each number's range."""
        point = []
        fractions = iter(shares)
        for entry, path in zip(self.latents.ranges, self.paths, strict=True):
            for channel in range(len(entry.low)):
                fraction = next(fractions)
                if self._floor(path) and not entry.is_logarithmic:  # the lobe changes fastest near a roughness of 0
                    fraction = ((1 + LOG_STRETCH) ** fraction - 1) / LOG_STRETCH
                point.append(entry.value_at(fraction, channel))
        return point

    def _bank_points(self) -> np.ndarray:
        """Evenly spaced; or for several numbers the corners, and a low-discrepancy sequence between them."""
        count, spread = len(self.banked), np.linspace(0, 1, BANK_FOR_ONE if self.banked else 1)[:, None]
        if count > 1:
            inner = np.arange(1, BANK_FOR_MORE + 1 - 2**count)[:, None] * np.sqrt([2, 3, 5, 7][:count]) % 1
            spread = np.vstack([list(itertools.product((0, 1), repeat=count)), inner])
        shares = np.full((len(spread), self.latents.point_length), 0.5)
        shares[:, self.banked] = spread[:, :count]
        return np.transpose(self.point_at(shares.T))

    def somewhere(self, choice: "mi.Float", random: Random) -> tuple[list["mi.Float"], Surface]:
        index = dr.minimum(mi.UInt32(choice * len(self.bank)), len(self.bank) - 1)
        point = self.point_at([dr.clip(random() * (1 + 2 * OVERSHOOT) - OVERSHOOT, 0, 1) for _ in self.table])
        for number in self.banked:
            point[number] = dr.gather(mi.Float, self.table[number], index)

        @contextmanager
        def during(point: list["mi.Float"]) -> Iterator[None]:
            try:
                for path, lanes in self.lanes.items():
                    lanes.values = self._floored(point, dr.maximum)[self.places[path]]
                yield
            finally:  # a render traces every BSDF that is alive, and would meet these lanes
                for lanes in self.lanes.values():
                    lanes.values = lanes.middle

        return point, Surface(Bank(self.bsdfs, index, point, during), self.uv)

    def name_of(self, point: np.ndarray) -> str:
        values = (",".join(f"{x:.3g}" for x in point[place]) for place in self.places.values())
        return " ".join(f"{entry.key}={value}" for entry, value in zip(self.latents.ranges, values, strict=True))

    def examples(self, count: int) -> dict[str, np.ndarray]:
        """Each number takes both ends of its range and even steps between, in an order of its own."""
        rng, steps = np.random.default_rng(0), np.linspace(0, 1, count)
        shares = [steps, *(rng.permutation(steps) for _ in self.table[1:])]
        return {self.name_of(point): point for point in np.transpose(self.point_at(shares))}

    def surface_at(self, point: np.ndarray) -> Surface:
        surface = floored_surface(self._instance(point, {}), self.uv)
        if not surface.roughness_floor and list(point) != self._floored(point, max):  # just under the floor
            return Surface(self._instance(np.array(self._floored(point, max)), {}), self.uv)
        return surface

    def describe(self) -> str:
        keys = ", ".join(entry.key + " (logarithmic)" * entry.is_logarithmic for entry in self.latents.ranges)
        return f"a family over {keys}" + f", from a bank of {len(self.bank)} instances" * bool(self.banked)
