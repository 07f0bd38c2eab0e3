"""Pictures of a network, in which a stand-in is fitted and judged. Both are shaded from the very same directions."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline import spherical
from pipeline.gltf_export.subject import Subject
from pipeline.model.delta import KINDS
from pipeline.model.ops import Array, Vector
from pipeline.model.scatterer import Scatterer
from pipeline.quality import images
from pipeline.rendering.preview import studio_radiance

SMOOTH = -1  # as a sample's kind. Any other is the place of a delta lobe in KINDS
LATTICE_STEPS = (0.7548777, 0.5698403)  # whose multiples cover a square evenly (Roberts's R2 sequence)
NEAREST_ANGLE, FARTHEST_ANGLE = 3e-4, 1.0  # of the samples around a highlight, in radians
LAMPS = 5  # in a random studio
UNIFORM_PIXELS = 3072  # in which a uniform material is fitted. With fewer, it follows their luck.
LEAST_PIXELS = 512  # across one tile of a texture in a picture that judges it, however often it repeats
MAX_POINTS_ACROSS = 4  # a pixel
VALUES_AT_A_TIME = 2**14


def stripes(library: Any, wo: Vector) -> Array:
    """Return a pattern of light in which a delta lobe shows where its shading normal points."""
    return 1 + 0.4 * (library.sin(6 * wo[0]) + library.sin(6 * wo[1]))


@dataclass(frozen=True, eq=False)
class Trial:
    """P points, each seen from V views under K lights. A pixel is a weighted sum of S samples.

    Attributes:
        kinds: [S]. A smooth sample's value is f·cos towards its wo, and a delta lobe's is its fraction of the light.
        is_striped: Whether that fraction is multiplied by `stripes`.
        group: So many points in a row lie in one pixel of the picture, which shows their mean.
    """

    uv: np.ndarray  # [P, 2]
    wi: np.ndarray  # [P, V, 3]
    wo: np.ndarray  # [P, V, S, 3]
    kinds: np.ndarray
    is_striped: bool
    light: np.ndarray  # [P, V, K, S]
    pixels: np.ndarray  # [P, V, K, 3], of the network
    group: int = 1

    def pixels_of(self, values: np.ndarray) -> np.ndarray:
        """Return the pixels [N, P, V, K, 3] of N stand-ins, given their values [N, P, V, S, 3]."""
        # Side by side they make one product, which reads the lights once and not N times.
        side_by_side = np.moveaxis(values, 0, -2).reshape(*values.shape[1:-1], -1)
        pixels = (self.light @ side_by_side).reshape(*self.light.shape[:-1], len(values), 3)
        return np.moveaxis(pixels, -2, 0)

    def error(self, values: np.ndarray) -> float:
        """Return the mean squared error on a display, given a stand-in's values [P, V, S, 3]."""
        return self.error_of_pixels(self.light @ values)

    def error_of_pixels(self, pixels: np.ndarray) -> float:
        ours, theirs = (x.reshape(-1, self.group, *x.shape[1:]).mean(axis=1) for x in (self.pixels, pixels))
        return float(np.mean((images.display(ours) - images.display(theirs)) ** 2))


def _stacked(vector: Vector, shape: tuple[int, ...]) -> np.ndarray:
    return np.stack([np.broadcast_to(x, shape) for x in vector], axis=-1)


def _lattice(count: int, rows: int, rng: np.random.Generator) -> np.ndarray:
    """Return evenly spread numbers [3, count, rows]. Each row has an offset of its own."""
    steps = np.array([1 / count, *LATTICE_STEPS])[:, None, None] * np.arange(count)[:, None]
    return ((rng.random((3, 1, rows)) + steps) % 1).astype(np.float32)


def _sharp_directions(subject: Subject, wi: np.ndarray) -> dict[str, np.ndarray]:
    """Return where each kind of delta lobe would send light from wi [N, 3], on a surface with no shading normal."""
    eta = (subject.inner_ior or 1.0) ** np.sign(wi[:, 2:])
    across = -wi[:, :2] / eta
    down = -np.sign(wi[:, 2:]) * np.sqrt(np.maximum(1 - (across**2).sum(axis=1, keepdims=True), 1e-6))
    return {"mirror": wi * [-1, -1, 1], "refraction": spherical.normalized(np.hstack([across, down])), "null": -wi}


