"""A textured model's stand-in at every texel.

It is fitted at a few thousand texels. A head then learns it from their latents, and gives it at all the others.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from pipeline import spherical
from pipeline.frameworks import arrays
from pipeline.gltf_export.fitting import Search, Solution, bounds, by_name, descend
from pipeline.gltf_export.maps import centres
from pipeline.gltf_export.shading import Shader, Values
from pipeline.gltf_export.subject import Subject
from pipeline.gltf_export.trials import at_texels
from pipeline.model.head import HeadTask
from pipeline.model.latent_texture import Grid
from pipeline.model.ops import Array, Ops

SEARCHED_TEXELS = 96  # at which the extensions are chosen
AMPLE = 3.0  # With so many dB over the goal there, no extension is added. It would cost maps, and follow noise.
FITTED_TEXELS = 4096
CANDIDATES = 2**15  # from which those are drawn
BAND = 2**14  # texels that go through the head at once
STIFFNESS = 1e-3  # added to the curvature, so that the head also follows an unknown where that hardly matters
SMALL_ERROR = 1e-4  # Past this mean square, a texel's error counts by its root, so that no few texels rule the head.


def _descriptors(subject: Subject, grid: Grid) -> np.ndarray:
    """Return the numbers [texels, channels] that tell texels apart: their latents, or else a few of their values."""
    if texture := subject.model.encoding.latents.texture:
        return texture.texels[: grid.starts[1]]
    lamps = spherical.normalized(np.array([[0, 0, 1], [0.2, 0, 1], [0, 0.2, 1], [1, 0, 1], [0, 1, 1], [-1, -1, 1]]))
    bands = []
    for texels in np.split(np.arange(grid.starts[1]), range(BAND, grid.starts[1], BAND)):
        scatterer = subject.scatterer(centres(grid, texels), np.tile([0, 0, subject.sides[0]], (len(texels), 1)))
        values = subject.values(scatterer, np.repeat(lamps[:, None] * subject.sides[0], len(texels), axis=1))
        bands.append(np.hstack(list(np.log(np.maximum(values, 0) + 0.01))))
    return np.vstack(bands)


def _square_distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.maximum((points**2).sum(axis=1)[:, None] - 2 * points @ others.T + (others**2).sum(axis=1), 0)


def _varied(candidates: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Choose among random texels [N, channels]. Every other one is unlike the common ones, so rare ones count too."""
    oddness = _square_distances(candidates, candidates[:64]).min(axis=1).astype(float) + 1e-6
    chosen = np.arange(FITTED_TEXELS)
    chosen[1::2] = rng.choice(len(candidates), FITTED_TEXELS // 2, p=oddness / oddness.sum())
    return chosen


def _added_error(count: int, ops: Ops, outputs: Sequence[Array], targets: Sequence[Array]) -> Array:
    """Return what a texel's picture loses. The targets are the best outputs, and the curvature's Cholesky factor."""
    misses = [output - best for output, best in zip(outputs, targets[:count], strict=True)]
    factor = iter(targets[count:])
    rows = [sum(next(factor) * miss for miss in misses[row:]) for row in range(count)]
    return ops.sqrt(1 + sum(row * row for row in rows))


def _spread(
    inputs: np.ndarray, solution: Solution, free: Sequence[str], everywhere: Sequence[np.ndarray]
) -> np.ndarray:
    """Learn the free numbers from the fitted texels' inputs [N, channels], and return them for all bands of texels."""
    from pipeline.training_engines.head_training import train_head  # It imports PyTorch.

    # Much of it is linear in the latents, as the normal is. The head learns only the rest.
    best = np.hstack([solution.unknowns[name] for name in free])
    padded = np.column_stack([inputs, np.ones(len(inputs))])
    linear = np.linalg.lstsq(padded, best, rcond=1e-4)[0].astype(np.float32)
    rest = best - padded @ linear
    scale = (rest.std(axis=0) + 1e-4).astype(np.float32)

    count = len(scale)
    curvature = (solution.curvature.astype(float) + STIFFNESS * np.eye(count)) * np.outer(scale, scale) / SMALL_ERROR
    curvature += 1e-5 * curvature * np.eye(count)  # It was summed in float32.
    factor = np.linalg.cholesky(curvature).swapaxes(1, 2)[:, *np.triu_indices(count)]
    targets = [*(rest / scale).T, *factor.T]
    head = train_head(
        HeadTask(list(inputs.T), targets, partial(_added_error, count), (32, 32), [0.0] * count, 1500, 256)
    )

    low, high = bounds(free).astype(np.float32)
    bands = (x @ linear[:-1] + linear[-1] + scale * np.array(head(arrays.run, list(x.T))).T for x in everywhere)
    return np.vstack([np.clip(band, low, high) for band in bands])


def baked(subject: Subject, grid: Grid, goal: float) -> Values:
    """Return each unknown as [height, width, length], or as [1, 1, length] if it is constant."""
    rng = np.random.default_rng(0)
    descriptors = _descriptors(subject, grid)
    candidates = rng.integers(len(descriptors), size=CANDIDATES)
    mean = descriptors[candidates].mean(axis=0, dtype=float).astype(np.float32)
    deviation = (descriptors[candidates].std(axis=0, dtype=float) + 0.01 * np.ptp(descriptors) + 1e-6).astype(
        np.float32
    )
    texels = candidates[_varied((descriptors[candidates] - mean) / deviation, rng)]
    inputs = (descriptors[texels] - mean) / deviation

    # Choose the extensions and the maps at a few texels.
    few = at_texels(subject, centres(grid, texels[:SEARCHED_TEXELS]), views=16)
    search = Search(subject, Shader(few, subject.inner_ior), goal + AMPLE, subject.normals(few.uv))

    # Each of the others starts from the most similar of those, with its own normals.
    trial = at_texels(subject, centres(grid, texels), views=6)
    nearest = _square_distances(inputs, inputs[:SEARCHED_TEXELS]).argmin(axis=1)
    start = {name: value[nearest] for name, value in search.solution.unknowns.items()}
    start |= {name: value for name, value in subject.normals(trial.uv).items() if name in search.free}
    solution = descend(Shader(trial, subject.inner_ior), [start], steps=4, fixed=search.constant)

    bands = np.split(descriptors, range(BAND, len(descriptors), BAND))
    numbers = _spread(inputs, solution, search.free, [(band - mean) / deviation for band in bands])
    constants = {name: solution.unknowns[name][:1, None].astype(np.float32) for name in search.constant}
    return constants | by_name(search.free, numbers.reshape(grid.height, grid.width, -1))
