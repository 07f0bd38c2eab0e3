"""Baking a photographed sample into a latent texture.

A texel holds the plain maps, and then the principal components of what its photographs show beyond those.
"""

import numpy as np
from PIL import Image

from pipeline.baking.projection import Projection
from pipeline.baking.texels import as_texture
from pipeline.model.latent_texture import Grid, LatentTexture
from pipeline.references.photographed.sample import FlatSample

MOST_PHOTOS = 128  # that describe a texel
STUDIED_TEXELS = 2**13
BLOCK = 2**14  # texels at a time
LEAST_DEVIATION = 0.004  # A component with less is noise, and is not scaled up to the others' size.


def _resized(planes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return planes [count, height, width] at another width and height. A texel is the mean of those under it."""
    images = map(Image.fromarray, planes.astype(np.float32))
    return np.stack([np.asarray(image.resize(size, Image.Resampling.BOX)) for image in images])


def _of_maps(sample: FlatSample, size: tuple[int, int]) -> np.ndarray:
    """Return the maps at one level, as [7, height, width]: the normal's x and y, the colour, roughness and metallic."""
    textures = {role: texels.transpose(2, 0, 1) for role, texels in sample.maps.textures.items()}
    normal = _resized(2 * textures["normal"] - 1, size)
    length = np.linalg.norm(normal, axis=0)
    # Normals that scatter within a texel widen its lobe (Toksvig 2005).
    alpha2 = _resized(textures["roughness"] ** 4, size) + 2 * np.maximum(1 - length, 0)
    colour = np.log(_resized(textures["base_color"], size) + 0.03)
    return np.vstack([normal[:2] / length, colour, np.log(alpha2) / 2, 2 * _resized(textures["metallic"], size)])


def _components(sample: FlatSample, known: np.ndarray, count: int) -> np.ndarray:
    """Return [count, height, width] of the photographs' residuals, less all that follows linearly from `known`."""
    photos = len(sample.fitted)
    residuals = sample.seen.residuals.numpy().reshape(-1, photos, 4)[:, :: -(-photos // MOST_PHOTOS), :3]
    columns = np.vstack([known, np.ones_like(known[:1])]).reshape(len(known) + 1, -1).T

    studied = sample.capture.spread_texels(int(STUDIED_TEXELS**0.5)).ravel()
    rows = residuals[studied].reshape(len(studied), -1).astype(float)
    explained = np.linalg.lstsq(columns[studied].astype(float), rows, rcond=1e-4)[0]
    matrix = Projection.principal(rows - columns[studied] @ explained, count).matrix
    matrix = matrix / np.maximum(np.linalg.norm(matrix, axis=0) * LEAST_DEVIATION * rows.shape[1] ** 0.5, 1)

    blocks = np.array_split(residuals, -(-len(residuals) // BLOCK))
    matrix = matrix.astype(np.float32)
    projected = np.vstack([block.reshape(len(block), -1).astype(np.float32) @ matrix for block in blocks])
    return (projected - columns @ (explained @ matrix)).T.reshape(count, *known.shape[1:])


def bake_photographs(sample: FlatSample, grid: Grid, channels: int) -> LatentTexture:
    """Return the sample's latent texture, with `channels` bytes for each texel of the grid."""
    finest = _of_maps(sample, (sample.capture.width, sample.capture.height))
    kept = len(finest) if channels > len(finest) else 2  # With few channels, the components must hold the colour too.
    components = _components(sample, finest[:kept], channels - kept)
    # Each channel has one range of bytes, which a few glints must not stretch.
    components = np.clip(components, -6, 6)

    centre = finest[2:kept].mean(axis=(1, 2), keepdims=True)
    normals = []
    others = []
    for size in grid.sizes:
        of_maps = _of_maps(sample, size)
        normals.append(of_maps[:2].reshape(2, -1))
        others.append(np.vstack([of_maps[2:kept] - centre, _resized(components, size)]).reshape(channels - 2, -1))
    return as_texture(grid, normals, others, "map")