def _around(axis: np.ndarray, square: np.ndarray) -> np.ndarray:
    """Return directions [S, N, 3] whose angle to an axis [N, 3] is spread evenly in its logarithm."""
    angle = NEAREST_ANGLE * (FARTHEST_ANGLE / NEAREST_ANGLE) ** square[0][..., None]
    turn = 2 * np.pi * square[1][..., None]
    x = spherical.normalized(np.cross(axis, [0.6, 0.8, 0.0]))
    return np.cos(angle) * axis + np.sin(angle) * (np.cos(turn) * x + np.sin(turn) * np.cross(axis, x))


def _density_around(axis: np.ndarray, wo: np.ndarray) -> np.ndarray:
    angle = 2 * np.arcsin(np.minimum(np.linalg.norm(wo - axis, axis=-1) / 2, 1))
    density = 1 / (2 * np.pi * np.sin(angle) * angle * np.log(FARTHEST_ANGLE / NEAREST_ANGLE))
    return np.where((angle > NEAREST_ANGLE / 2) & (angle < FARTHEST_ANGLE), density, 0)


def _directions(
    subject: Subject, scatterer: Scatterer, wi: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return about `count` directions [S, N, 3] for each wi [N, 3], and the solid angle [S, N] that each stands for.

    They follow the network and the cosine. Some lie around the highlights, so that no lobe of a stand-in hides there.
    """
    crosses = subject.transmits or "null" in subject.delta_kinds
    sharp = _sharp_directions(subject, wi)
    axes = [sharp["mirror"], *[sharp["refraction"]] * crosses]
    sides = [np.sign(wi[:, 2]), *[-np.sign(wi[:, 2])] * crosses]
    of_each_side = count * 3 // 8 // len(sides)
    of_each_axis = max(count // 8 // len(axes), 1)
    of_network = count // 2 if scatterer.is_smooth else 0

    drawn = [_around(axis, _lattice(of_each_axis, len(wi), rng)) for axis in axes]
    for side in sides:
        height, turn, _ = _lattice(of_each_side, len(wi), rng)
        drawn.append(spherical.from_angles(side * np.sqrt(1 - height), 2 * np.pi * turn))
    if of_network:
        choice, *square = _lattice(of_network, len(wi), rng)
        sample = scatterer.sample(choice, square)
        is_usable = (sample.pdf > 0) & ~np.asarray(sample.is_delta)
        drawn.append(np.where(is_usable[..., None], _stacked(sample.wo, choice.shape), np.nan))
    wo = np.concatenate(drawn)
    has_failed = np.isnan(wo).any(axis=-1)
    wo[has_failed] = [0.6, 0, 0.8]

    density = sum(of_each_axis * _density_around(axis, wo) for axis in axes)
    density = density + sum(of_each_side * np.maximum(side * wo[..., 2], 0) / np.pi for side in sides)
    if of_network:
        density = density + of_network * scatterer.pdf(list(np.moveaxis(wo, -1, 0).astype(np.float32)))
    return wo, np.where(has_failed | ~(density > 0), 0, 1 / density)


def _in_bands(function: Callable[..., tuple[np.ndarray, ...]], rows: int, *arrays: np.ndarray) -> list[np.ndarray]:
    """Call a function on so many rows of the arrays at a time, which keeps its work in the processor's cache."""
    with np.errstate(all="ignore"):  # Every lobe's steps run, also where they are masked.
        bands = [function(*(x[first : first + rows] for x in arrays)) for first in range(0, len(arrays[0]), rows)]
    return [np.nan_to_num(np.concatenate(parts)).astype(np.float32) for parts in zip(*bands, strict=True)]


def _faces_the_eye(subject: Subject, uv: np.ndarray, wi: np.ndarray) -> np.ndarray:
    """Tell [P, V] where the shading normals face wi [P, V, 3]. A trial is black elsewhere.

    Each renderer has its own way with a normal that faces away, and no parameter of a material imitates another's.
    """
    faces = np.ones(wi.shape[:2], bool)
    for xy in subject.normals(uv).values():
        normal = np.column_stack([xy, np.sqrt(np.maximum(1 - (xy**2).sum(axis=1), 0))])
        faces &= (wi @ normal[..., None])[..., 0] * wi[..., 2] > 0
    return faces


def _sampled(subject: Subject, uv: np.ndarray, wi: np.ndarray, count: int, has_parallax: bool = True) -> Trial:
    """Return the trial under one white sky. In place of its pixels, it has each sample's value."""
    rng = np.random.default_rng(0)
    is_striped = subject.model.encoding.latents.tilts

    def band(uv: np.ndarray, wi: np.ndarray) -> tuple[np.ndarray, ...]:
        scatterer = subject.scatterer(uv, wi, has_parallax)
        wo, weights = _directions(subject, scatterer, wi, count, rng)
        values = subject.values(scatterer, wo)

        sharp = _sharp_directions(subject, wi)
        fractions = {kind: np.zeros(wi.shape) for kind in KINDS}
        for lobe in scatterer.deltas:
            pattern = np.reshape(stripes(np, lobe.wo) if is_striped else 1.0, (-1, 1))
            fractions[lobe.kind] = _stacked(lobe.weight, (len(wi),)) * pattern
        wo = np.concatenate([wo, [sharp[kind] for kind in KINDS]])
        values = np.concatenate([values, [fractions[kind] for kind in KINDS]])
        weights = np.concatenate([weights, np.ones((len(KINDS), len(wi)))])
        return wo.swapaxes(0, 1), weights.T, values.swapaxes(0, 1)

    points, views, _ = wi.shape
    rows = _in_bands(band, max(VALUES_AT_A_TIME // count, 1), uv.repeat(views, axis=0), wi.reshape(-1, 3))
    wo, weights, values = (x.reshape(points, views, *x.shape[1:]) for x in rows)
    kinds = np.array([SMOOTH] * (wo.shape[2] - len(KINDS)) + list(range(len(KINDS))))
    weights *= _faces_the_eye(subject, uv, wi)[..., None]
    return Trial(uv, wi.astype(np.float32), wo, kinds, is_striped, weights[:, :, None], values)


def _lit(sampled: Trial, light: np.ndarray) -> Trial:
    light = light.astype(np.float32)
    return dataclasses.replace(sampled, light=light, pixels=light @ sampled.pixels)


def _sunflower(count: int, side: float = 1.0) -> np.ndarray:
    """Return directions [count, 3] that are spread as the normals are over a sphere's picture."""
    index = np.arange(count) + 0.5
    return spherical.from_angles(side * np.sqrt(1 - index / count), index * np.pi * (3 - np.sqrt(5)))


# What a stand-in is fitted in.


def _under_studios(sampled: Trial, count: int, radii: tuple[float, float]) -> Trial:
    """Light each view by random studios. Each has a dim sky, and a few round lamps between two radii, in radians."""
    rng = np.random.default_rng(1)
    points, views, samples, _ = sampled.wo.shape
    radiance = np.full((points, views, count, samples), 0.15, np.float32)
    smallest, largest = np.log(radii)
    for _ in range(LAMPS):
        axes = spherical.uniform_sphere(rng, points * views * count).reshape(points, views, count, 3)
        radius = np.exp(rng.uniform(smallest, largest, (*axes.shape[:3], 1))).astype(np.float32)
        offset = (1 - axes.astype(np.float32) @ sampled.wo.swapaxes(2, 3)) / (1 - np.cos(radius))
        radiance += np.clip(2 - 2 * offset, 0, 1) * (0.5 / radius**2)  # Each lamp gives about as much light.
    return _lit(sampled, sampled.light * radiance)


def under_many_studios(subject: Subject) -> Trial:
    """Return the trial of a uniform material."""
    views = _sunflower(16 if subject.model.encoding.is_isotropic else 48, subject.sides[0])
    sampled = _sampled(subject, np.zeros((1, 2)), views[None], count=512)
    return _under_studios(sampled, count=UNIFORM_PIXELS // len(views), radii=(0.04, 0.4))


def sketch_of_studios(subject: Subject) -> Trial:
    """Return the same with far fewer samples, which need larger lamps."""
    views = _sunflower(12 if subject.model.encoding.is_isotropic else 24, subject.sides[0])
    return _under_studios(_sampled(subject, np.zeros((1, 2)), views[None], count=128), count=48, radii=(0.08, 0.4))


def at_texels(subject: Subject, uv: np.ndarray, views: int) -> Trial:
    """Return the trial of some points of a textured material. Each has views of its own, and few samples."""
    height, turn, _ = _lattice(views, len(uv), np.random.default_rng(4))
    wi = spherical.from_angles(subject.sides[0] * np.sqrt(1 - 0.999 * height.T), 2 * np.pi * turn.T)
    sampled = _sampled(subject, uv, wi, count=24, has_parallax=False)
    return _under_studios(sampled, count=8, radii=(0.3, 0.6))


# What it is judged in.


def _random_pixels(subject: Subject, count: int, pixels: float, rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """Return the uv [count × G, 2] of G points in each of some pixels, and G. A unit of uv spans so many pixels."""
    grid = subject.grid
    if not grid:
        return np.zeros((count, 2)), 1
    texels = min(grid.texels_per_area**0.5 / pixels, max(grid.width, grid.height) / LEAST_PIXELS)  # across a pixel
    side = min(max(math.ceil(texels), 1), MAX_POINTS_ACROSS)
    offsets = (np.indices((side, side)).reshape(2, 1, -1) + 0.5) / side * texels
    square = rng.random((2, count, 1)) + offsets / np.array([grid.width, grid.height])[:, None, None]
    return np.column_stack(grid.from_square(*square.reshape(2, -1) % 1)), side * side


def _in_the_studio(subject: Subject, side: float, pixels: int) -> Trial:
    """Return the pixels of a sphere in the preview's studio."""
    count, samples = (2048, 128) if subject.grid else (256, 512)
    uv, group = _random_pixels(subject, count, pixels, np.random.default_rng(2))
    normal = _sunflower(count).repeat(group, axis=0)
    tangent = spherical.normalized(np.cross([0, 1, 0], normal))
    to_world = np.stack([tangent, np.cross(normal, tangent), side * normal], axis=1)[:, None]
    sampled = _sampled(subject, uv, to_world[..., 2], max(samples // group, 16))
    lit = _lit(sampled, sampled.light * studio_radiance(sampled.wo @ to_world).swapaxes(2, 3))
    return dataclasses.replace(lit, group=group)


def under_one_lamp(subject: Subject, pixels: int | None = None, count: int = 2**14) -> Trial:
    """Return pixels that are each under one distant lamp. Half of the lamps are near the mirror direction.

    Without `pixels`, they are single points, and none is left out. That is how a textured fit itself is scored.
    """
    rng = np.random.default_rng(3)
    uv, group = _random_pixels(subject, count, pixels or math.inf, rng)
    wi, wo = (spherical.cosine_hemisphere(rng.random((count, 2))) for _ in range(2))
    wo[::2] = spherical.normalized(wi * [-1, -1, 1] + 0.1 * wo)[::2]
    wi, wo = (spherical.on_side(w, subject.sides[0]).astype(np.float32).repeat(group, axis=0) for w in (wi, wo))

    def band(uv: np.ndarray, wi: np.ndarray, wo: np.ndarray) -> tuple[np.ndarray]:
        return (subject.values(subject.scatterer(uv, wi), wo[None])[0],)

    (values,) = _in_bands(band, VALUES_AT_A_TIME, uv, wi, wo)
    light = np.full((len(uv), 1, 1, 1), np.pi, np.float32)
    if pixels:
        light *= _faces_the_eye(subject, uv, wi[:, None])[..., None, None]
    kinds = np.array([SMOOTH])
    return Trial(uv, wi[:, None], wo[:, None, None], kinds, False, light, light * values[:, None, None], group)


def examination(subject: Subject, pixels: int) -> list[Trial]:
    """Return the trials whose worst PSNR is that of a stand-in."""
    return [_in_the_studio(subject, side, pixels) for side in subject.sides]
